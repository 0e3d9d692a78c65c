"""Lustre and DMF cannot run here, so stand-ins answer in their formats."""

import os
from pathlib import Path

import pytest

from tests.cluster.base import until
from tests.servers.tape_commands import Dmf, Lustre
from tests.system.lab import FILE_BYTES, PROCESS


def recalled(tape):
    return sorted(word for call in tape.calls() if {"dmget", "hsm_restore"} & set(call) for word in call if "/" in word)


@pytest.mark.parametrize(("system", "stand_in"), [("lustre", Lustre), ("dmf", Dmf)])
def test_offline_files_are_refused_until_the_printed_section_is_added(lab, system, stand_in):
    paths = lab.files(6, "vault")
    tape = stand_in(lab)
    for path in paths[4:]:
        Path(tape.source(path)).write_bytes(path.read_bytes())
    (lab / "sparse").touch()
    os.truncate(lab / "sparse", FILE_BYTES)
    lab.configure().start()
    assert lab.submit("--wait", "--each", "--", "true", dataset="spars?")["files"]["done"] == 1

    words = ["--dataset", tape.root, "--wait", "--each", "--", lab.script("process", PROCESS), "{}"]
    refusal, _, section = lab.run("sam-submit", *words, code=1).stderr.partition("\n")
    assert "4 files on tape" in refusal and f'system = "{system}"' in section
    lab.kill_station()
    lab.configure(extra=section).start()
    lab.run("sam-submit", *words)
    assert lab.lines() == [path.name for path in paths]
    assert recalled(tape) == [tape.source(path) for path in paths[:4]]


def test_no_pin_outlasts_a_crash_and_a_stop_and_no_other_flag_is_touched(lab):
    paths = lab.files(12, "vault")
    tape = Lustre(lab)
    tape.flag(paths[0]).touch()
    lab.configure(cached_files=5, extra=tape.section() + 'pins = "pins.db"').start()
    pinned = f'name=${{1##*/}}; [ -e "{lab / "vault/V0"}/$name.norelease" ] && {PROCESS}'
    lab.submit("--wait", "--each", "--", lab.script("process", pinned), "{}", dataset=tape.root)
    assert lab.lines() == [path.name for path in paths]
    until(lambda: 1 < len(tape.pinned()) <= 6)
    lab.kill_station()
    lab.start().run("samrm", "station", "stop")
    lab.station.wait()
    assert tape.pinned() == paths[:1]
