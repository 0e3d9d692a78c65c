"""DRMAA with none of the batch system's commands, as with a library for which we have no adapter."""

import os
import signal
from pathlib import Path

import pytest

from samrm_bs.batch.interface import Down, Refused, Unclear
from samrm_bs.contract.checks import CHECKS
from samrm_bs.contract.trial import Job
from samrm_bs.quantities import Duration
from tests.system.conftest import new_lab
from tests.system.lab import BIN, PROCESS, until
from tests.system.test_sge import trial_in


@pytest.fixture
def lab(clusters):
    with new_lab(clusters("drmaa")) as made:
        (made / "plain").mkdir()
        for program in Path("/usr/bin").glob("[!q]*"):
            (made / "plain" / program.name).symlink_to(program)
        made.env["PATH"] = f"{BIN}:{made / 'plain'}"
        yield made


def test_a_project_runs_by_drmaa_calls_alone_and_survives_its_agent(lab):
    lab.configure().start()
    paths = lab.files(6)
    (lab / "tape.stalled").touch()
    project = lab.submit("--jobs", 2, "--each", "--", lab.script("process", PROCESS), "{}")["project"]
    until(lambda: len(lab.cluster.queue()) > 1)
    agents = lab.processes("agent")
    assert agents
    for agent in agents:
        agent.kill()
    (lab / "tape.stalled").unlink()
    lab.wait(project)
    assert lab.lines() == [path.name for path in paths]
    until(lambda: not lab.cluster.queue())


@pytest.mark.parametrize("check", ["cancel", "exit-codes", "odd-arguments"])
def test_the_contract_with_no_dialect(lab, check):
    with trial_in(lab, "drmaa") as trial:
        CHECKS[check](trial)


def test_with_no_dialect_what_drmaa_cannot_ask_for_is_refused_by_name(lab):
    lab.files(1)
    (lab / "site.toml").write_text('[batch.farm]\nadapter = "drmaa"\n')
    lab.env["SAMRM_CONFIG"] = str(lab / "site.toml")
    for option in ("--mem=1G", "--time=5"):
        assert option in lab.run("sam-submit", "--dataset", "files.txt", option, "--", "true", code=1).stderr


def test_a_late_answer_is_kept_and_a_lost_one_is_made_good_by_the_job(lab):
    with trial_in(lab, "drmaa", own={"dialect": "sge"}, timeout=Duration(2)) as trial:
        trial.adapter.examine()
        late = trial.submission("sleep 60", held=True)
        os.kill(lab.cluster.pid("qmaster"), signal.SIGSTOP)
        try:
            with pytest.raises(Unclear):
                trial.adapter.submit(late)
            with pytest.raises(Down, match="not yet answered"):
                trial.another_adapter().poll()
        finally:
            os.kill(lab.cluster.pid("qmaster"), signal.SIGCONT)
        (ids,) = Path(trial.folder).rglob("*.ids")
        job = Job(late.tag, until(ids.read_text))
        trial.adapter = trial.another_adapter()
        until(lambda: lab.cluster.queue() == [job.native_id])
        trial.reaches(job, "held")
        ids.write_text("")
        assert trial.listed() == {}
        trial.adapter.release([job.native_id])
        trial.reaches(job, "running")


@pytest.mark.parametrize("commands", ["", ":/usr/bin"], ids=["alone", "with-qstat"])
def test_a_job_that_cannot_start_is_told_from_a_cancelled_one(lab, commands):
    lab.env["PATH"] += commands
    with trial_in(lab, "drmaa", own={"dialect": "sge"}) as trial:
        status = trial.ending(trial.one(log_folder="/no/such/folder"))
        assert ("could not be started" in status.detail, status.by_itself, lab.cluster.queue()) == (True, True, [])


def test_a_missing_library_is_named(lab):
    with trial_in(lab, "drmaa", own={"library": "/no/libdrmaa.so"}) as trial, pytest.raises(Refused, match="/no/lib"):
        trial.one()
