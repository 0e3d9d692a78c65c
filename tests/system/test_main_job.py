"""The main job, and the cache beneath it."""

import hashlib
import itertools
import json
import os
import random
import re
import time
import zlib

from tests.system.lab import FILE_BYTES, PROCESS, until

COUNT_JOBS = (
    'mkdir "$HOME/running/$$"; ls "$HOME/running" | wc -l >> "$HOME/at_once"; sleep 0.02; rmdir "$HOME/running/$$"'
)


def names(paths):
    return sorted(path.name for path in paths)


def test_a_dataset_larger_than_the_cache(any_lab):
    lab = any_lab.configure(cached_files=40).start()
    paths = lab.files(300, volumes=10)
    header, *rows = (lab / "files.csv").read_text().splitlines(keepends=True)
    (lab / "files.csv").write_text(header + "".join(random.Random(1).sample(rows, len(rows))))
    (lab / "running").mkdir()
    process = lab.script("process", f"{COUNT_JOBS}\n{PROCESS}")

    status = lab.submit("--jobs", 8, "--wait", "--each", "--", process, "{}")

    assert (status["state"], status["files"]["done"], status["files"]["failed"]) == ("complete", 300, 0)
    assert lab.lines() == names(paths)
    assert max(map(int, lab.lines("at_once"))) <= 8
    sources, cache_bytes = zip(*lab.reads(), strict=True)
    assert max(cache_bytes) <= 40 * FILE_BYTES
    assert names(sources) == names(paths)
    tapes = [list(group) for _, group in itertools.groupby(sources, key=lambda path: path.parent)]
    assert len(tapes) == 10
    assert all(tape == sorted(tape) for tape in tapes)
    if lab.cluster:
        assert lab.cluster.queue() == []
        assert "samrm" not in lab.cluster.run("scontrol", "show", "reservations")


def test_no_job_starts_while_the_tape_is_busy(any_lab):
    lab = any_lab.configure(cached_files=20).start()
    paths = lab.files(6)
    (lab / "tape.stalled").touch()
    project = lab.submit("--jobs", 3, "--each", "--", lab.script("process", PROCESS), "{}")["project"]
    if lab.cluster:
        waiting = ["PENDING JobHeldUser" if lab.model == "i" else "PENDING Licenses"] * 3
        until(lambda: lab.cluster.queue(shape="%T %r") == waiting)
    time.sleep(2)
    assert not list(lab.folder.glob("*.out"))
    assert re.search(r"From tape V0 \(tape\): \d files requested", lab.why(project))
    (lab / "tape.stalled").unlink()
    lab.wait(project)
    assert lab.lines() == names(paths)


def test_the_emulated_library_mounts_each_tape_once(lab):
    lab.configure(cached_files=20, store='kind = "emulated"\ndrives = 3\nspeedup = 1000').start()
    paths = lab.files(120, volumes=8)
    lab.submit("--jobs", 4, "--wait", "--each", "--", lab.script("process", PROCESS), "{}", dataset="files.txt")
    assert lab.lines() == names(paths)
    counted = lab.samrm("status")["stores"]["tape"]
    assert counted["reads"] == 120
    assert 8 <= counted["mounts"] <= 12


def test_projects_share_one_read(lab):
    lab.configure(cached_files=8).start()
    paths = lab.files(30, volumes=3)
    (lab / "tape.stalled").touch()
    process = lab.script("process", PROCESS)
    projects = [lab.submit("--each", "--", process, "{}", dataset=name)["project"] for name in ("files.csv", "tape")]
    (lab / "tape.stalled").unlink()
    for project in projects:
        lab.wait(project)
    assert lab.lines() == names(paths * 2)
    assert len(lab.reads()) == 30


def test_a_cached_file_is_used_again_unless_its_source_was_rewritten(lab):
    lab.configure().start()
    paths = lab.files(3)
    collect = ["--wait", "--each", "--", "sh", "-c", "head -n 1 {} >> seen"]
    lab.submit(*collect)
    paths[0].write_text("fresh\n".ljust(FILE_BYTES, "."))
    lab.submit(*collect)
    assert lab.lines("seen") == ["f0000", "f0001", "f0001", "f0002", "f0002", "fresh"]
    assert len(lab.reads()) == 4


