"""Bring one batch system into line with the station's orders.

Releases have a thread of their own, so that a slow submission or poll never delays them.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping

from samrm_bs.agent.sending import Sender
from samrm_bs.agent.survey import Survey
from samrm_bs.agent.tracking import Tracked
from samrm_bs.batch.interface import Adapter, BatchError, Busy, Down, JobStatus, Refused, Unclear
from samrm_bs.errors import cause
from samrm_bs.protocol import AgentReport, JobReport

QUICKEST_POLL, LONGEST_BACK_OFF = 0.05, 30.0
CROWDED_SECONDS = 60.0
log = logging.getLogger(__name__)


class Worker:
    def __init__(
        self, adapter: Adapter, report: Callable[[AgentReport], None], is_orphan: Callable[[JobStatus], bool]
    ) -> None:
        self._adapter = adapter
        self._forgets_cancelled = adapter.abilities_with(adapter.settings).forgets_cancelled
        self._sender = Sender(adapter)
        self._send = report
        self._is_orphan = is_orphan
        self._changed = threading.Condition()
        self._jobs: list[Tracked] = []
        self._watched: set[Tracked] = set()
        self._poll_at, self._poll_gap = 0.0, QUICKEST_POLL
        self._submit_at, self._back_off = 0.0, 0.5
        self._crowded_until = 0.0
        self._troubled: set[str] = set()

    def start(self) -> None:
        for work in (self._switch_for_ever, self._keep_for_ever):
            threading.Thread(target=work, daemon=True).start()

    def follow(self, jobs: list[Tracked]) -> None:
        with self._changed:
            self._jobs = jobs
            watched = {job for job in jobs if job.is_watched}
            if watched - self._watched:
                self._poll_soon()
            self._watched = watched
            self._changed.notify_all()

    def _poll_soon(self) -> None:
        self._poll_at, self._poll_gap = min(self._poll_at, time.monotonic() + QUICKEST_POLL), QUICKEST_POLL

    def _switch_for_ever(self) -> None:
        while True:
            with self._changed:
                to_release, to_hold = self._changed.wait_for(self._switches) or ([], [])
                for job in (*to_release, *to_hold):
                    job.switched_at = math.inf
            for jobs, switch in ((to_release, self._adapter.release), (to_hold, self._adapter.hold)):
                try:
                    if jobs:
                        switch([job.native_id for job in jobs if job.native_id])
                    is_released: bool | None = jobs is to_release
                except BatchError as error:
                    log.warning("%s", error)
                    is_released = None  # the next poll that gets an answer will show it
                for job in jobs:
                    job.is_released, job.switched_at = is_released, time.monotonic()

    def _switches(self) -> tuple[list[Tracked], list[Tracked]] | None:
        known = [job for job in self._jobs if job.native_id and not job.is_closed]
        to_release = [job for job in known if job.order.want == "released" and job.is_released is False]
        to_hold = [job for job in known if job.order.want == "held" and job.is_released]
        return (to_release, to_hold) if to_release or to_hold else None

    def _keep_for_ever(self) -> None:
        while True:
            with self._changed:
                now, job = time.monotonic(), self._next_to_submit()
                submit_at = math.inf if job is None else 0 if _is_untried_first(job) else self._submit_at
                poll_at = self._poll_at if self._jobs else math.inf
                if min(submit_at, poll_at) > now:
                    self._changed.wait(min(submit_at - now, poll_at - now, CROWDED_SECONDS))
                    continue
            if job is None or job.needs_look_up or (poll_at <= now and not _is_untried_first(job)):
                self._poll()
            else:
                self._submit(job)

    def _next_to_submit(self) -> Tracked | None:
        # Under a submit limit, jobs on standby would take the places of those that could run.
        is_crowded = time.monotonic() < self._crowded_until
        real = [job for job in self._jobs if not (job.order.stands_in or job.is_closed)]
        submitted = {job.order.project for job in real if job.native_id}
        # A stand-in takes a place only beside a real job, so stand-ins alone can never fill a submit limit.
        placeless = {job.order.project for job in real} - submitted
        due = (
            job
            for job in self._jobs
            if job.awaits_submission and not (job.goes_alone and job.order.project in submitted)
            if not (job.order.stands_in and job.order.project in placeless)
        )
        useful = (job for job in due if job.order.first or job.order.admitted or not is_crowded)
        return max(useful, key=lambda job: (job.order.first, job.order.stands_in, job.order.admitted), default=None)

    def _submit(self, first: Tracked) -> None:
        jobs, is_held = self._sender.with_its_like(first, self._jobs), first.order.want == "held"
        try:
            native_ids = self._sender.send(jobs, is_held)
        except (BatchError, OSError) as error:
            for job in jobs:
                job.may_exist |= isinstance(error, Unclear)
                job.needs_look_up = True
            if len(jobs) == 1 or isinstance(error, Down):
                self._not_submitted(first, error)
            return
        with self._changed:
            for job, native_id in zip(jobs, native_ids, strict=True):
                job.native_id, job.is_released, self._back_off = native_id, not is_held, 0.5
            self._changed.notify_all()
        self._report([(job, JobReport(job=job.order.job, event="submitted", native_id=job.native_id)) for job in jobs])

    def _not_submitted(self, job: Tracked, error: BatchError | OSError) -> None:
        words = cause(error) if isinstance(error, OSError) else str(error)
        log.warning("a job of %s was not submitted: %s", job.order.project, words)
        report = JobReport(job=job.order.job, event="refused", detail=f"the batch system refused the job: {words}")
        if isinstance(error, Down):
            report.event = "unclear" if isinstance(error, Unclear) else "down"
            report.detail = f"the batch system is not answering: {words}"
        elif not isinstance(error, Refused):
            report.event, report.detail = "deferred", words
        job.is_closed = report.event == "refused" or (report.event == "down" and job.order.first)
        if not job.is_closed:
            self._wait_longer()
        if isinstance(error, Busy):
            self._crowded_until = time.monotonic() + CROWDED_SECONDS
            if job.order.admitted:
                self._make_a_place(job)
        if isinstance(error, Unclear) and job.order.first:
            self._poll()  # it may be there after all, and then its user need never know
        if job.native_id is None:
            self._report([(job, report)])

    def _wait_longer(self) -> None:
        self._submit_at = time.monotonic() + self._back_off
        self._back_off = min(2 * self._back_off, LONGEST_BACK_OFF)

    def _make_a_place(self, needy: Tracked) -> None:
        others = (j for j in self._jobs if not (needy.order.stands_in and j.order.project == needy.order.project))
        standing_by = (j.native_id for j in others if j.native_id and not j.order.admitted and not j.is_closed)
        if victim := next(standing_by, None):
            with contextlib.suppress(BatchError):
                self._adapter.cancel([victim])
            self._poll_soon()

    def _poll(self) -> None:
        with self._changed:
            jobs, survey = (
                [job for job in self._jobs if not job.is_closed],
                Survey(time.monotonic(), self._forgets_cancelled),
            )
            self._poll_at = math.inf
        projects = {job.order.project for job in jobs}
        try:
            listed = self._adapter.poll()
            survey.compare(jobs, listed, self._history)
            survey.to_cancel += [status.native_id for status in listed if self._is_orphan(status)]
            if survey.to_cancel:
                self._adapter.cancel(list(dict.fromkeys(survey.to_cancel)))
            trouble, self._troubled = dict.fromkeys(self._troubled, ""), set()
        except BatchError as error:
            log.warning("%s", error)
            trouble, self._troubled = dict.fromkeys(projects, str(error)), self._troubled | projects
            self._wait_longer()
            for job in jobs:
                job.is_released = None  # a scheduler that has crashed may give their ids to others
            unasked = (job for job in jobs if _is_untried_first(job) and job.awaits_submission and job.needs_look_up)
            survey.reports += [(j, JobReport(job=j.order.job, event="unclear", detail=str(error))) for j in unasked]
        with self._changed:
            self._poll_gap = min(1.5 * self._poll_gap, self._adapter.settings.poll)
            gap = self._poll_gap if self._watched else self._adapter.settings.poll
            self._poll_at = min(self._poll_at, time.monotonic() + gap)
            if any(report.event == "ended" for _, report in survey.reports):
                self._submit_at = 0.0  # a place in a full queue has come free
            self._changed.notify_all()
        self._report(survey.reports, trouble)

    def _history(self, missing: Mapping[str, str], since: float) -> list[JobStatus]:
        try:
            return self._adapter.history(missing, since)
        except BatchError as error:  # such jobs are then given up when they have been missing for long enough
            log.warning("%s", error)
            return []

    def _report(self, reports: list[tuple[Tracked, JobReport]], trouble: dict[str, str] | None = None) -> None:
        for job, report in reports:
            job.last_report = report
            job.was_refused_first |= job.order.first and report.event in ("refused", "down", "unclear")
        if reports or trouble:
            self._send(AgentReport([report for _, report in reports], trouble or {}))
        for job, report in reports:
            # The station may know that a missing job is alive.
            job.is_closed |= report.event in ("ended", "released") and report.missing_s is None


def _is_untried_first(job: Tracked) -> bool:
    return job.order.first and job.last_report is None
