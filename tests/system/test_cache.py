"""Prestaging, pins, estimates, and disks that are full."""

import contextlib
import json
import subprocess
import zlib

import pytest

from tests.system.lab import FILE_BYTES, PROCESS, TAPE_COMMAND, until

EACH = ["--each", "--", "sh", "-c", PROCESS, "sh", "{}"]
STAGING = 'kind = "emulated"\nspeedup = 2000\nstages_in_place = true\n'


def cached(lab, *paths):
    files = json.loads(lab.run("samrm", "cache", "list", "--json", *paths).stdout)["files"]
    return {entry["path"].rpartition("/")[2]: entry["state"] for entry in files}


def estimate(lab, *options, dataset="files.csv"):
    return lab.submit("--dry-run", *options, *EACH, dataset=dataset)["estimate"]


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_pinned_files_outlast_other_work_and_a_restart_and_then_go(lab):
    lab.files(30, volumes=2)
    lab.configure(cached_files=6).start()
    pin = lab.samrm("prestage", "files.csv", "--first", 3, "--wait")
    assert (pin["state"], pin["files"]["done"]) == ("pinned", 3)
    lab.kill_station()
    lab.start().submit("--wait", *EACH)
    assert len(lab.reads()) == len(lab.lines()) == 30
    assert [name for name, state in sorted(cached(lab).items()) if state == "pinned"] == ["f0000", "f0001", "f0002"]
    assert "Kept 1 file" in lab.run("samrm", "cache", "evict", "tape/V0/f0000", code=1).stdout
    lab.samrm("cancel", pin["project"])
    lab.run("samrm", "cache", "evict", "--all")
    assert (cached(lab), list((lab / "cache").rglob("f0*"))) == ({}, [])
    assert len(list((lab / "tape").rglob("f0*"))) == 30


def test_a_pin_ends_by_itself_and_names_what_failed(lab):
    lab.files(2)
    (lab / "sums.csv").write_text("path,checksum\ntape/V0/f0000,\ntape/V0/f0001,adler32:1\n")
    lab.configure().start()
    pin = lab.samrm("prestage", "sums.csv", "--for", "2s", "--wait", code=1)
    assert "checksum" in pin["failures"][0]["error"]
    until(lambda: cached(lab) == {"f0000": "spare"})


def test_a_cache_full_of_pins_still_serves_and_says_why_others_wait(lab):
    """Pitfall 17: a full pool froze."""
    paths = lab.files(4)
    paths[3].write_text("." * 3 * FILE_BYTES)
    lab.configure(cached_files=2).start()
    pin = json.loads(lab.run("samrm", "cache", "pin", "--json", "--wait", *paths[:2]).stdout)["project"]
    waiting = lab.submit(*EACH, dataset="tape/V0/*2")["project"]
    assert "pins" in lab.why(waiting)
    lab.submit("--wait", *EACH, dataset="tape/V0/*[01]")
    renewal = lab.samrm("prestage", "tape/V0/*[01]", "--for", 0, "--wait")
    assert renewal["state"] == "complete"
    assert "larger than the cache" in lab.run("sam-submit", "--dataset", "tape/V0/*3", *EACH, code=1).stderr
    assert "--first" in lab.run("samrm", "prestage", "tape/V0/*[012]", code=1).stderr
    lab.samrm("cancel", pin)
    lab.wait(waiting)


def test_a_cleaner_beside_a_submission_loses_nothing(lab):
    """Pitfall 16: a cleaner ran between entering the files and linking them to their request."""
    paths = lab.files(40)
    lab.configure(cached_files=40).start()
    lab.samrm("prestage", "files.csv", "--for", 0, "--wait")
    cleaner = lab.spawn("sh", "-c", "until [ -e stop ]; do samrm cache evict --all; done", stdout=subprocess.DEVNULL)
    project = lab.submit("--hold", "--attempts", 1, *EACH)["project"]
    (lab / "stop").touch()
    cleaner.wait()
    lab.kill_station()
    before = cached(lab.start())
    lab.run("samrm", "cache", "evict", "--all")
    assert cached(lab) == before and set(before.values()) <= {"wanted"}
    lab.samrm("resume", project)
    lab.wait(project)
    assert lab.lines() == [path.name for path in paths]