def test_a_copy_deleted_from_the_cache_is_staged_again(lab):
    lab.configure().start()
    paths = lab.files(4)
    each = ["--attempts", 1, "--wait", "--each", "--", lab.script("process", PROCESS), "{}"]
    lab.submit(*each)
    next((lab / "cache").rglob("f0002")).unlink()
    lab.submit(*each)
    assert lab.lines() == names(paths * 2)


def test_disk_files_are_used_where_they_lie_and_links_to_tape_are_staged(lab):
    lab.configure(cached_files=1).start()
    (on_tape,) = lab.files(1)
    on_disk = lab.files(5, "disk")
    (lab / "disk" / "sample").symlink_to(on_tape)
    lab.submit("--wait", "--each", "--", "sh", "-c", "echo {} >> seen", dataset="disk")
    copy, *used = lab.lines("seen")
    assert used == list(map(str, on_disk))
    assert copy.startswith(f"{lab.folder}/cache/") and copy.endswith("/sample")
    assert all(path.exists() for path in on_disk)


def test_bad_copies_never_reach_a_job(lab):
    lab.configure().start()
    paths = lab.files(4)
    sums = [f"adler32:{zlib.adler32(path.read_bytes()):x}" for path in paths[:2]]
    sums += [f"SHA256:{hashlib.sha256(path.read_bytes()).hexdigest()}" for path in paths[2:]]
    (lab / "files.csv").write_text("path,checksum\n" + "".join(f"{p},{s}\n" for p, s in zip(paths, sums, strict=True)))
    paths[0].with_suffix(".corrupt").touch()
    paths[3].with_suffix(".unreadable").touch()
    status = lab.submit("--wait", "--each", "--", lab.script("process", PROCESS), "{}", code=1)
    assert lab.lines() == names(paths[1:3])
    corrupt, unreadable = (failure["error"] for failure in status["failures"])
    assert "checksum" in corrupt
    assert "medium error on drive 3" in unreadable
    paths[0].with_suffix(".corrupt").unlink()
    paths[3].with_suffix(".unreadable").unlink()
    lab.samrm("recover", status["project"], "--wait")
    assert lab.lines() == names(paths)


def test_odd_names_stay_names(either_lab):
    lab = either_lab.configure(store='kind = "command"\nfetch = ["sh", "-c", "cp {source} \'{dest}\'"]').start()
    odd = [
        "a b",
        "it's",
        'say "x"',
        "two\nlines",
        "ends\n",
        "$(touch pwned)",
        "`touch pwned`",
        "-rf",
        "héllo 世界",
        "{}",
    ]
    odd += [os.fsdecode(b"latin\xe9"), "back\\slash", "one/same", "two/same"]
    for where, name in itertools.product(("tape", "disk"), odd):
        (lab / where / name).parent.mkdir(exist_ok=True, parents=True)
        (lab / where / name).write_text(json.dumps(name) + "\n")
    loop = lab.script("loop", 'while f=$("$SAMRM" next); do cat "$f" >> seen; done')
    whole = lab.script("whole", 'while IFS= read -r f; do cat "$f" >> seen; done < "$SAM_FILES"')
    each = lab.script("each", '[ "$1" = "--in=$SAM_FILE" ] && cat "$SAM_FILE" >> seen')
    programs = [
        [loop],
        ["--whole", whole],
        ["--each", each, "--in={}"],
        ["--each", "--", "sh", "-c", 'cat "{}" >> seen'],
    ]
    for where, program in zip(("tape", "disk", "tape", "disk"), programs, strict=True):
        lab.submit("--wait", *program, dataset=where)
    assert lab.lines("seen") == sorted(map(json.dumps, odd * 4))
    assert not (lab / "pwned").exists()


def test_a_path_listed_twice_is_run_once(lab):
    lab.files(2, "disk")
    (lab / "twice.txt").write_text(f"disk/V0/f0000\n./disk/V0/../V0/f0000\n{lab / 'disk/V0/f0001'}\ndisk/V0/f0001\n")
    lab.submit("--wait", "--each", "--", lab.script("process", PROCESS), "{}", dataset="twice.txt")
    assert lab.lines() == ["f0000", "f0001"]


def test_the_demo_measures_both_ways(lab):
    result = lab.samrm("demo")
    assert result["co_allocated"]["mounts"] <= 9 < 30 < result["plain"]["mounts"]
    assert result["co_allocated"].keys() == {"seconds", "mounts", "idle_slot_seconds"}
