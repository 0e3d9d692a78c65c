"""The commands of file systems that move files to tape and leave their names: Lustre's HSM and DMF."""

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from samrm_bs.batch.commands import in_calls

FILES_PER_CALL = 500
State = frozenset[str]


class Hsm(NamedTuple):
    restore: tuple[str, ...]
    restores_per_call: int | None
    state: tuple[str, ...]
    line: str  # of the answer about one file
    offline: State
    lost: tuple[State, ...]  # a file that has all the words of one of these cannot be read

    def states(self, answer: str, paths: Sequence[str]) -> dict[str, State]:
        """Read what the `state` command printed about the paths of one of `calls`."""
        spelt = {path.replace("\n", "\0"): path for path in paths}
        if len(paths) == 1:
            answer = answer.replace(paths[0], next(iter(spelt)))
        lines = (re.fullmatch(self.line, line) for line in answer.split("\n"))
        return {
            spelt[line["path"]]: frozenset(line["state"].replace(",", " ").split())
            for line in lines
            if line and line["path"] in spelt
        }

    def is_offline(self, state: State) -> bool:
        return not self.offline.isdisjoint(state)

    def is_lost(self, state: State) -> bool:
        return any(words <= state for words in self.lost)


SYSTEMS = {
    "lustre": Hsm(
        ("lfs", "hsm_restore"),
        50,  # the client refuses a request that is over a third of 5 KiB, and a file takes 32 bytes
        ("lfs", "hsm_state"),
        r"(?P<path>/.*): \(0x[0-9a-f]{8}\)(?P<state>[^/]*)",
        frozenset({"released"}),
        (frozenset({"released", "lost_from_hsm"}),),
    ),
    "dmf": Hsm(
        ("dmget",),
        None,
        ("dmattr", "-a", "state,path"),
        r"\s*(?P<state>[A-Z/]{3})\s+(?P<path>/.*)",
        frozenset({"OFL", "UNM", "PAR"}),
        (frozenset({"INV"}),),
    ),
}


def calls(paths: Sequence[str]) -> list[Sequence[str]]:
    """A name with a line break is asked about alone, since part of it could pass for another file's answer."""
    plain = [path for path in paths if "\n" not in path]
    return [*in_calls(plain, FILES_PER_CALL), *([path] for path in paths if "\n" in path)]


def may_be_offline(facts: os.stat_result) -> bool:
    """Such a file has at most the one block that Lustre reports for tar's sake. So has a sparse one."""
    return facts.st_blocks <= 1 and facts.st_size > 0
