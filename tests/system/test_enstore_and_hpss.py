"""Whole projects through stand-ins for encp and hsi."""

import os
import subprocess

import pytest

from tests.cluster.base import until
from tests.servers.tape_commands import Enstore, Hpss
from tests.system.lab import PROCESS

both = pytest.mark.parametrize("stand_in", [Enstore, Hpss])


def serve(lab, stand_in, count, cached_files, volumes=1):
    paths = lab.files(count, "vault", volumes)
    tape = stand_in(lab)
    (lab / "sources.txt").write_text("".join(f"{tape.source(path)}\n" for path in reversed(paths)))
    lab.configure(cached_files, extra=tape.section()).start()
    return tape, paths


def each(lab, *words, code=0):
    return lab.submit(*words, "--each", "--", lab.script("process", PROCESS), "{}", dataset="sources.txt", code=code)


@both
def test_a_dataset_larger_than_the_cache_runs_through_an_outage_and_a_bad_file(lab, stand_in):
    tape, paths = serve(lab, stand_in, 24, cached_files=12, volumes=2)
    for path in paths[:2]:
        path.with_suffix(".stalled").touch()
    paths[9].with_suffix(".unreadable").touch()
    project = each(lab)["project"]
    until(lambda: "From tape V" in lab.why(project))
    tape.stop()
    for path in paths[:2]:
        path.with_suffix(".stalled").unlink()
    until(lambda: "is down" in lab.why(project))
    tape.start()
    (failure,) = lab.wait(project, code=1)["failures"]
    assert failure["path"] == tape.source(paths[9])
    assert {"enstore": "READ_ERROR", "hpss": "Error -5"}[tape.kind] in failure["error"]
    assert lab.lines() == [path.name for path in paths if path != paths[9]]
    assert not list((lab / "cache").rglob("list-*"))


@both
def test_a_full_disk_costs_no_attempt(lab, stand_in):
    (lab / "cache").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256k", "none", lab / "cache"], check=True)
    try:
        serve(lab, stand_in, 3, cached_files=100)
        lab.run("sh", "-c", "cat /dev/zero > cache/filler", code=1)
        project = each(lab, "--attempts", 1)["project"]
        until(lambda: "disk is full" in lab.why(project))
        (lab / "cache/filler").unlink()
        assert lab.wait(project)["files"]["done"] == 3
    finally:
        subprocess.run(["umount", "--lazy", lab / "cache"], check=True)


def test_a_large_file_that_pnfs_shows_with_one_byte_has_its_true_size(lab):
    tape, (path,) = serve(lab, Enstore, 1, cached_files=10)
    os.truncate(tape.source(path), 1)
    tape.layer(path).write_text("V0\n0000_000000000_0000001\n3000000000\n")
    refusal = lab.run("sam-submit", "--dataset", "sources.txt", "--each", "--", "true", code=1).stderr
    assert "is 3 GB: larger than the cache" in refusal.replace("3.0 ", "3 ")


def test_an_access_mode_reaches_encp_as_a_priority(lab):
    (path,) = lab.files(1, "vault")
    tape = Enstore(lab)
    (lab / "sources.txt").write_text(tape.source(path))
    lab.configure(extra=f"{tape.section()}[modes.online]\npriority = 1\n").start()
    each(lab, "--wait", "--mode", "online")
    assert [call[3] for call in tape.calls()] == ["--priority=11"]


def test_hpss_names_a_missing_file_at_submission(lab):
    tape, paths = serve(lab, Hpss, 3, cached_files=10)
    paths[1].unlink()
    refusal = lab.run("sam-submit", "--dataset", "sources.txt", "--each", "--", "true", code=1).stderr
    assert tape.source(paths[1]) in refusal and "No such file" in refusal
    assert len(tape.calls()) == 1
