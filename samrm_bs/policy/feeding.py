"""How many jobs a project can keep busy, which units each gets, and when a job gives up its slot."""

import itertools
import math

from samrm_bs.policy.cache import Cache
from samrm_bs.policy.messages import Action, Allow, Assign, Dismiss
from samrm_bs.policy.model import Job, Project, UnitState

LEASE_SECONDS = 0.25  # quick units are handed out this much at a time, to spread the cost of asking
MOST_UNITS_PER_LEASE = 256
SHORTEST_RESTART, LONGEST_RESTART = 0.25, 30.0


def delivery_rate(project: Project) -> float:
    """Return the units a second that arrive from tapes which are already being read."""
    return sum(
        1 / max(volume.store.file_seconds.value or restart_seconds(project), 1e-6)
        for volume in project.coming
        if volume.delivering
    )


def restart_seconds(project: Project) -> float:
    """Return what it costs to replace a job, and so the longest that one should idle."""
    return min(max(project.shortest_queue_wait or 1.0, SHORTEST_RESTART), LONGEST_RESTART)


def has_shared_inputs(project: Project) -> bool:
    return project.shared is None or project.shared.state is UnitState.READY


class Feeding:
    def __init__(self, cache: Cache, actions: list[Action]) -> None:
        self._cache = cache
        self._actions = actions

    def plan(self, project: Project) -> None:
        self._answer_asking_jobs(project)
        project.review_at = None
        allowed = self._jobs_it_can_feed(project)
        if project.asking:
            project.review_at = project.asking[0].asked_at + restart_seconds(project)
        if allowed != project.allowed:
            project.allowed = allowed
            self._actions.append(Allow(project.id, allowed))

    def _answer_asking_jobs(self, project: Project) -> None:
        # The job that asked last is served first, so a surplus job runs out of patience and leaves.
        asking, project.asking = project.asking[::-1], []
        for job in asking:
            if reason := self._reason_to_leave(job):
                del project.jobs[job.id]
                project.allowed = max(0, project.allowed - 1)
                self._actions += [Dismiss(job.id, reason), Allow(project.id, project.allowed)]
            elif project.ready and has_shared_inputs(project):
                self._assign(job)
            else:
                project.asking.insert(0, job)

    def _reason_to_leave(self, job: Job) -> str | None:
        project = job.project
        if project.paused:
            return "the project hands out no more files"
        if len(project.jobs) > project.max_jobs:
            return "the project's limit of jobs was lowered"
        needs = 1.2 * project.slowest_seconds
        if job.has_worked and job.seconds_left is not None and job.seconds_left < needs:
            return "too little wall time is left for another file"
        if project.ready and has_shared_inputs(project):
            return None
        if not project.wanted and not project.coming:
            return "no file is left"
        patience = job.asked_at + restart_seconds(project) - self._cache.now
        place_in_line = len(project.asking) + 1
        if patience <= 0 or delivery_rate(project) * restart_seconds(project) < place_in_line:
            return "no file will be on disk soon"
        return None

    def _assign(self, job: Job) -> None:
        project = job.project
        seconds = project.unit_seconds.value
        quick = 1 if seconds is None else int(LEASE_SECONDS / max(seconds, 1e-6))
        fair = len(project.ready) // (2 * max(project.allowed, len(project.jobs)))
        units = list(itertools.islice(project.ready.values(), max(1, min(quick, fair, MOST_UNITS_PER_LEASE))))
        for unit in units:
            self._cache.move(unit, UnitState.LEASED)
            job.units[unit.index] = unit
        job.has_worked = True
        project.waiting_since = self._cache.now
        self._actions.append(Assign(job.id, [unit.index for unit in units]))

    def _jobs_it_can_feed(self, project: Project) -> int:
        running, ready = len(project.jobs), len(project.ready)
        if project.paused or not has_shared_inputs(project):
            return min(running, project.max_jobs)
        rate = delivery_rate(project)
        streaming = sum(count for volume, count in project.coming.items() if volume.delivering)
        on_disk_by_then = ready + min(streaming, int(rate * (project.queue_wait.value or 0.0)))
        busy = sum(1 for job in project.jobs.values() if job.units) if on_disk_by_then else 0
        worthwhile = busy + on_disk_by_then
        # If nothing has been taken for a while, the running jobs are on slow files and the average misleads.
        slow_at = project.waiting_since + restart_seconds(project)
        if (seconds := project.unit_seconds.value) is not None and not (ready and self._cache.now >= slow_at):
            if ready and project.allowed < min(worthwhile, project.max_jobs):
                project.review_at = slow_at
            # One more job pays if it gets more work than its start costs, or if the drives outrun the rest.
            backlog = ready / restart_seconds(project)
            worthwhile = min(worthwhile, max(math.floor(seconds * (backlog + rate)), min(1, ready)))
        # A job that is in the queue already keeps its place while there may be a unit for it.
        kept = min(project.allowed, running + ready + streaming)
        return min(project.max_jobs, max(running, worthwhile, kept))
