"""Restarts, the personal station, and several users."""

import json
import os
import signal
import sqlite3
import subprocess
import time

import pytest

from samrm_bs.client.transport import Connection
from samrm_bs.errors import Forbidden, StationDown
from tests.system.lab import FILE_BYTES, PROCESS, until
from tests.system.test_install import install
from tests.system.test_steering import SLOWLY, slow_project

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


@pytest.mark.parametrize("kind", ["each", "loop"])
def test_work_carries_on_through_kills_of_station_and_agent(any_lab, kind):
    lab = any_lab.configure(cached_files=12).start()
    paths = lab.files(150, volumes=5)
    process = lab.script("process", f"sleep 0.05; {PROCESS}")
    loop = lab.script("loop", f'while f=$("$SAMRM" next); do {process} "$f"; done')
    project = lab.submit("--jobs", 4, *([loop] if kind == "loop" else ["--each", process, "{}"]))["project"]
    for done in (10, 50, 90):
        until(lambda done=done: len(lab.lines()) >= done)
        lab.kill_station()
        for agent in lab.processes("agent") if done == 50 else []:
            agent.kill()
        lab.start()
    lab.wait(project)
    assert lab.lines() == sorted(path.name for path in paths)
    assert max(used for _, used in lab.reads()) <= 12 * FILE_BYTES
    cached = sum(path.stat().st_size for path in (lab / "cache").rglob("f*"))
    assert cached == lab.samrm("status")["cache"]["used"]


def test_a_killed_job_loses_only_the_file_that_it_was_on(either_lab):
    lab = either_lab
    paths = lab.files(200, "disk")
    body = f"case $1 in *f0100) [ -e died ] || {{ touch died; kill -9 $PPID; sleep 5; }};; esac; {PROCESS}"
    lab.submit("--jobs", 1, "--attempts", 1, "--each", "--wait", lab.script("process", body), "{}")
    assert lab.lines() == [path.name for path in paths]


def test_a_silent_job_is_cancelled_and_its_file_run_by_another(slurm_lab):
    lab = slurm_lab.configure(station='lease = "2s"').start()
    project, names = slow_project(lab, files=2, jobs=1)
    time.sleep(3)
    assert lab.status(project)["jobs"]["started"] == 1, "a job that is heard from keeps its file"
    for process in lab.wrappers():
        process.suspend()
    until(lambda: lab.status(project)["jobs"]["started"] == 2)
    (lab / "slow").unlink()
    lab.wait(project)
    assert lab.lines() == names


def test_a_personal_station_starts_on_demand_survives_logout_and_stops_when_idle(lab):
    (lab / ".config/samrm").mkdir(parents=True)
    (lab / ".config/samrm/station.toml").write_text('[station]\nidle_stop = "1s"\n')
    paths = lab.files(6, "disk")
    (lab / "slow").touch()
    words = ["--dataset", "disk", "--jobs", 1, "--each", "--wait", lab.script("process", SLOWLY), "{}"]
    login = lab.spawn("sam-submit", *words, start_new_session=True)
    until((lab / "started").exists)
    os.killpg(login.pid, signal.SIGHUP)
    login.wait()
    time.sleep(2.5)
    (station,) = lab.processes("station", "run")
    station.kill()
    (lab / "slow").unlink()
    until(lambda: not lab.processes())
    assert lab.lines() == [path.name for path in paths]
    assert lab.status("process-1")["state"] == "complete"


def test_a_stopped_personal_station_stays_stopped(lab):
    lab.files(2, "disk")
    (lab / "slow").touch()
    project = lab.submit("--each", lab.script("process", SLOWLY), "{}")["project"]
    (station,) = lab.processes("station", "run")
    lab.run("samrm", "station", "stop")
    until(lambda: station not in lab.processes())  # it gives up its lock a moment before it exits
    until(lambda: not lab.processes("agent"))
    assert not lab.processes("station", "run")
    (lab / "slow").unlink()
    lab.wait(project)


