"""The commands of file systems that move files to tape and leave their names: Lustre's HSM and DMF."""

import os
import re
from typing import NamedTuple

FILES_PER_CALL = 200


class Hsm(NamedTuple):
    restore: tuple[str, ...]
    state: tuple[str, ...]
    line: str  # of the answer about one file
    offline: frozenset[str]

    def are_offline(self, answer: str) -> dict[str, bool]:
        """Read what the `state` command printed."""
        lines = (re.fullmatch(self.line, line) for line in answer.split("\n"))
        return {line["path"]: not self.offline.isdisjoint(re.split("[ ,]", line["state"])) for line in lines if line}


SYSTEMS = {
    "lustre": Hsm(
        ("lfs", "hsm_restore"),
        ("lfs", "hsm_state"),
        r"(?P<path>/.*): \(0x[0-9a-f]{8}\)(?P<state>[^/]*)",
        frozenset({"released"}),
    ),
    "dmf": Hsm(
        ("dmget",),
        ("dmattr", "-a", "state,path"),
        r"\s*(?P<state>[A-Z/]{3})\s+(?P<path>/.*)",
        frozenset({"OFL", "UNM", "PAR"}),
    ),
}


def may_be_offline(facts: os.stat_result) -> bool:
    """Such a file has at most the one block that Lustre reports for tar's sake. So has a sparse one."""
    return facts.st_blocks <= 1 and facts.st_size > 0
