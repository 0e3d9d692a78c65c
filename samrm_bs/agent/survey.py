"""Compare one poll of the batch system with the jobs that should be there."""

import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from samrm_bs.agent import endings
from samrm_bs.agent.tracking import Tracked
from samrm_bs.batch.interface import JobStatus
from samrm_bs.protocol import JobReport

# A job that is missing from one poll has not ended.
MISSING_POLLS, MISSING_SECONDS = 3, 30.0
History = Callable[[Mapping[str, str], float], list[JobStatus]]


@dataclass
class Survey:
    began: float
    forgets_cancelled: bool = False
    reports: list[tuple[Tracked, JobReport]] = field(default_factory=list)
    to_cancel: list[str] = field(default_factory=list)

    def compare(self, jobs: list[Tracked], listed: list[JobStatus], history: History) -> None:
        by_tag = defaultdict(list)
        for status in listed:
            by_tag[status.tag].append(status)
        unexplained = [job for job in jobs if not by_tag[job.tag] and not _may_just_go(job) and _is_time_to_ask(job)]
        if missing := {job.native_id: job.tag for job in unexplained if job.native_id}:
            for status in history(missing, min(job.submitted_after for job in unexplained)):
                by_tag[status.tag].append(status)
        for job in jobs:
            job.needs_look_up = False
            statuses = by_tag[job.tag]
            hopeless = next((status for status in statuses if status.can_never_start), None)
            if job.order.verdict is not None and job.is_released and all(s.state != "held" for s in statuses):
                self.reports.append((job, JobReport(job=job.order.job, event="released")))
            elif hopeless and job.order.want in ("held", "released"):
                # A replacement might run once the batch system has forgotten why this one cannot.
                detail = f"the batch system will never start its jobs ({hopeless.detail})"
                self.reports.append((job, JobReport(job=job.order.job, event="refused", detail=detail)))
                self.to_cancel.append(hopeless.native_id)
            elif live := [status for status in statuses if status.state != "ended"]:
                self._alive(job, live)
            elif statuses:
                self._ended(job, next((s for s in statuses if s.native_id == job.native_id), statuses[0]))
            else:
                self._missing(job)

    def _alive(self, job: Tracked, live: list[JobStatus]) -> None:
        job.missing_since, job.missing_polls = None, 0
        # An unclear submission can leave two jobs with one tag. Only one of them would be let in.
        kept = max(live, key=lambda status: (status.state == "running", status.native_id == job.native_id))
        is_unwanted = job.order.want == "cancelled"
        is_spent = job.order.want == "gone"  # so if it waits again, it was requeued
        waiting = (status for status in live if status.state != "running" and (is_spent or status is not kept))
        self.to_cancel += [status.native_id for status in (live if is_unwanted else waiting)]
        if kept.state == "stuck":
            job.stuck = replace(kept, state="ended", by_itself=True)
            self.to_cancel.append(kept.native_id)
        if job.order.stands_in and job.order.verdict is None and _was_released_early(job, kept):
            self.reports.append((job, JobReport(job=job.order.job, event="released_early")))
        job.native_id = kept.native_id
        if job.switched_at < self.began:
            job.vain_releases = job.vain_releases + bool(job.is_released) if kept.state == "held" else 0
            job.is_released = kept.state != "held"
        report = JobReport(
            job=job.order.job,
            event="seen",
            native_id=kept.native_id,
            detail=kept.detail if job.vain_releases < 2 else f"releasing it has no effect; see {job.spool.agent_log()}",
            time_limit_s=kept.time_limit_s,
        )
        if report != job.last_report:
            self.reports.append((job, report))

    def _missing(self, job: Tracked) -> None:
        if job.awaits_submission:
            return
        if _may_just_go(job):
            self._ended(job, None)
            return
        job.is_released = None  # its id may be another job's by now
        job.missing_since = job.missing_since or time.monotonic()
        job.missing_polls += 1
        missing_for = time.monotonic() - job.missing_since
        if job.missing_polls >= MISSING_POLLS and missing_for >= MISSING_SECONDS:
            self._ended(job, None, missing_for)
            job.missing_since, job.missing_polls = None, 0

    def _ended(self, job: Tracked, status: JobStatus | None, missing_for: float | None = None) -> None:
        status = job.stuck or status
        is_cancelled = not status.by_itself if status else self.forgets_cancelled
        if job.order.stands_in and not is_cancelled:  # it has failed or is lost, and its project goes on
            self.reports.append((job, JobReport(job=job.order.job, event="released")))
            return
        is_told = job.order.want == "gone" or job.order.stands_in
        ending = None if is_told else endings.ending_of(job, status)
        self.reports.append((job, JobReport(job=job.order.job, event="ended", ending=ending, missing_s=missing_for)))


def _may_just_go(job: Tracked) -> bool:
    """Whether its absence needs no explaining: it has no work in hand, or has left a record of its end."""
    order = job.order
    if order.want == "gone" or job.stuck or (order.want == "cancelled" and job.native_id and not order.has_begun):
        return True
    if not (job.native_id or order.native_id):
        return not job.may_exist
    _, ending = endings.read_journal(job.spool, order.job) or ([], None)
    return ending is not None and not ending.awaits_outputs


def _was_released_early(job: Tracked, status: JobStatus) -> bool:
    with contextlib.suppress(FileNotFoundError):
        os.remove(job.spool.released_early())
        return True
    return status.state == "queued" and not re.search("(?i)held|hold", status.detail)  # as by an operator


def _is_time_to_ask(job: Tracked) -> bool:
    """A history can be slow to search, so it is asked less and less often."""
    return job.missing_polls & (job.missing_polls - 1) == 0 or job.missing_polls % 8 == 0
