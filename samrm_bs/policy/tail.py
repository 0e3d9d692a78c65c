"""Near a project's end, leave the last units to the jobs that will finish them soonest."""

import itertools

from samrm_bs.policy.model import Job

JOBS_SAMPLED = 64
NOTABLY_SLOW = 1.15


def seconds_per_unit(job: Job) -> float:
    """Files differ as well as nodes, so one or two of them only pull the estimate part of the way."""
    project = job.project
    measured = project.node_seconds.get(job.node, job.unit_seconds) if job.node else job.unit_seconds
    weight = min(measured.count, measured.memory)
    return (weight * measured.value + 0.25 * project.unit_seconds.value) / (weight + 0.25)


def others_finish_sooner(job: Job, now: float) -> bool:
    """Whether the other jobs would get through all that is left before this one got through one unit."""
    project = job.project
    left, mine = len(project.units) - project.busy, seconds_per_unit(job)
    if mine < NOTABLY_SLOW * project.unit_seconds.value or left * project.unit_seconds.value > 2 * mine * len(
        project.jobs
    ):
        return False
    others = [other for other in itertools.islice(project.jobs.values(), JOBS_SAMPLED) if other is not job]
    finished = 0
    for other in others:
        theirs = max(seconds_per_unit(other), 1e-9)
        busy_for = theirs * len(other.units) - (now - other.assigned_at) if other.units else 0.0
        if busy_for > -theirs:  # one that is long overdue may be stuck
            finished += max(0, int((mine - max(busy_for, 0.0)) / theirs))
    return bool(others) and finished * (len(project.jobs) - 1) / len(others) >= left
