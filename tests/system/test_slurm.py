"""What is particular to Slurm. Wrappers around the real commands only inject faults."""

import contextlib
import os
import signal
import subprocess
import time

import psutil
import pytest

from tests.cluster.slurm import Slurm
from tests.system.conftest import new_lab
from tests.system.lab import PROCESS, until
from tests.system.test_steering import slow_project


def test_in_model_ii_slurm_decides_and_nothing_is_held_or_released(gated_lab):
    lab = gated_lab
    lab.intercept("scontrol", 'echo "$1" >> "$HOME/verbs"')
    lab.intercept("sbatch", 'echo "$*" >> "$HOME/submissions"')
    lab.configure(cached_files=2).start()
    (lab / "tape.stalled").touch()
    paths = lab.files(8)
    (lab / "slow").touch()
    script = lab.script("process", f"#SBATCH -L matlab:1\nwhile [ -e slow ]; do sleep 0.05; done; {PROCESS}")
    project = lab.submit("--jobs", 4, "--each", script, "{}")["project"]
    (lab / "tape.stalled").unlink()
    two_files_two_jobs = ["PENDING Licenses"] * 2 + ["RUNNING None"] * 2
    until(lambda: sorted(lab.cluster.queue(shape="%T %r")) == two_files_two_jobs)
    assert set(lab.cluster.queue(shape="%W")) == {"matlab:1,ds0,cache_gb:1"}
    (lab / "slow").unlink()
    lab.wait(project)
    assert lab.lines() == [path.name for path in paths]
    assert not {"release", "hold", "uhold"} & set(lab.lines("verbs"))
    assert "--hold" not in (lab / "submissions").read_text()


def test_model_ii_without_its_licenses_says_what_to_add(gated_lab):
    lab = gated_lab.configure(batch='gate_prefix = "gate"').start()
    lab.files(1)
    assert "gate0:100000" in lab.run("sam-submit", "--dataset", "tape", "--each", "--", "true", code=1).stderr
    assert lab.cluster.queue() == []


def test_a_job_released_by_its_user_is_turned_away(slurm_lab):
    lab = slurm_lab.configure(poll="1h").start()
    lab.files(1)
    (lab / "tape.stalled").touch()
    project = lab.submit("--whole", "--", "touch", "ran")["project"]
    (job,) = lab.cluster.queue()
    lab.cluster.run("scontrol", "release", job)
    until(lambda: job not in lab.cluster.queue())
    assert not (lab / "ran").exists()
    (lab / "tape.stalled").unlink()
    lab.wait(project)


def test_a_submit_limit_is_temporary(slurm_lab):
    lab = slurm_lab
    words = "sbatch: error: QOSMaxSubmitJobPerUserLimit"
    lab.intercept("sbatch", f'[ $(squeue -h | wc -l) -lt $(cat "$HOME/limit") ] || {{ echo "{words}" >&2; exit 1; }}')
    lab.configure(cached_files=4).start()
    paths = lab.files(20)
    (lab / "limit").write_text("0")
    project = lab.submit("--jobs", 8, "--each", lab.script("process", PROCESS), "{}")["project"]
    assert "QOSMaxSubmitJobPerUserLimit" in lab.why(project)
    (lab / "limit").write_text("2")
    lab.wait(project)
    assert lab.lines() == [path.name for path in paths]


def test_a_really_full_queue_is_temporary():
    with Slurm("MaxJobCount=3\nMinJobAge=2\n") as slurm, new_lab(slurm) as lab:
        others = [slurm.run("sbatch", "--parsable", "--hold", "--wrap", "true").strip() for _ in range(2)]
        lab.files(5, "disk")
        ran = lab.run("sam-submit", "--dataset", "disk", "--jobs", 2, "--each", "--", "true")
        assert "when the batch system has room" in ran.stderr
        slurm.run("scancel", *others)
        assert lab.wait("true-1")["files"]["done"] == 5


def test_a_submit_that_times_out_but_succeeded_is_not_repeated(slurm_lab):
    lab = slurm_lab
    timeout = "sbatch: error: Batch job submission failed: Socket timed out on send/recv operation"
    lab.intercept(
        "sbatch", f'[ $1 = --test-only ] || {{ /usr/bin/sbatch "$@" >> accepted; echo "{timeout}" >&2; exit 1; }}'
    )
    paths = lab.files(2, "disk")
    lab.submit("--jobs", 1, "--wait", lab.script("one", "samrm next >> seen; samrm release"))
    assert lab.lines("seen") == list(map(str, paths))
    assert len(lab.lines("accepted")) == 2


