"""What the agent makes of a batch system's answers."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from samrm_bs.agent import endings, survey
from samrm_bs.agent.tracking import Tracked
from samrm_bs.batch.interface import JobStatus
from samrm_bs.protocol import Order
from samrm_bs.spool import ProjectSpool

TAG = "samrm-0a-1"


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.setenv("SAMRM_HOME", str(tmp_path))
    facts = {"job": 1, "project": "p-1", "spool": "0" * 16, "revision": 1, "want": "released", "native_id": "7"}
    order = Order(**facts, admitted=True, first=False, project_has_run=True, watch=False, has_begun=True)
    return Tracked(order, ProjectSpool("0a", order.spool), SimpleNamespace(output="log", luggage=[]))


def poll(job, *listed, history=()):
    made = survey.Survey(float("inf"))
    made.compare([job], list(listed), lambda missing, since: list(history))
    return [report for _, report in made.reports if report.event == "ended"], made.to_cancel


def test_absence_is_no_end_until_history_confirms_it(job):
    assert [poll(job) for _ in range(4)] == [([], [])] * 4
    (report,), _ = poll(job, history=[JobStatus(TAG, "7", "ended", "signal 9", by_itself=True)])
    assert report.ending.interrupted and "signal 9" in report.ending.error


def test_a_job_that_has_taken_over_the_id_is_left_alone(job, monkeypatch):
    monkeypatch.setattr(survey, "MISSING_SECONDS", 0)
    job.order.want = "cancelled"
    polls = [poll(job, JobStatus("samrm-0b-5", "7", "running")) for _ in range(3)]
    assert [(len(ended), to_cancel) for ended, to_cancel in polls] == [(0, []), (0, []), (1, [])]


def test_a_stuck_job_is_removed_and_its_cause_is_kept(job):
    job.order.has_begun = False
    assert poll(job, JobStatus(TAG, "7", "stuck", "can't chdir to /gone")) == ([], ["7"])
    (report,), _ = poll(job)
    assert report.ending.fruitless and "can't chdir to /gone" in report.ending.error


def test_of_two_jobs_with_one_tag_the_running_one_stays(job):
    assert poll(job, JobStatus(TAG, "7", "held"), JobStatus(TAG, "8", "running")) == ([], ["7"])


@pytest.mark.parametrize(("forgets_cancelled", "event"), [(False, "released"), (True, "ended")])
def test_a_lost_stand_in_counts_as_cancelled_only_where_nothing_tells(job, monkeypatch, forgets_cancelled, event):
    monkeypatch.setattr(survey, "MISSING_SECONDS", 0)
    job.order.stands_in = True
    made = survey.Survey(float("inf"), forgets_cancelled)
    for _ in range(3):
        made.compare([job], [], lambda missing, since: [])
    assert [report.event for _, report in made.reports] == [event]


def test_a_release_that_does_nothing_is_told(job):
    made = survey.Survey(float("inf"))
    for _ in range(2):
        job.is_released = True
        made.compare([job], [JobStatus(TAG, "7", "held")], lambda missing, since: [])
    assert "releasing it has no effect" in made.reports[-1][1].detail


@pytest.mark.parametrize("stands_in", [False, True])
def test_only_a_stand_ins_script_outlives_its_order(job, stands_in):
    job.order.stands_in, script = stands_in, Path(job.spool.script(TAG))
    script.parent.mkdir(parents=True)
    script.touch()
    endings.clear_away(job)
    assert script.exists() == stands_in
