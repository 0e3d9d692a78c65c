"""Lustre and DMF cannot run here. Scripts answer in their formats, and a file with no blocks is offline."""

import os
import sys

import pytest

from tests.system.lab import FILE_BYTES, PROCESS

COMMANDS = """
import os, sys
name, paths = os.path.basename(sys.argv[0]), [word for word in sys.argv[1:] if word[0] == "/"]
if name == "dmget" or sys.argv[1] == "hsm_restore":
    print(*paths, sep="\\n", file=open(os.environ["HOME"] + "/restored", "a"))
    for path in paths:
        os.posix_fallocate(os.open(path, os.O_RDWR), 0, os.path.getsize(path))
        with open(path, "r+") as file:
            print(os.path.basename(path), file=file)
    sys.exit()
for path in paths:
    is_offline = not os.stat(path).st_blocks and "sparse" not in path
    if name == "dmattr":
        print("OFL" if is_offline else "DUL", path)
    else:
        print(path + ":", "(0x0000000d) released" if is_offline else "(0x00000009)", "exists archived, archive_id:1")
"""


@pytest.mark.parametrize(("system", "commands"), [("lustre", ["lfs"]), ("dmf", ["dmattr", "dmget"])])
def test_offline_files_are_refused_until_the_printed_section_is_added(lab, system, commands):
    (lab / "hsm-bin").mkdir()
    for name in commands:
        (lab / "hsm-bin" / name).write_text(f"#!{sys.executable}{COMMANDS}")
        (lab / "hsm-bin" / name).chmod(0o755)
    lab.env["PATH"] += f":{lab / 'hsm-bin'}"
    paths = lab.files(6, "archive", volumes=1)
    (lab / "sparse").touch()
    for path in (*paths[:4], lab / "sparse"):
        os.truncate(path, 0)
        os.truncate(path, FILE_BYTES)
    lab.configure().start()
    assert lab.submit("--wait", "--each", "--", "true", dataset="spars?")["files"]["done"] == 1

    words = ["--dataset", "archive", "--wait", "--each", "--", lab.script("process", PROCESS), "{}"]
    refusal, _, section = lab.run("sam-submit", *words, code=1).stderr.partition("\n")
    assert "4 files on tape" in refusal and f'system = "{system}"' in section
    lab.kill_station()
    lab.configure(extra=section).start()
    lab.run("sam-submit", *words)
    assert lab.lines() == [path.name for path in paths]
    assert lab.lines("restored") == [str(path) for path in paths[:4]]
