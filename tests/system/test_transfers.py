"""Copies that batch jobs make for the station, and the store that copies from a mounted file system."""

import contextlib
import os
import re
import signal
import subprocess
import zlib

import pytest

from tests.servers.xrootd import Xrootd
from tests.system.conftest import new_lab
from tests.system.lab import PROCESS, until

QUEUES = {
    "slurm": 'transfer_queue = "main"\ntransfer_options = ["--time", "10"]',
    "sge": 'transfer_queue = "all.q"',
    "htcondor": 'transfer_batch = "farm"\ntransfer_options = ["request_memory=100"]',
}
# Logs the transfer job's folder with each source. While the file `stalled` exists, it leaves a copy half written.
FETCH = """
echo "${3%/work/*} $2" >> "$1/fetches"; env >> "$1/environments"
head -c 10 "$2" > "$3"
while [ -e "$1/stalled" ]; do sleep 0.05; done
[ ! -e "$1/fault" ] || . "$1/fault"
cat "$2" > "$3"
"""


def start(lab, keys, **options):
    fetch = f'["{lab / lab.script("fetch", FETCH)}", "{lab.folder}", "{{source}}", "{{dest}}"]'
    store = f'kind = "command"\nfetch = {fetch}\ndrives = 2\n{keys}'
    extra = '[batch.here]\nadapter = "local"\npoll = "0.2s"'
    return lab.configure(cached_files=1000, store=store, extra=extra, **options).start()


def each(lab, *options, **more):
    words = ("--attempts", 1, "--each", "--", lab.script("process", PROCESS), "{}")
    return lab.submit(*(options or ("--adapter", "here")), *words, **more)["project"]


def fetches(lab):
    path = lab / "fetches"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def movers(lab):
    return [process for process in lab.processes() if "samrm_bs.transfer.job" in _command(process)]


def _command(process):
    with contextlib.suppress(Exception):
        return " ".join(process.cmdline())
    return ""


def finishes(lab, project, paths):
    lab.wait(project)
    assert lab.lines() == [path.name for path in paths]


@pytest.mark.parametrize("system", QUEUES)
def test_few_jobs_copy_each_volume_in_order_and_go_when_done(clusters, system):
    with new_lab(clusters(system)) as lab:
        lab.env["BEARER_TOKEN"] = "very-secret"
        paths = lab.files(40, volumes=2)
        (lab / "stalled").touch()
        start(lab, f'{QUEUES[system]}\ntransfer_jobs = 2\ntransfer_idle = "1s"')
        project = lab.samrm("prestage", "files.csv")["project"]
        until(lambda: "Copying from the store tape: 2 transfer jobs" in lab.why(project), gap=0.3)
        assert len(lab.cluster.queue()) == 2
        (lab / "stalled").unlink()
        finishes(lab, each(lab), paths)
        by_job = {job: [source for same, source in fetches(lab) if same == job] for job, _ in fetches(lab)}
        assert sorted(by_job.values()) == [list(map(str, paths[0::2])), list(map(str, paths[1::2]))]
        assert "very-secret" not in (lab / "environments").read_text()
        until(lambda: not lab.cluster.queue() and not list((lab / "cache").glob("*/transfers/tape/*")), gap=0.2)


def test_jobs_that_are_cancelled_again_and_again_cost_no_try_and_none_outlives_a_stop(slurm_lab):
    lab, paths = slurm_lab, slurm_lab.files(5)
    (lab / "stalled").touch()
    project = each(start(lab, QUEUES["slurm"]))
    for number in (1, 2, 3):  # as many as a file has tries
        until(lambda: len(fetches(lab)) == number)  # noqa: B023
        lab.cluster.run("scancel", *lab.cluster.queue())
    until(lambda: re.search(r"trouble with the transfer jobs .* job \d+ has ended", lab.why(project)))
    (lab / "stalled").unlink()
    finishes(lab, project, paths)
    assert lab.cluster.queue()
    lab.run("samrm", "station", "stop")
    lab.station.wait()
    assert (lab.cluster.queue(), list((lab / "cache").glob("*/transfers"))) == ([], [])


def test_a_job_from_before_a_restart_places_nothing(slurm_lab):
    lab, paths = slurm_lab, slurm_lab.files(3)
    (lab / "stalled").touch()
    project = each(start(lab, QUEUES["slurm"]))
    ((former, _),) = until(lambda: fetches(lab))
    (lab / "fault").write_text(f'case $3 in {former}/*) tr . X < "$2" > "$3"; exit;; esac')
    lab.kill_station()
    (lab / "stalled").unlink()
    until(lambda: len(fetches(lab)) == 3)
    (old,) = lab.cluster.queue()
    finishes(lab.start(), project, paths)
    assert [path.read_text() for path in sorted((lab / "cache").rglob("f0*"))] == [p.read_text() for p in paths]
    until(lambda: old not in lab.cluster.queue())


def test_a_silent_job_is_replaced(lab):
    paths = lab.files(3)
    (lab / "stalled").touch()
    project = each(start(lab, 'transfer_batch = "farm"', station='lease = "3s"'))
    until(lambda: fetches(lab))
    movers(lab)[0].send_signal(signal.SIGSTOP)
    (lab / "stalled").unlink()
    finishes(lab, project, paths)
    assert "has fallen silent" in (lab / "station.log").read_text()


