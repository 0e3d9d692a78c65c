"""How many jobs a project can keep busy, which units each gets, and when a job gives up its slot."""

import itertools

from samrm_bs.policy import tail
from samrm_bs.policy.cache import Cache
from samrm_bs.policy.messages import Action, Allow, Assign, Dismiss
from samrm_bs.policy.model import Job, Project, UnitState
from samrm_bs.policy.slots import Pool

EXPECTED_PART = 0.8  # of the files to come; the rest builds a reserve for the gaps between tapes
LEASE_SECONDS = 0.25  # quick units are handed out this much at a time, to spread the cost of asking
MOST_UNITS_PER_LEASE = 256


def delivery_rate(project: Project) -> float:
    """Return the units a second that arrive from tapes which are already being read."""
    return sum(1 / max(volume.store.file_seconds.value, 1e-6) for volume in project.coming if volume.delivering)


def has_shared_inputs(project: Project) -> bool:
    return project.shared is None or project.shared.state is UnitState.READY


class Feeding:
    def __init__(self, cache: Cache, actions: list[Action]) -> None:
        self._cache = cache
        self._actions = actions
        self.cache_is_full = False  # drives wait for space, so files come as fast as jobs use them

    def answer(self, project: Project, pool: Pool) -> None:
        # The job that asked last is served first, so a surplus job runs out of patience and leaves.
        asking, project.asking = project.asking[::-1], []
        for job in asking:
            if reason := self._reason_to_leave(job, pool):
                project.record(self._cache.now, f"a job gave up its slot: {reason}")
                self._actions.append(Dismiss(job.id, reason))
                self.let_go(job)
            elif project.ready and has_shared_inputs(project):
                self._assign(job)
            else:
                project.asking.insert(0, job)

    def let_go(self, job: Job) -> None:
        """Take a job out of the count, without letting a queued one slip into its place."""
        project = job.project
        del project.jobs[job.id]
        self._allow(project, len(project.jobs) + len(project.admissions), "a job has left")

    def _reason_to_leave(self, job: Job, pool: Pool) -> str | None:
        project, now = job.project, self._cache.now
        if project.paused:
            return "the project hands out no more files"
        if len(project.jobs) > project.max_jobs:
            return "the project's limit of jobs was lowered"
        if project.is_patient:
            return None if project.ready or project.wanted or project.coming else "no file is left"
        if job.has_worked and job.seconds_left is not None and job.seconds_left < 1.2 * project.slowest_seconds:
            return "too little wall time is left for another file"
        if project.ready and has_shared_inputs(project):
            if not (project.wanted or project.coming or project.one_unit_per_job) and tail.others_finish_sooner(
                job, now
            ):
                project.tail_until = now + tail.seconds_per_unit(job)
                return "faster jobs will finish the last files sooner"
            return pool.takes_slot_of(job, now) if pool.owed else None
        if not project.wanted and not project.coming:
            return "no file is left"
        place_in_line = len(project.asking) + 1
        is_in_time = delivery_rate(project) * pool.restart_seconds >= place_in_line
        return None if is_in_time and now < job.asked_at + pool.restart_seconds else "no file will be on disk soon"

    def _assign(self, job: Job) -> None:
        project, count = job.project, 1
        takes_one = project.one_unit_per_job or project.is_patient  # the others would leave, and none come back
        if not takes_one and project.unit_seconds.count and project.unit_seconds.value < LEASE_SECONDS:
            quick = int(LEASE_SECONDS / max(project.unit_seconds.value, 1e-6))
            count = max(1, min(quick, len(project.ready) // (2 * project.allowed or 1), MOST_UNITS_PER_LEASE))
        units = list(itertools.islice(project.ready.values(), count))
        project.busy += not job.units
        for unit in units:
            self._cache.move(unit, UnitState.LEASED)
            job.units[unit.index] = unit
        job.has_worked = True
        job.assigned_at = project.waiting_since = self._cache.now
        self._actions.append(Assign(job.id, [unit.index for unit in units]))

    def size(self, project: Project, pool: Pool) -> None:
        """Set `want`, the jobs that the project could keep busy, and `review_at`."""
        running, ready, now = len(project.jobs), len(project.ready), self._cache.now
        project.review_at = project.asking[0].asked_at + pool.restart_seconds if project.asking else None
        if project.is_patient:
            project.want, project.review_at = running, None
            return
        if project.paused or not has_shared_inputs(project) or not (ready or project.coming):
            project.want = min(running, project.max_jobs)
            return
        streaming = sum(count for volume, count in project.coming.items() if volume.delivering)
        rate = delivery_rate(project) if streaming else 0.0
        lead = pool.queue_wait.value + pool.startup.value
        with_a_unit = project.busy + ready + min(max(streaming, int(project.planned)), int(rate * lead))
        worthwhile = with_a_unit
        if not project.one_unit_per_job and (seconds := pool.seconds_per_unit(project)):
            # If nothing has been taken for long, the running jobs are on slow files and the average misleads.
            slow_at = project.waiting_since + max(3 * seconds, pool.restart_seconds)
            if not (ready and running and now >= slow_at):
                worthwhile = min(
                    with_a_unit, 0 if now < project.tail_until else self._sustained(project, pool, seconds)
                )
                if ready and running and project.review_at is None and worthwhile < min(with_a_unit, project.max_jobs):
                    project.review_at = slow_at
        # A job that is in the queue already keeps its place while there may be a unit for it.
        kept = min(project.allowed, running + ready + streaming)
        project.want = min(project.max_jobs, max(running, worthwhile, kept, min(1, ready)))

    def _sustained(self, project: Project, pool: Pool, seconds: float) -> int:
        """Return the jobs that would each get enough work to pay for their start."""
        horizon = pool.job_seconds(project) * project.stretch
        to_come = project.wanted_units + project.claimed - project.busy - len(project.ready)
        expected = EXPECTED_PART * max(project.planned, project.inflow * horizon)
        if self.cache_is_full and not pool.is_full:
            expected *= 1.5
        supply = len(project.ready) + min(to_come, expected)
        return int(supply * seconds / horizon + 0.5)

    def admit(self, project: Project) -> None:
        allowed = int(max(len(project.jobs), min(project.want, project.most_jobs)))
        if allowed != project.allowed:
            if allowed < project.want:
                reason = "jobs are limited to its share of the slots"
            elif allowed == project.max_jobs:
                reason = "jobs are limited by --jobs"
            else:
                reason = "jobs are limited to what its files can keep busy"
            project.record(self._cache.now, reason)
            self._allow(project, allowed, reason)

    def _allow(self, project: Project, jobs: int, reason: str) -> None:
        project.allowed = jobs
        waiting = jobs - len(project.jobs)
        project.admissions.extend([self._cache.now] * (waiting - len(project.admissions)))
        while len(project.admissions) > waiting:
            project.admissions.pop()
        self._actions.append(Allow(project.id, jobs, reason))