def test_many_first_submissions_at_once_share_one_station_in_a_deep_home(lab):
    lab.env["SAMRM_HOME"] = str(lab / ("deep 100% " * 15))
    lab.files(3, "disk")
    words = ["sam-submit", "--dataset", "disk", "--each", "--wait", "--", "true"]
    assert [process.wait() for process in [lab.spawn(*words) for _ in range(4)]] == [0] * 4
    assert len(lab.samrm("status")["projects"]) == 4


def test_a_newer_ledger_is_refused_untouched(lab):
    lab.configure().start().run("samrm", "station", "stop")
    with sqlite3.connect(lab / "state/ledger.sqlite") as ledger:
        ledger.execute("PRAGMA user_version=99")
    ledger.close()
    before = (lab / "state/ledger.sqlite").read_bytes()
    assert "version 99" in lab.run("samrm", "station", "run", code=1).stderr
    assert (lab / "state/ledger.sqlite").read_bytes() == before


@pytest.mark.timeout(600)
def test_a_user_gets_no_file_and_no_project_that_is_not_theirs(slurm_lab):
    lab = slurm_lab
    install(lab, "wheel")
    lab.configure().start()
    mine, secret = lab.files(2)
    os.chown(mine, NOBODY["user"], 0)
    mine.chmod(0o600)
    secret.chmod(0o600)
    (lab / "tape/escape").symlink_to("/etc/shadow")
    roots = lab.submit("--each", "--wait", "--", "true")["project"]
    (lab / "away").mkdir()
    os.chown(lab / "away", NOBODY["user"], 0)
    as_nobody = NOBODY | {"cwd": lab / "away", "env": lab.env | {"SAMRM_HOME": str(lab / "away")}}

    def submit(path, code):
        (lab / "list").write_text(f"{path}\n")
        words = ["--dataset", lab / "list", "--each", "--wait", "--", "cp", "{}", "."]
        return lab.run("sam-submit", *words, code=code, **as_nobody).stderr

    submit(mine, 0)
    assert (lab / "away" / mine.name).read_text() == mine.read_text()
    assert "you may not read" in submit(secret, 1)
    assert "you may not read" in submit(lab / "tape/escape", 1)
    for name, user in ((secret.name, 65534), (mine.name, 1)):
        (copy,) = (lab / "cache").rglob(name)
        assert subprocess.run(["cat", copy], user=user, group=user, extra_groups=[], capture_output=True).returncode
    assert "another user" in lab.run("samrm", "cancel", roots, code=1, **as_nobody).stderr
    lab.run("samrm", "station", "stop", code=1, **as_nobody)


def test_over_the_network_only_the_right_token_and_certificate_count(lab):
    lab.configure(station='listen = "0.0.0.0:0"').start()
    slow_project(lab, files=1, jobs=1)
    address = json.loads((lab / "state/address.json").read_text()) | {"socket": "/none", "hosts": ["127.0.0.1"]}
    (lab / "remote.json").write_text(json.dumps(address))
    stranger = Connection([lab / "remote.json"], "guess")
    for method, route in (("GET", "/v1/projects"), ("POST", "/v1/jobs/1/leave"), ("POST", "/v1/hooks")):
        with pytest.raises(Forbidden):
            stranger.call(method, route, "{}")
    owner = Connection([lab / "remote.json"], (lab / "state/owner.token").read_text())
    assert len(owner.call("GET", "/v1/projects")["projects"]) == 1
    owner.close()
    (lab / "remote.json").write_text(json.dumps(address | {"fingerprint": "0" * 64}))
    with pytest.raises(StationDown, match="certificate"):
        owner.call("GET", "/v1/projects")


def test_a_project_that_no_longer_fits_a_smaller_cache_pauses_and_blocks_nobody(lab):
    lab.configure().start().files(8)
    (lab / "tape.stalled").touch()
    large = lab.submit("--whole", "--", "true")["project"]
    lab.run("samrm", "station", "stop")
    (lab / "tape.stalled").unlink()
    lab.configure(cached_files=4).start()
    assert "needs 8 kB at once" in lab.wait(large, code=1)["note"]
    lab.submit("--each", "--wait", "--", "true")
