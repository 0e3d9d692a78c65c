"""The job sees what it would under sbatch. Where it can be, real sbatch is the judge."""

import json
import os
import sys

import pytest

from tests.system.lab import until

REPORTER = """
import json, os, resource, signal, sys
status = [line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn"))]
facts = dict(
    env=dict(entry.partition("=")[::2] for entry in open("/proc/self/environ").read().split("\\0")),
    directory=os.getcwd(), arguments=sys.argv[1:], optimised=sys.flags.optimize, umask=os.umask(0), signals=status,
    stack=resource.getrlimit(resource.RLIMIT_STACK)[0], stdin=sys.stdin.read(), files=len(os.listdir("/proc/self/fd")),
)
print(json.dumps(facts))
"""
DIFFER_BY_JOB = {"SLURM_JOB_ID", "SLURM_JOBID", "SLURM_TASK_PID", "SLURM_NODELIST", "SLURM_JOB_NODELIST", "_"}
DIFFER_BY_JOB |= {"SLURMD_NODENAME", "SLURM_TOPOLOGY_ADDR", "SLURM_RLIMIT_NOFILE"}
WAIT_FOR_GO = "touch started; while [ ! -e go ]; do sleep 0.05; done"


@pytest.mark.parametrize("export", [[], ["--export=ODD,NEW=1"]], ids=["all", "some"])
def test_environment_directory_arguments_and_interpreter(slurm_lab, export):
    lab = slurm_lab
    lab.files(1, "disk")
    (lab / "work").mkdir()
    (lab / "input").write_text("given on stdin")
    lab.run("samrm", "status")  # the station is older than the settings below
    del lab.env["LANG"]
    lab.env |= {"BASH_FUNC_module%%": "() { echo loaded; }", "ODD": "a\n'b' $c", "with.dot": "1"}
    header = f'#SBATCH -c 2 --mem=300 -J "my job" --comment=mine\n#SBATCH -D work -i {lab / "input"}'
    arguments = [*export, lab.script("report", header + REPORTER, f"#!{sys.executable} -O"), "a b", "", "it's", "--x"]
    shell = ["bash", "-c", 'umask 027; ulimit -S -s 7000; exec "$@"', "-"]
    lab.run(*shell, "sbatch", "--wait", "-o", "native.json", *arguments)
    lab.run(*shell, "sam-submit", "--dataset", "disk", "--whole", "--wait", "-o", "ours.json", *arguments)
    native, ours = (json.loads((lab / "work" / name).read_text()) for name in ("native.json", "ours.json"))
    assert set(ours["env"]) - set(native["env"]) == {"SAMRM", "SAM_PROJECT", "SAM_JOB", "SAM_FILES", "SAM_BIND"}
    for facts in (native, ours):
        facts["env"] = {k: v for k, v in facts["env"].items() if k not in DIFFER_BY_JOB and not k.startswith("SAM")}
    assert ours == native
    assert ours["env"]["ODD"] == lab.env["ODD"]


@pytest.mark.parametrize(("ending", "recorded"), [("exit 7", "7:0"), ("kill -SEGV $$", "0:11")])
def test_slurm_records_the_programs_own_ending(slurm_lab, ending, recorded):
    lab = slurm_lab
    lab.files(1, "disk")
    lab.submit("--whole", "--attempts", 1, "--wait", lab.script("end", f"echo $SLURM_JOB_ID > id; {ending}"), code=1)
    assert f"ExitCode={recorded}" in lab.cluster.run("scontrol", "show", "job", *lab.lines("id"))


@pytest.mark.parametrize("reach", ["--batch", "--full"])
def test_a_signal_arrives_exactly_once(slurm_lab, reach):
    lab = slurm_lab
    lab.files(1, "disk")
    body = (
        "import os, signal, time\nsignal.signal(signal.SIGUSR1, lambda *_: print('USR1', file=open('got', 'a')))\n"
        "open('started', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\ntime.sleep(0.5)"
    )
    project = lab.submit("--each", lab.script("listen", body, f"#!{sys.executable}"))["project"]
    until((lab / "started").exists)
    lab.cluster.run("scancel", reach, "--signal=USR1", *lab.cluster.queue("--states=running"))
    until(lambda: lab.lines("got"))
    (lab / "go").touch()
    lab.wait(project)
    assert lab.lines("got") == ["USR1"]


def test_a_program_that_traps_term_and_exits_0_is_not_done(slurm_lab):
    lab = slurm_lab
    lab.files(1, "disk")
    script = lab.script("trap", f"trap 'echo trapped >> seen; touch go; exit 0' TERM; {WAIT_FOR_GO}; echo ran >> seen")
    project = lab.submit("--whole", "--attempts", 1, script)["project"]
    until((lab / "started").exists)
    lab.cluster.run("scancel", *lab.cluster.queue("--states=running"))
    assert lab.wait(project)["jobs"]["started"] == 2
    assert lab.lines("seen") == ["ran", "trapped"]


def test_samrm_survives_a_ruined_environment(either_lab):
    lab = either_lab
    lab.files(3, "disk")
    (lab / "evil").mkdir()
    for module in ("json", "os", "click", "samrm_bs", "sitecustomize"):
        (lab / "evil" / f"{module}.py").write_text("raise SystemExit(99)")
    ruin = 'cd evil; export PATH=/nowhere PYTHONPATH="$PWD" PYTHONHOME=/nowhere LD_LIBRARY_PATH="$PWD"'
    (lab / "evil" / "libz.so.1").write_text("not a library")
    body = f'{ruin}\n"$SAMRM" status "$SAM_PROJECT" > ../status || exit\nwhile f=$("$SAMRM" next); do :; done'
    assert lab.submit("--jobs", 1, "--wait", lab.script("loop", body))["files"]["done"] == 3
    assert "running" in (lab / "status").read_text()


def test_later_jobs_run_the_script_as_it_was_submitted(lab):
    lab.files(1, "disk")
    project = lab.submit("--each", "--hold", lab.script("job", "echo first > seen"))["project"]
    os.remove(lab / "job")
    lab.samrm("resume", project)
    lab.wait(project)
    assert lab.lines("seen") == ["first"]


def test_jobs_that_share_an_output_name_keep_all_of_it(slurm_lab):
    lab = slurm_lab
    paths = lab.files(4, "disk")
    lab.submit("--jobs", 1, "-o", "all.out", "--wait", lab.script("one", "samrm next; samrm release"))
    assert lab.lines("all.out") == list(map(str, paths))


def test_hooks_of_site_and_user_run_around_the_program(lab):
    note = lab.script("note", 'echo "$1$SAM_EXIT_CODE" >> order')
    lab.configure(extra=f'[hooks]\nprologue = ["{note}", "site in"]\nepilogue = ["{note}", "site out "]').start()
    lab.files(1)
    hooks = ["--prologue", f"{note} 'user in'", "--epilogue", f"{note} 'user out '"]
    lab.submit(*hooks, "--each", "--attempts", 1, "--wait", "--", "sh", "-c", f"{note} work; exit 4", code=1)
    assert (lab / "order").read_text().splitlines() == ["site in", "user in", "work", "user out 4", "site out 4"]


def test_a_failing_prologue_costs_no_attempt_and_pauses_the_project(lab):
    lab.files(2, "disk")
    status = lab.submit("--prologue", "ls /no/scratch", "--attempts", 1, "--each", "--wait", "--", "true", code=1)
    assert (status["state"], status["files"]["failed"]) == ("paused", 0)
    assert "/no/scratch" in status["note"]
