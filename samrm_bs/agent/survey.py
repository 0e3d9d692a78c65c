"""Compare one poll of the batch system with the jobs that should be there."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from samrm_bs.agent import endings
from samrm_bs.agent.tracking import Tracked
from samrm_bs.batch.interface import JobStatus
from samrm_bs.protocol import JobReport
from samrm_bs.spool import tag

# A job that is missing from one poll has not ended.
MISSING_POLLS, MISSING_SECONDS = 3, 30.0


@dataclass
class Survey:
    began: float
    reports: list[tuple[Tracked, JobReport]] = field(default_factory=list)
    to_cancel: list[str] = field(default_factory=list)

    def compare(self, jobs: list[Tracked], listed: list[JobStatus]) -> None:
        by_tag = defaultdict(list)
        for status in listed:
            by_tag[status.tag].append(status)
        for job in jobs:
            job.needs_look_up = False
            statuses = by_tag[tag(job.spool.station_id, job.order.job)]
            hopeless = next((status for status in statuses if status.can_never_start), None)
            if hopeless and job.order.want in ("held", "released"):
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
        job.native_id = kept.native_id
        if job.switched_at < self.began:
            job.is_released = kept.state != "held"
        report = JobReport(
            job=job.order.job,
            event="seen",
            native_id=kept.native_id,
            detail=kept.detail,
            time_limit_s=kept.time_limit_s,
        )
        if report != job.last_report:
            self.reports.append((job, report))

    def _missing(self, job: Tracked) -> None:
        if job.awaits_submission:
            return
        journal = endings.read_journal(job.spool, job.order.job)
        never_existed = not job.may_exist and not (job.native_id or job.order.native_id)
        if never_existed or job.order.want == "gone" or (journal and journal[1]):
            self._ended(job, None)
            return
        job.missing_since = job.missing_since or time.monotonic()
        job.missing_polls += 1
        missing_for = time.monotonic() - job.missing_since
        if job.missing_polls >= MISSING_POLLS and missing_for >= MISSING_SECONDS:
            self._ended(job, None, missing_for)
            job.missing_since, job.missing_polls = None, 0

    def _ended(self, job: Tracked, status: JobStatus | None, missing_for: float | None = None) -> None:
        ending = None if job.order.want == "gone" else endings.ending_of(job.spool, job.recipe, job.order.job, status)
        self.reports.append((job, JobReport(job=job.order.job, event="ended", ending=ending, missing_s=missing_for)))
