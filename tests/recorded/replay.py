"""Answer an adapter's commands with what a real batch system once printed.

Each row of NAME.jsonl beside this file has a `case`, and the `command`, `stdout`, `stderr` and `exit` of one real call.

    replay = Replay(tmp_path, "torque")
    replay.answer("server_down_hold", "hold")  # two calls of qhold; the last answer stays
    replay.adapter("torque").hold(["7.node1"])
    assert replay.calls == [["qhold", "7.node1"]] * 2
"""

import json
import os
import shlex
from functools import cache
from pathlib import Path

from samrm_bs.batch.choice import new_adapter
from samrm_bs.config import BatchSettings

_PROGRAM = """#!/bin/sh
cd {answers} || exit
printf '%s\\0' $(($# + 1)) "${{0##*/}}" "$@" >> ../calls
cat > ../stdin
set -- *.exit
turn=${{1%.exit}}
read code < $turn.exit
[ $# = 1 ] || rm $turn.exit
cat $turn.stdout
cat $turn.stderr >&2
[ $code != None ] || exec sleep 60
exit $code
"""


@cache
def rows(system):
    lines = Path(__file__).with_name(f"{system}.jsonl").read_text().split("\n")
    return {row["case"]: row for row in map(json.loads, filter(None, lines))}


class Replay:
    def __init__(self, folder, system):
        self.rows = rows(system)
        self.folder = folder / "replay"
        (self.folder / "bin").mkdir(parents=True)
        (self.folder / "calls").touch()
        self.env = {"PATH": f"{self.folder / 'bin'}:/usr/bin:/bin", "HOME": str(folder)}

    def adapter(self, name, **settings):
        return new_adapter(BatchSettings(adapter=name, **settings), self.env, str(self.folder))

    def words(self, case):
        """Return the recorded command line, less any variables before it."""
        words = shlex.split(self.rows[case]["command"])
        return words[next(place for place, word in enumerate(words) if "=" not in word) :]

    def answer(self, *cases, program=None, replacing=None):
        """Have each row's program, or else `program`, give these answers in turn, in place of any that it had.

        `replacing` maps recorded text to what is printed instead, as for giving a job a tag.
        """
        turns = {}
        for case in cases:
            turns.setdefault(program or os.path.basename(self.words(case)[0]), []).append(self.rows[case])
        for name, answers in turns.items():
            folder = self.folder / f"{name}.answers"
            folder.mkdir(exist_ok=True)
            for old in folder.iterdir():
                old.unlink()
            for turn, row in enumerate(answers):
                for part in ("stdout", "stderr", "exit"):
                    text = f"{row[part]}\n" if part == "exit" else row[part]
                    for recorded, instead in (replacing or {}).items() if part != "exit" else ():
                        text = text.replace(recorded, instead)
                    (folder / f"{turn:04}.{part}").write_bytes(os.fsencode(text))
            (self.folder / "bin" / name).write_text(_PROGRAM.format(answers=shlex.quote(str(folder))))
            (self.folder / "bin" / name).chmod(0o755)
        return self

    @property
    def calls(self):
        """Every command line so far."""
        words, calls = os.fsdecode((self.folder / "calls").read_bytes()).split("\0")[:-1], []
        while words:
            count = int(words.pop(0))
            calls.append(words[:count])
            del words[:count]
        return calls

    @property
    def stdin(self):
        """What the last command was given to read."""
        return (self.folder / "stdin").read_text()
