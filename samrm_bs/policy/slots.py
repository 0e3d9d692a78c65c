"""Share out the slots of one batch system, whose size we do not know and which may serve others too.

Jobs that are allowed but do not start show that it is full. From then on only a short queue of ours
is kept there, so that we, not the order of submission, decide who gets the next free slot.
"""

import math
from collections import defaultdict, deque

from samrm_bs.policy.model import Average, Job, Project
from samrm_bs.policy.rules import Rules
from samrm_bs.policy.shares import Account, Shares

STARTUPS_PER_JOB = 25  # a job is to work this many times as long as it takes to start
SHORTEST_QUEUE, QUEUE_PER_SLOT = 4, 0.5
QUEUE_AMONG_OUTSIDERS = 256
PROBES = 2
MUCH_NEARER_ITS_END = 0.3  # only such a project takes slots from another of the same user
SHORTEST_RESTART, LONGEST_RESTART = 0.25, 60.0
RETEST_AFTER_RESTARTS = 30


class Pool:
    def __init__(self, rules: Rules) -> None:
        self.projects: dict[Project, None] = {}
        self.shares = Shares(rules, "slots", whole_numbers=True)
        self.capacity: int | None = None  # the slots that we had when it was last full
        self.peak = 0
        self.is_full = False
        self.dispatch: float | None = None  # the shortest wait from being allowed to starting
        self.queue_wait = Average()
        self.startup = Average()
        self.unit_seconds = Average(memory=1000)  # a guess for projects that have yet to finish a unit
        self.owed: dict[Project, int] = {}  # jobs that wait in the queue although they are within their share
        self._owed_jobs = 0
        self._surrendered = 0  # slots given up for them, which no job of ours has taken yet
        self._surrendered_at = self._last_start = self._outsiders_until = -math.inf
        self._started_admissions = deque([-math.inf], maxlen=2 * SHORTEST_QUEUE)
        self._reviews_shrinking = 0

    @property
    def restart_seconds(self) -> float:
        """What it costs to replace a job, and so the longest that one should idle."""
        dispatch = 1.0 if self.dispatch is None else self.dispatch
        return min(max(dispatch, self.startup.value, SHORTEST_RESTART), LONGEST_RESTART)

    def job_seconds(self, project: Project) -> float:
        """The least work for which starting a job pays."""
        return STARTUPS_PER_JOB * max((project.startup if project.startup.count else self.startup).value, 0.02)

    def seconds_per_unit(self, project: Project) -> float:
        measured = project.unit_seconds
        return (measured if measured.count else self.unit_seconds).value

    def job_started(self, project: Project, now: float) -> None:
        project.passed_over_at, project.is_suspect, self._last_start = None, False, now
        if project.admissions:
            allowed_at = project.admissions.popleft()
            self._started_admissions.append(allowed_at)
            self.queue_wait.add(now - allowed_at)
            self.dispatch = min(now - allowed_at, math.inf if self.dispatch is None else self.dispatch)
            if project not in self.owed and (self._surrendered or not self.capacity):
                for other in self.owed:
                    if other.admissions and other.admissions[0] + 2 * self.restart_seconds < allowed_at:
                        other.passed_over_at, other.is_suspect = now, True
        self._surrendered = max(0, self._surrendered - 1)
        if project in self.owed:
            self._owed_jobs -= 1
            self.owed[project] -= 1
            if not self.owed[project]:
                del self.owed[project]

    def review(self, now: float, seconds: float) -> None:
        """Set each project's `fair_jobs` and `most_jobs`."""
        overdue_at = now - 1.5 * self.restart_seconds
        queue = self._feel_capacity(now, overdue_at)
        lines: dict[Account, list[Project]] = defaultdict(list)
        self.shares.clear()
        for project in sorted(self.projects, key=lambda project: project.slot_rank):
            account = self.shares.account(project.owner)
            account.using += project.running
            account.demand += _demand(project)
            lines[account].append(project)
        self.shares.observe(seconds, max(STARTUPS_PER_JOB * self.restart_seconds, 2 * self.unit_seconds.value))
        capacity = math.inf if self.capacity is None else self.capacity
        fair = self._divide(capacity, lines)
        lacking = {project: max(0, jobs - len(project.jobs)) for project, jobs in fair.items()}
        with_queue = self._divide(capacity + max(PROBES, queue - sum(lacking.values())), lines)
        waiting = (p for p in fair if p.admissions and p.admissions[0] < overdue_at and p.passed_over_at is None)
        self.owed = {project: lacking[project] for project in waiting if lacking[project] or not capacity}
        self._owed_jobs = sum(self.owed.values())
        self._surrendered = min(self._surrendered, self._owed_jobs)
        for project, jobs in fair.items():
            project.fair_jobs = jobs
            project.most_jobs = self._most_jobs(project, with_queue[project])
        self._probe(now, list(fair))
        self._keep_caps(list(fair))

    def _most_jobs(self, project: Project, with_queue: int) -> float:
        if project.is_suspect or self.capacity is None:
            return math.inf
        if self._owed_jobs and len(project.jobs) > project.fair_jobs:
            return project.fair_jobs  # or its own queued job would take the slot that it gives up
        return max(project.fair_jobs, with_queue)

    def _probe(self, now: float, line: list[Project]) -> None:
        """If nothing starts though it should, perhaps only the jobs at the head of the line cannot. Try others."""
        should_start = self._surrendered or not self.capacity
        if (
            self.is_full
            and should_start
            and now - max(self._last_start, self._surrendered_at) > 3 * self.restart_seconds
        ):
            held_back = [p for p in line if p not in self.owed and p.want > len(p.jobs) >= p.most_jobs]
            for project in held_back[:PROBES]:
                project.most_jobs = len(project.jobs) + 1

    def _keep_caps(self, line: list[Project]) -> None:
        """In a group at its cap, a project gets a job only when another has given one up."""
        capped: dict[str, list[Project]] = defaultdict(list)
        for project in line:
            if self.shares.bounds(project.owner.group).most < math.inf:
                capped[project.owner.group].append(project)
        for group, projects in capped.items():
            free = max(0, self.shares.bounds(group).most - sum(project.running for project in projects))
            granted = {project: len(project.jobs) for project in projects}
            for within_share in (True, False):
                for project in projects:
                    due = project.fair_jobs if within_share else min(project.most_jobs, project.want)
                    more = int(min(free, max(0, due - granted[project])))
                    granted[project] += more
                    free -= more
            for project in projects:
                # One that is over its share may keep its jobs, but not replace them.
                is_over = len(project.jobs) > project.fair_jobs and granted[project] == len(project.jobs)
                project.most_jobs = project.fair_jobs if is_over else granted[project]
                if project.most_jobs < project.fair_jobs and project not in self.owed:
                    self.owed[project] = int(project.fair_jobs - project.most_jobs)
                    self._owed_jobs += self.owed[project]

    def _feel_capacity(self, now: float, overdue_at: float) -> float:
        """Return how many jobs may wait in the batch system's queue."""
        running, self.is_full = sum(project.running for project in self.projects), False
        self.peak = max(self.peak, running)
        overtaken_at = min(self._started_admissions) - 2 * self.restart_seconds
        for project in self.projects:
            # A job that waits for a dependency or a special node says nothing about the other slots.
            if project.admissions and project.admissions[0] < overtaken_at and not project.is_suspect:
                project.passed_over_at, project.is_suspect = now, True
            elif project.passed_over_at is not None and now - project.passed_over_at > self._retest_seconds(project):
                project.passed_over_at = None
            if project.admissions and project.admissions[0] < overdue_at and project.passed_over_at is None:
                self.is_full = True
        before = self.capacity
        if self.is_full:
            # If a slot that we give up does not come back to our waiting jobs, somebody else has it.
            self._reviews_shrinking = self._reviews_shrinking + 1 if running < (before or 1) else 0
            if self._reviews_shrinking >= 3:
                self._outsiders_until = now + 10 * max(self.queue_wait.value, self.restart_seconds)
            self.capacity = running
        elif before is not None and running > before:
            self.capacity = running
            return max(SHORTEST_QUEUE, running)
        if now < self._outsiders_until:
            return max(QUEUE_AMONG_OUTSIDERS, self.capacity or 0)
        return max(SHORTEST_QUEUE, round(QUEUE_PER_SLOT * (self.capacity or 0)))

    def _retest_seconds(self, project: Project) -> float:
        return max(RETEST_AFTER_RESTARTS * self.restart_seconds, self.job_seconds(project))

    def _divide(self, slots: float, lines: dict[Account, list[Project]]) -> dict[Project, int]:
        """Within one user's part, the projects are served in their order, so having many of them wins nothing."""
        self.shares.divide(slots)
        jobs = {}
        for account, projects in lines.items():
            left = int(account.grant)
            for project in projects:
                jobs[project] = min(left, _demand(project))
                left -= jobs[project]
        return jobs

    def takes_slot_of(self, job: Job, now: float) -> str | None:
        """Return why the job, which is between two files, is to make way, if it is."""
        project = job.project
        if len(project.jobs) <= project.fair_jobs or not job.has_worked or self._surrendered >= self._owed_jobs:
            return None
        if any(other.priority > project.priority for other in self.owed):
            reason = "a project of a more urgent mode waits for a slot"
        elif now - job.started_at < self.job_seconds(project):
            return None
        elif any(other.owner != project.owner for other in self.owed):
            reason = "others wait for their share of the slots"
        elif any(other.slot_rank < MUCH_NEARER_ITS_END * project.slot_rank for other in self.owed):
            reason = "another of your projects, which will end sooner, waits for a slot"
        else:
            return None
        self._surrendered, self._surrendered_at = self._surrendered + 1, now
        return reason


def _demand(project: Project) -> int:
    """A project whose jobs were passed over competes for no more slots, but now and then for one, as a test."""
    if project.is_suspect:
        return min(project.want, len(project.jobs) + (project.passed_over_at is None))
    return project.want