def test_a_job_missing_from_polls_keeps_its_file_and_an_outage_is_shown(slurm_lab):
    lab = slurm_lab
    down = 'echo "slurm_load_jobs error: Unable to contact slurm controller" >&2; exit 1'
    lab.intercept("squeue", f'[ -e "$HOME/empty" ] && exit 0; [ -e "$HOME/down" ] && {{ {down}; }}')
    project, names = slow_project(lab.configure().start(), files=3, jobs=1)
    (lab / "empty").touch()
    time.sleep(3)
    (lab / "empty").rename(lab / "down")
    until(lambda: "Unable to contact" in lab.why(project))
    for name in ("down", "slow"):
        (lab / name).unlink()
    assert lab.wait(project)["jobs"]["started"] == 1
    assert lab.lines() == names


def test_a_job_takes_no_file_that_it_has_no_wall_time_for(slurm_lab):
    lab = slurm_lab
    lab.files(2, "disk")
    body = '[ -e once ] || { touch once; sleep 28; }; echo "$SLURM_JOB_ID" >> jobs'
    lab.submit("--jobs", 1, "--time=1", "--each", "--wait", lab.script("process", body))
    assert len(set(lab.lines("jobs"))) == 2


def test_site_hooks_free_a_killed_jobs_files_without_a_poll_and_never_drain_a_node():
    with Slurm() as slurm, new_lab(slurm) as lab:
        lab.configure(poll="1h").start()
        slurm.extra.write_text(lab.run("samrm", "hooks", "slurm", "hooks").stdout)
        slurm.run("scontrol", "reconfigure")
        project, names = slow_project(lab, files=1, jobs=1)
        for process in lab.wrappers():
            with contextlib.suppress(psutil.Error):  # the first takes the others with it
                process.kill()
        until(lambda: lab.status(project)["jobs"]["started"] == 2)
        (lab / "slow").unlink()
        lab.wait(project)
        assert lab.lines() == names

        lab.station.send_signal(signal.SIGSTOP)
        lab.run("sbatch", "--wait", "--wrap", "true")
        lab.kill_station()
        (lab / "hooks/hook.token").unlink()
        lab.run("sbatch", "--wait", "--wrap", "true")
        until(lambda: set(slurm.run("sinfo", "-hN", "-o", "%T").split()) == {"idle"})


@contextlib.contextmanager
def two_hosts():
    head, worker = (f"samrm-{role}-{os.getpid()}" for role in ("head", "worker"))
    commands = [f"netns add {head}", f"netns add {worker}", f"-n {head} link add lan type veth peer lan netns {worker}"]
    for name, address in ((head, "10.99.0.1/24"), (worker, "10.99.0.2/24")):
        commands += [f"-n {name} addr add {address} dev lan", f"-n {name} link set lan up", f"-n {name} link set lo up"]
    try:
        for command in commands:
            subprocess.run(["ip", *command.split()], check=True)
        yield ["ip", "netns", "exec", head], f"ip netns exec {worker}"
    finally:
        for name in (head, worker):
            subprocess.run(["ip", "netns", "delete", name], check=False)


@contextlib.contextmanager
def apart_from_its_workers():
    addresses = {"SLURM_TEST_ADDR": "10.99.0.1", "SLURM_TEST_WORKER_ADDR": "10.99.0.2"}
    with (
        two_hosts() as (on_head, on_worker),
        Slurm(prefix=on_head, env=addresses | {"SLURM_TEST_ON_WORKER": on_worker}) as slurm,
    ):
        yield slurm


def cover(slurm, *mount):
    for node in ("slurmd-n1", "slurmd-n2"):
        slurm.run("nsenter", "--mount", f"--target={slurm.pid(node)}", "mount", *mount)


def test_workers_on_another_network_with_no_configuration_and_no_right_to_submit():
    with apart_from_its_workers() as slurm, new_lab(slurm) as lab:
        paths = lab.files(40, "disk")
        lab.samrm("status")
        # A Unix socket does not work across a shared file system, but would across namespaces.
        covers = [("/bin/false", f"/usr/bin/{name}") for name in ("sbatch", "scontrol", "scancel", "squeue")]
        covers.append(("/dev/null", lab / ".local/state/samrm/station/station.sock"))
        for pair in covers:
            cover(slurm, "--bind", *pair)
        body = (
            f"ip -o addr | grep -q 10.99.0.2 && ! sbatch --wrap true && ss -Htn dst 10.99.0.1 | grep -q . && {PROCESS}"
        )
        status = lab.submit("--jobs", 3, "--each", "--wait", lab.script("process", body), "{}")
        assert status["batch"] == "slurm"
        assert lab.lines() == [path.name for path in paths]


