"""Shares, modes, fixed parts and replay, on the real station."""

import time
from collections import Counter

import pytest

from tests.system.lab import PROCESS, until

SITE = "[groups.big]\nshare = 3\n[groups.small]\n[modes.now]\npriority = 1\n"
WORK = ["--each", "--", "sh", "-c", 'echo "$SAM_PROJECT" >> ran; sleep 1']


@pytest.fixture(params=["slurm_lab", "gated_lab"], ids=["i", "ii"])
def busy_lab(request):
    """Somebody else's job takes half of the 16 slots, and the station is not told how many there are."""
    lab = request.getfixturevalue(request.param).configure(extra=SITE).start()
    lab.run("sbatch", "--cpus-per-task=8", "--wrap", "sleep 999")
    lab.files(2000, "disk")
    return lab


def test_a_group_that_comes_late_gets_its_share_of_real_slots(busy_lab):
    lab = busy_lab
    small = lab.submit("--group", "small", *WORK)["project"]
    until(lambda: lab.status(small)["jobs"]["running"] == 8)
    big = lab.submit("--group", "big", *WORK)["project"]
    before = Counter(lab.lines("ran"))

    def share_of_big():
        runs = Counter(lab.lines("ran")) - before
        return runs[big] / (runs.total() or 1)

    until(lambda: share_of_big() > 0.7, seconds=130)
    time.sleep(15)
    assert share_of_big() == pytest.approx(0.75, abs=0.07)
    assert "its share (mode default, group small)" in lab.why(small)


def test_an_urgent_project_gets_slots_that_long_jobs_hold(busy_lab):
    lab = busy_lab
    bulk = lab.submit("--group", "big", *WORK)["project"]
    until(lambda: lab.status(bulk)["jobs"]["running"] == 8)
    lab.files(40, "urgent")
    lab.submit("--mode", "now", "--wait", *WORK)
    assert lab.status(bulk)["state"] == "running"


def test_unknown_groups_and_modes_are_refused(lab):
    lab.configure(extra=SITE).start().files(1)
    for option, nearest in (("--group=bug", "big"), ("--mode=new", "now")):
        assert (
            f"nearest valid one is '{nearest}'"
            in lab.run("sam-submit", "--dataset", "tape", option, *WORK, code=1).stderr
        )


def test_a_project_whose_jobs_cannot_start_does_not_block_another(slurm_lab):
    lab = slurm_lab.configure().start()
    paths = lab.files(40)
    each = ["--each", lab.script("process", PROCESS), "{}"]
    stuck = lab.submit("--begin=now+1hour", *each)["project"]
    lab.submit("--wait", *each)
    assert lab.lines() == [path.name for path in paths]
    assert "let go of files" in lab.why(stuck)


def test_a_project_without_a_gate_does_not_block_those_that_have_one(gated_lab):
    lab = gated_lab.configure().start()
    paths = lab.files(40)
    (lab / "tape.stalled").touch()
    projects = [lab.submit("--each", lab.script("process", PROCESS), "{}")["project"] for _ in range(3)]
    assert "all 2 gates" in lab.why(projects[2])
    (lab / "tape.stalled").unlink()
    for project in projects:
        lab.wait(project)
    assert lab.lines() == sorted(path.name for path in paths * 3)


@pytest.mark.parametrize("kind", ["each", "loop"])
def test_repeatable_gives_each_job_the_same_files_in_the_same_order(lab, kind):
    lab.configure().start()
    names = [path.name for path in lab.files(22, volumes=3)]
    note = 'echo "${f##*/}" >> "part$SAM_PART.$SAM_JOB"; case $f in *0012) mkdir once && exit 1;; esac; true'
    body = f"f=$SAM_FILE; {note}" if kind == "each" else f'while f=$("$SAMRM" next); do {note}; done'
    words = ["--repeatable", *(["--each"] if kind == "each" else []), lab.script("job", body)]
    assert "--files-per-job" in lab.run("sam-submit", "--dataset", "files.csv", "--jobs", 2, *words, code=1).stderr
    assert lab.submit("--jobs", 4, "--wait", *words)["files"]["done"] == 22
    parts = sorted(path.read_text().split() for path in lab.folder.glob("part*"))
    assert parts == [names[:5], names[5:11], names[11:13], names[11:16], names[16:]]


def test_the_recorded_load_is_replayed_under_another_configuration(lab):
    lab.configure(cached_files=60, store='kind = "emulated"\ndrives = 1\nspeedup = 400').start()
    lab.files(60, volumes=6)
    project = lab.submit("--each", "--", "true")["project"]
    until(lambda: "ago: reading tape V" in lab.why(project))
    lab.wait(project)
    lab.run("samrm", "station", "stop")
    lab.start()
    same, faster = (lab.samrm("simulate", "--replay", *change) for change in ([], ["--drives", 3]))
    assert (same["reads"], same["mounts"]) == (60, 6)
    assert faster["makespan_s"] < 0.7 * same["makespan_s"]