def test_users_see_evict_and_pin_only_their_part(lab):
    lab.files(8)
    lab.configure(cached_files=10).start()
    lab.samrm("prestage", "files.csv", "--first", 1, "--for", 0, "--wait")

    def nobody(*words, code=0):
        return lab.run("samrm", *words, as_nobody=True, code=code)

    assert "f0000" not in nobody("cache", "list").stdout
    assert "no file of yours" in nobody("cache", "evict", "tape", code=1).stderr
    assert "users together may pin 5 kB" in nobody("prestage", "files.csv", code=1).stderr
    for _ in range(2):
        nobody("prestage", "--wait", "tape/V0/*[1-4]")
    assert "f0001" in nobody("cache", "list").stdout


def test_a_dry_run_counts_and_learns_from_a_real_one(lab):
    lab.files(12, volumes=3)
    lab.configure(cached_files=4).start()
    first = estimate(lab)
    assert [first[key] for key in ("files", "bytes", "tapes", "files_on_disk")] == [12, 12 * FILE_BYTES, 3, 0]
    assert 0 < first["start_s"] < first["end_s"] and len(first["caveats"]) == 3
    assert not lab.reads() and not lab.samrm("status")["projects"]
    lab.submit("--wait", *EACH)
    second = estimate(lab)
    assert (second["files_on_disk"], second["caveats"]) == (
        len(cached(lab)),
        ["the program is taken to be as fast as in sh-1"],
    )
    assert second["end_s"] < first["end_s"]
    lab.kill_station()
    assert "no estimate" in lab.run("sam-submit", "--dry-run", "--dataset", "files.csv", *EACH).stderr


def test_a_dry_run_on_ordinary_disk_starts_no_station(lab):
    lab.files(3, "disk")
    assert estimate(lab)["bytes_on_disk"] == 3 * FILE_BYTES
    assert not lab.processes()


def test_on_disk_takes_what_needs_no_tape(lab):
    lab.files(10)
    lab.configure().start()
    assert "no file" in lab.run("sam-submit", "--dataset", "files.csv", "--on-disk", *EACH, code=1).stderr
    lab.samrm("prestage", "tape/V0/*[357]", "--for", 0, "--wait")
    lab.submit("--on-disk", "--first", 2, "--wait", *EACH)
    assert (lab.lines(), len(lab.reads())) == (["f0003", "f0005"], 3)


def test_a_staging_store_has_its_own_capacity_and_its_files_are_checked(lab):
    paths = lab.files(6, "hsm")
    sums = [zlib.adler32(path.read_bytes()) + (path is paths[0]) for path in paths]
    rows = "".join(f"{path},adler32:{value:x}\n" for path, value in zip(paths, sums, strict=True))
    (lab / "sums.csv").write_text(f"path,checksum\n{rows}")
    lab.configure(cached_files=1, extra=f'[stores.hsm]\nroot = "hsm"\n{STAGING}capacity = "6kB"').start()
    lab.samrm("prestage", "hsm/V0/*[1-5]", "--wait")
    spaces = lab.samrm("status")
    assert (spaces["staging"]["hsm"]["pinned"], spaces["cache"]["used"]) == (5 * FILE_BYTES, 0)
    (failure,) = lab.submit("--wait", *EACH, dataset="sums.csv", code=1)["failures"]
    assert ("checksum" in failure["error"], len(lab.lines())) == (True, 5)


def test_a_personal_cache_is_not_at_home_and_leaves_room_for_outputs(lab, tmp_path):
    for path in lab.files(20):
        path.write_text(f"{path.name}\n".ljust(102_400, "."))
    (lab / ".config/samrm").mkdir(parents=True)
    fetch = json.dumps([str(TAPE_COMMAND), str(lab.folder), "{source}", "{dest}"])
    store = f'[stores.tape]\nkind = "command"\nroot = "~/tape"\nfetch = {fetch}\n'
    (lab / ".config/samrm/station.toml").write_text(f'[batch.here]\nadapter = "local"\n{store}')
    lab.env["SCRATCH"] = str(lab / "tape")
    assert "home directory" in lab.run("sam-submit", "--dataset", "files.csv", *EACH, code=1).stderr
    with small_disk(tmp_path / "scratch", "1m") as scratch:
        lab.env["SCRATCH"] = str(scratch)
        lab.submit("--wait", *EACH)
        assert 0 < sum(path.stat().st_size for path in scratch.rglob("f0*")) <= 1 << 19