def test_a_job_that_must_wait_for_drained_nodes_is_accepted(slurm_lab):
    lab = slurm_lab
    lab.files(2, "disk")
    lab.cluster.run("scontrol", "update", "NodeName=n1,n2", "State=drain", "Reason=maintenance")
    try:
        project = lab.submit("--jobs", 1, "--each", "--", "true")["project"]
        until(lambda: "in the batch system's queue (" in lab.why(project))
    finally:
        lab.cluster.run("scontrol", "update", "NodeName=n1,n2", "State=resume")
    lab.wait(project)


def test_a_requeued_job_does_not_keep_its_project_from_ending(gated_lab):
    lab = gated_lab.configure().start()
    project, names = slow_project(lab, "--requeue", files=1, jobs=1)
    lab.cluster.run("scontrol", "requeuehold", *lab.cluster.queue("--states=running"))
    until(lambda: lab.status(project)["jobs"]["started"] == 2)
    (lab / "slow").unlink()
    lab.wait(project)
    assert (lab.lines(), lab.cluster.queue()) == (names, [])


@pytest.mark.parametrize("kill", ["yes", "no"])
def test_a_failed_dependency_is_never_bypassed(slurm_lab, kill):
    lab = slurm_lab.configure().start()
    lab.files(5)
    upstream = lab.run("sbatch", "--parsable", "--wrap", "sleep 2; false").stdout.strip()
    options = [f"--dependency=afterok:{upstream}", f"--kill-on-invalid-dep={kill}"]
    status = lab.submit(*options, "--each", "--wait", "--", "true", code=1)
    assert (status["state"], status["jobs"]["started"]) == ("paused", 0)
    assert "Dependency" in status["note"]


def test_many_jobs_go_in_one_call_look_like_plain_ones_and_share_one_poll(slurm_lab):
    lab = slurm_lab
    for command in ("sbatch", "squeue"):
        lab.intercept(command, f'echo {command} >> "$HOME/calls"')
    lab.configure(poll="1s").start()
    lab.files(500, "disk")
    body = 'echo "$SLURM_JOB_ID$SLURM_ARRAY_TASK_ID"; while [ ! -e go ]; do sleep 0.2; done'
    project = lab.submit("--jobs", 500, "--files-per-job", 1, "--each", lab.script("wait", body), dataset="disk")[
        "project"
    ]
    until(lambda: len(lab.cluster.queue("--array")) == 500)
    calls, began = lab.lines("calls"), time.monotonic()
    until(lambda: len([log for log in lab.folder.glob("slurm-*.out") if log.read_text()]) == 16)
    time.sleep(2)
    assert calls.count("sbatch") < 10
    assert len(lab.lines("calls")) - len(calls) <= time.monotonic() - began + 1
    assert all(log.name == f"slurm-{log.read_text().strip()}.out" for log in lab.folder.glob("slurm-*.out"))
    assert lab.samrm("cancel", project)["state"] == "cancelled"


def test_arrays_that_are_too_large_for_the_site_are_made_smaller():
    with Slurm("MaxArraySize=12\n") as slurm, new_lab(slurm) as lab:
        lab.files(60, "disk")
        lab.submit("--jobs", 60, "--files-per-job", 1, "--each", "--wait", "--", "true", dataset="disk")


def test_later_access_modes_get_a_lower_priority(slurm_lab):
    lab = slurm_lab.configure(extra="[modes.urgent]\npriority = 1\n[modes.bulk]").start()
    lab.files(1)
    (lab / "tape.stalled").touch()
    for options in (["--mode=urgent"], ["--mode=bulk"], ["--mode=bulk", "--nice=7"]):
        lab.submit(*options, "--whole", "--", "true")
    assert lab.cluster.queue("--sort=i", shape="%y") == ["0", "100", "7"]


def test_jobs_that_a_crashed_controller_forgot_are_replaced_and_their_ids_left_alone():
    with Slurm() as slurm, new_lab(slurm) as lab:
        lab.configure().start()
        paths = lab.files(3)
        (lab / "tape.stalled").touch()
        project = lab.submit("--jobs", 1, "--each", "--", lab.script("process", PROCESS), "{}")["project"]
        (lost,) = slurm.queue()
        os.kill(slurm.pid("slurmctld"), signal.SIGKILL)
        for state in (slurm.folder / "state").glob("job_state*"):
            state.unlink()
        until(lambda: "Unable to contact" in lab.why(project))
        slurm.up()
        while slurm.run("sbatch", "--parsable", "--hold", "--wrap", "true").strip() != lost:
            pass
        until(lambda: "Unable to contact" not in lab.why(project))
        (lab / "tape.stalled").unlink()
        lab.wait(project)
        assert lab.lines() == [path.name for path in paths]
        assert slurm.queue(f"--jobs={lost}", shape="%r") == ["JobHeldUser"]
