"""Failures of the user's program, and the commands that watch and change a project."""

import os
import pty
import re
import signal
import subprocess
import termios
import time

from tests.system.lab import PROCESS, until

SLOWLY = f'while [ -e "$HOME/slow" ]; do touch "$HOME/started"; sleep 0.05; done; {PROCESS}'


def slow_project(lab, *options, files=10, jobs=2):
    paths = lab.files(files)
    (lab / "slow").touch()
    project = lab.submit(*options, "--jobs", jobs, "--each", lab.script("process", SLOWLY), "{}")["project"]
    until(lambda: lab.status(project)["files"]["in_use"] == jobs and (lab / "started").exists())
    return project, [path.name for path in paths]


def test_a_failed_file_is_retried_then_named_and_the_rest_go_on(lab):
    lab.configure().start()
    lab.files(30)
    body = 'case $1 in *f0007) echo try >> tries; seq 999 >&2; echo "out of cheese" >&2; seq 9999; exit 42;; esac'
    ran = lab.run(
        "sam-submit", "--dataset", "tape", "--attempts", 2, "--each", "--wait", lab.script("p", body), "{}", code=1
    )
    assert lab.lines("tries") == ["try"] * 2
    assert f"failed: {lab / 'tape/V0/f0007'} (exit code 42, 2 attempts)" in ran.stderr
    assert "    999\n    out of cheese\n" in ran.stderr
    assert lab.status("p-1")["files"] | {"total": 30, "done": 29, "failed": 1} == lab.status("1")["files"]
    assert "out of cheese" in lab.run("samrm", "logs", "p-1", "--failed").stdout
    assert len(lab.reads()) == 30


def test_a_program_that_fails_on_everything_pauses_early_and_can_be_mended(any_lab):
    lab = any_lab.configure(cached_files=1000).start()
    paths = lab.files(300, volumes=3)
    status = lab.submit("--jobs", 4, "--each", "--wait", lab.script("broken", "echo no module >&2; exit 1"), code=1)
    assert status["state"] == "paused"
    assert len(lab.reads()) <= 40
    assert "no module" in lab.why(status["project"])
    lab.samrm("update", status["project"], "--wait", lab.script("mended", PROCESS), "{}")
    assert lab.lines() == sorted(path.name for path in paths)


def test_recover_with_more_memory_runs_only_what_failed(slurm_lab):
    lab = slurm_lab.configure().start()
    paths = lab.files(40)
    script = lab.script(
        "process", f"#SBATCH --mem=100\ncase $SLURM_MEM_PER_NODE$1 in 100*7) exit 137;; esac\n{PROCESS}"
    )
    status = lab.submit("--each", "--jobs", 3, "--wait", script, "{}", code=1)
    assert (status["state"], status["files"]["failed"]) == ("failed", 4)
    refusal = lab.run("samrm", "recover", status["project"], "--mem=9T", code=1).stderr
    assert "Memory specification can not be satisfied" in refusal
    assert lab.status(status["project"])["state"] == "failed"
    status = lab.samrm("recover", status["project"], "--mem", "200", "--wait")
    assert (status["files"]["done"], status["files"]["failed"]) == (40, 0)
    assert lab.lines() == [path.name for path in paths]
    assert "done already" in lab.run("samrm", "recover", status["project"]).stderr


def test_complete_at_leaves_the_straggler_for_recover(either_lab):
    lab = either_lab
    paths = lab.files(100, "disk")
    (lab / "stuck").touch()
    script = lab.script("process", f"case $1 in *f0040) [ -e stuck ] && sleep 999;; esac; {PROCESS}")
    status = lab.submit("--jobs", 2, "--complete-at", "99%", "--each", "--wait", script, "{}")
    assert (status["state"], status["files"]["done"]) == ("complete", 99)
    (lab / "stuck").unlink()
    assert lab.samrm("recover", status["project"], "--wait")["files"]["done"] == 100
    assert lab.lines() == [path.name for path in paths]


def test_pause_lets_jobs_finish_their_file_and_resume_goes_on(any_lab):
    lab = any_lab.configure().start()
    project, names = slow_project(lab)
    lab.samrm("pause", project)
    (lab / "slow").unlink()
    until(lambda: not lab.status(project)["needs_agent"])
    assert len(lab.lines()) == lab.status(project)["files"]["done"] == 2
    assert "samrm resume" in lab.why(project)
    lab.samrm("resume", project)
    lab.wait(project)
    assert lab.lines() == names


def test_cancel_leaves_no_job_and_recover_finishes(any_lab):
    lab = any_lab.configure().start()
    project, names = slow_project(lab)
    assert lab.samrm("cancel", project)["state"] == "cancelled"
    assert not lab.processes("0.05")
    assert not lab.cluster or lab.cluster.queue() == []
    assert lab.samrm("status")["cache"]["pinned"] == 0
    (lab / "slow").unlink()
    lab.samrm("recover", project, "--wait")
    assert lab.lines() == names


def test_update_changes_the_jobs_and_the_script_of_a_live_project(either_lab):
    lab = either_lab.configure().start()
    project, names = slow_project(lab, jobs=1)
    lab.run("samrm", "update", project, "--jobs", 3)
    until(lambda: lab.status(project)["files"]["in_use"] == 3)
    lab.run("samrm", "update", project, "--", "sh", "-c", "basename {} >> anew")
    (lab / "slow").unlink()
    assert lab.wait(project)["terms"]["max_jobs"] == 3
    assert (lab.lines(), lab.lines("anew")) == (names[:3], names[3:])


def test_ctrl_c_leaves_the_project_running_and_says_how_to_return(lab):
    paths = lab.files(4, "disk")
    (lab / "slow").touch()
    words = ["--dataset", "disk", "--each", "--wait", lab.script("process", SLOWLY), "{}"]
    default_sigint = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    waiting = lab.spawn("sam-submit", *words, stderr=subprocess.PIPE, process_group=0, preexec_fn=default_sigint)
    assert "0/4 files" in waiting.stderr.readline()
    os.killpg(waiting.pid, signal.SIGINT)
    assert "samrm status process-1 --wait" in waiting.communicate()[1]
    assert waiting.returncode == 130
    (lab / "slow").unlink()
    lab.wait("process-1")
    assert lab.lines() == [path.name for path in paths]


def test_a_terminal_gets_a_bar_with_files_bytes_and_time_left(lab):
    lab.files(12, "disk")
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    words = ["--dataset", "disk", "--jobs", 1, "--each", "--wait", "--", "sleep", "0.2"]
    assert lab.spawn("sam-submit", *words, stderr=terminal).wait() == 0
    time.sleep(0.1)
    drawn = os.read(screen, 1 << 16).decode(errors="replace")
    assert re.search(r"\r +\d+% \|█.*\| \d+/12 files, \d+ kB/12 kB, 1 job, \d+ s left", drawn)
