"""Submit the jobs that the station orders, many in one call where the batch system allows it."""

import contextlib
import os
from dataclasses import replace

from samrm_bs.agent.tracking import Tracked
from samrm_bs.batch.interface import Adapter, Busy, Refused, Submission
from samrm_bs.protocol import MOST_JOBS

LEAST_IN_BULK = 10  # fewer are quick enough one by one, and then look just as their user expects


class Sender:
    def __init__(self, adapter: Adapter) -> None:
        self._adapter = adapter
        self._abilities = adapter.abilities_with(adapter.settings)
        self._most_at_once = MOST_JOBS

    def with_its_like(self, first: Tracked, others: list[Tracked]) -> list[Tracked]:
        """Return the job, with those that can be submitted in the same call."""
        order = first.order
        if (
            order.first
            or order.stands_in
            or first.goes_alone
            or (self._abilities.bulk_shares_id and first.recipe.reads_job_id)
        ):
            return [first]
        alike = {
            job.order.job: job
            for job in others
            if job.recipe is first.recipe and job.order.want == order.want and not job.order.stands_in
            if job.awaits_submission and not job.needs_look_up
        }
        jobs = [first]
        most = min(self._most_at_once, self._adapter.most_at_once(_submission([first], True)))
        while len(jobs) < most and (following := alike.get(order.job + len(jobs))):
            jobs.append(following)
        return jobs if len(jobs) >= LEAST_IN_BULK else [first]

    def send(self, jobs: list[Tracked], is_held: bool) -> list[str]:
        """Return the jobs' ids. After a bulk submission has been turned down, the next is smaller."""
        first, submission = jobs[0], _submission(jobs, is_held)
        _mark_as_tried(jobs)
        if first.order.stands_in:
            return self._send_stand_in(first, submission)
        if first.order.first and is_held:
            self._adapter.try_out(submission)
        try:
            return self._adapter.submit(submission)
        except (Refused, Busy):
            self._most_at_once = len(jobs) // 2 if len(jobs) > 1 else self._most_at_once
            raise

    def _send_stand_in(self, job: Tracked, like_the_others: Submission) -> list[str]:
        submission = job.spool.stand_in(like_the_others, job.recipe, self._abilities.hold_itself)
        try:
            return self._adapter.submit(submission)
        except Refused:  # the queue may take no small jobs
            return self._adapter.submit(replace(submission, spec=like_the_others.spec))


def _submission(jobs: list[Tracked], is_held: bool) -> Submission:
    job, order = jobs[0], jobs[0].order
    plain = job.spool.submission(job.recipe, job.tag, held=is_held, project_has_run=order.project_has_run)
    return replace(plain, count=len(jobs), gate=order.gate, cache_bytes=order.cache_bytes, steps_down=order.steps_down)


def _mark_as_tried(jobs: list[Tracked]) -> None:
    """A file by the name of each job's script tells a later agent to look for the job before it submits."""
    for job in jobs:
        with contextlib.suppress(FileExistsError):
            os.close(os.open(job.spool.script(job.tag), os.O_CREAT | os.O_EXCL, 0o600))