def test_the_station_copies_while_no_job_can_start_and_its_own_failures_cost_nothing(slurm_lab):
    lab, paths = slurm_lab, slurm_lab.files(3)
    start(lab, 'transfer_queue = "main"\ntransfer_wait = "1s"')
    full = lab.cluster.run("sbatch", "--parsable", "-N2", "--exclusive", "-o/dev/null", "--wrap", "sleep 170").strip()
    until(lambda: lab.cluster.queue("--states=running"))
    finishes(lab, each(lab), paths)
    assert {os.path.basename(job) for job, _ in fetches(lab)} == {"station"}
    lab.station.terminate()
    lab.station.wait()
    assert lab.cluster.queue() == [full]

    (lab / "processed").unlink()
    (lab / "fault").write_text('case $3 in */station/*) echo "no route to the store"; exit 1;; esac')
    paths = lab.files(3)
    project = each(lab.start())
    until(lambda: "the station cannot copy in their place (" in lab.why(project))
    assert re.search(r"Transfer job \d+ of the store tape waits in the queue main", lab.why(project))
    lab.cluster.run("scancel", full)
    finishes(lab, project, paths)


def test_a_job_whose_host_cannot_reach_the_store_is_replaced(lab):
    lab.files(200, volumes=2)
    first = 'mkdir "$1/first" 2>/dev/null && echo "${3%/*}" > "$1/cut-off"'
    (lab / "fault").write_text(f'{first}; ! grep -qx "${{3%/*}}" "$1/cut-off" || exit 75; sleep 0.02')
    start(lab, 'transfer_batch = "farm"', station='lease = "4s"')
    assert lab.samrm("prestage", "files.csv", "--wait")["files"]["done"] == 200
    assert "though other jobs can" in (lab / "station.log").read_text()


def test_a_wrong_queue_is_named(slurm_lab):
    lab = slurm_lab
    lab.files(1)
    project = each(start(lab, 'transfer_queue = "movres"\ntransfer_wait = 0'))
    until(lambda: re.search(r"queue movres of \[batch.farm\]: .*[Ii]nvalid partition", lab.why(project)))
    assert (lab.status(project)["state"], fetches(lab)) == ("running", [])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('kind = "copy"\ntransfer_batch = "fram"', "[batch.fram]; the nearest valid one is 'farm'"),
        ('kind = "copy"\ntransfer_queue = "q"\ntransfer_options = ["5"]', "'5', which is not an option"),
        ('kind = "command"\nstage = ["true"]\ntransfer_queue = "q"', "nothing to copy"),
    ],
)
def test_wrong_settings_stop_the_station(lab, keys, words):
    said = lab.configure(store=keys).run("samrm", "station", "run", code=None).stderr
    assert "[stores.tape]" in said and words in said


def test_failures_in_a_job_keep_their_kind(lab):
    good, bad, _ = paths = lab.files(3)
    sums = [zlib.adler32(path.read_bytes()) + (path is bad) for path in paths]
    rows = (f"{path},adler32:{value:x}\n" for path, value in zip(paths, sums, strict=True))
    (lab / "files.csv").write_text("path,checksum\n" + "".join(rows))
    (lab / "fault").write_text('echo "the robot is jammed"; exit 75')
    project = each(start(lab, 'transfer_batch = "farm"'))
    until(lambda: re.search("The store tape is down.*robot is jammed", lab.why(project)))
    (lab / "fault").write_text('case $2 in *2) echo "medium error"; exit 5;; esac')
    errors = [failure["error"] for failure in lab.wait(project, code=1)["failures"]]
    assert "the copy has the checksum" in errors[0] and "exited with 5: medium error" in errors[1]
    assert lab.lines() == [good.name]


@pytest.mark.parametrize("keys", ["", 'transfer_batch = "farm"'], ids=["station", "job"])
def test_a_full_disk_is_waited_out(lab, keys):
    (lab / "cache").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "none", lab / "cache"], check=True)
    try:
        (path,) = lab.files(1)
        os.truncate(path, 500_000)
        (lab / "cache/ballast").write_bytes(bytes(800_000))
        project = each(lab.configure(1000, f'kind = "copy"\n{keys}').start(), "--jobs", 1)
        until(lambda: "disk is full" in lab.why(project))
        (lab / "cache/ballast").unlink()
        finishes(lab, project, [path])
    finally:
        subprocess.run(["umount", "--lazy", lab / "cache"], check=True)


def test_a_job_copies_what_the_station_has_recalled_from_xrootd(slurm_lab):
    lab, paths = slurm_lab, slurm_lab.files(60, "vault", volumes=3)
    server = Xrootd(lab).start()
    (lab / "urls.txt").write_text("".join(f"{server.root}/{path.parent.name}/{path.name}\n" for path in paths))
    store = f'[stores.far]\nkind = "xrootd"\nroot = "{server.root}"\npoll = "0.3s"\ntransfer_queue = "main"'
    lab.configure(cached_files=30, extra=f"{store}\ntransfer_jobs = 1").start()
    finishes(lab, each(lab, "--jobs", 2, dataset="urls.txt"), paths)
    assert (lab / "station.log").read_text().count("is submitted") == 1
    until(lambda: not server.pinned())


def test_the_copy_store_moves_five_times_the_cache(lab):
    paths = lab.files(300, volumes=3)
    lab.configure(cached_files=60, store='kind = "copy"').start()
    finishes(lab, each(lab, "--jobs", 2, dataset="files.txt"), paths)
    assert lab.samrm("status")["stores"]["tape"]["reads"] == 300