def test_a_disk_smaller_than_the_cache_pauses_only_while_it_is_full(lab):
    for path in (paths := lab.files(12)):
        path.write_text(f"{path.name}\n".ljust(102_400, "."))
    with small_disk(lab / "cache", "512k"):
        lab.configure(cached_files=10_000).start()
        lab.run("sh", "-c", "cat /dev/zero > cache/filler", code=1)
        project = lab.submit("--attempts", 1, *EACH)["project"]
        until(lambda: lab.status(project)["state"] == "paused")
        assert "disk is full" in lab.why(project)
        (lab / "cache/filler").unlink()
        lab.wait(project)
    assert lab.lines() == [path.name for path in paths]


@pytest.mark.parametrize("silence", ["", " 2>/dev/null"], ids=["said", "silent"])
def test_a_full_output_disk_pauses_and_costs_no_attempt(lab, silence):
    lab.files(8, "disk")
    with small_disk(lab / "out", "256k") as out:
        lab.run("sh", "-c", "cat /dev/zero > out/filler", code=1)
        words = ["--attempts", 1, "-o", lab / "log", "--wait", "--each", "--", "sh", "-c", f"cp {{}} .{silence}"]
        paused = lab.submit(*words, dataset=lab / "files.csv", cwd=out, code=1)
        assert (paused["state"], paused["files"]["failed"], "No space left" in paused["note"]) == ("paused", 0, True)
        (out / "filler").unlink()
        lab.samrm("resume", paused["project"])
        assert lab.wait(paused["project"])["files"]["done"] == len(list(out.iterdir())) == 8


def test_anothers_wrong_checksum_fails_nobody_else(lab):
    (path,) = lab.files(1)
    (lab / "wrong.csv").write_text(f"path,checksum\n{path},adler32:1\n")
    lab.configure().start().submit("--hold", *EACH, dataset="wrong.csv")
    lab.submit("--wait", *EACH)


def test_a_prestage_brings_purged_copies_again(lab):
    lab.files(2)
    lab.configure().start().samrm("prestage", "files.csv", "--wait")
    for copy in (lab / "cache").rglob("f0*"):
        copy.unlink()
    lab.samrm("prestage", "files.csv", "--wait")
    assert len(list((lab / "cache").rglob("f0*"))) == 2


def test_a_file_that_always_fills_the_disk_fails_in_the_end(lab):
    lab.files(3, "disk")
    code = 'case "$SAM_FILE" in *2) echo "No space left on device" >&2; exit 1;; esac'
    paused = lab.submit("--jobs", 1, "--wait", "--each", "--", "sh", "-c", code, code=1)
    lab.samrm("resume", paused["project"])
    assert lab.wait(paused["project"], code=1)["files"]["failed"] == 1


def test_a_lapsed_pin_is_seen_when_a_job_starts_and_modes_set_priorities(lab):
    """Pitfall 13: a file leaves the store's disk while its job waits in the queue."""
    (path,) = lab.files(1)
    stage = lab / lab.script("stage", 'echo "$1" >> "$HOME/staged"; touch "$2.on"')
    query = lab / lab.script("query", 'for f; do [ ! -e "$f.on" ] || echo "$f"; done')
    commands = f'stage = ["{stage}", "{{priority}}", "{{sources}}"]\nquery = ["{query}", "{{sources}}"]'
    lab.configure(store=f'kind = "command"\n{commands}', extra="[modes.online]\npriority = 7").start()
    lab.samrm("prestage", "files.csv", "--for", 0, "--wait")
    path.with_suffix(".on").unlink()
    lab.submit("--mode", "online", "--attempts", 1, "--wait", "--each", "--", "test", "-e", "{}.on")
    assert lab.lines("staged") == ["0", "1"]
