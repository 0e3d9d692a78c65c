"""The one door to the policy: apply events to its picture of the site, then decide."""

from collections.abc import Iterable, Mapping
from typing import assert_never

from samrm_bs.policy import messages as m
from samrm_bs.policy.cache import Cache
from samrm_bs.policy.feeding import Feeding
from samrm_bs.policy.model import SHARED, File, FileState, Job, Project, Unit, UnitState
from samrm_bs.policy.recall import Recall

STARVATION_CHECK_SECONDS = 10.0


class Policy:
    def __init__(self, cache_bytes: int, drives: Mapping[str, int]) -> None:
        self._actions: list[m.Action] = []
        self.cache = Cache(cache_bytes, drives, self._actions)
        self.projects: dict[int, Project] = {}
        self.wake_at: float | None = None  # call handle() by then, even if nothing has happened
        self._jobs: dict[int, Job] = {}
        self._recall = Recall(self.cache, self._actions)
        self._feeding = Feeding(self.cache, self._actions)

    def handle(self, now: float, events: Iterable[m.Event] = ()) -> list[m.Action]:
        self.cache.now = now
        for event in events:
            self._apply(event)
        self._decide()
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def _decide(self) -> None:
        cache, projects = self.cache, self.projects.values()
        cache.make_space(0)
        self._update_entries()
        self._recall.plan(projects)
        while self._update_entries():
            self._recall.plan(projects)
        for project in projects:
            if project in cache.touched or project.review_at is not None:
                self._feeding.plan(project)
        cache.touched.clear()
        times = [project.review_at for project in projects if project.review_at is not None]
        if any(project.wanted for project in projects):
            times.append(cache.now + STARVATION_CHECK_SECONDS)
        self.wake_at = min(times, default=None)

    def _update_entries(self) -> bool:
        """Let projects ask for space, shared inputs first. Return whether any has begun or ceased to."""
        changed = False
        for project in sorted(self.projects.values(), key=lambda p: (not p.running, not p.paused)):
            active = not project.paused or project.running > 0
            entered = active and (project.entered or project.running > 0 or self._is_sure_to_fit(project))
            if entered != project.entered:
                project.entered, changed = entered, True
                self._set_queued([project.shared] if project.shared else [], entered)
            has_shared = project.shared is None or project.shared.state is not UnitState.WANTED
            queued = entered and has_shared and not project.paused
            if queued != project.queued:
                project.queued, changed = queued, True
                self._set_queued(project.units.values(), queued)
        return changed

    def _is_sure_to_fit(self, project: Project) -> bool:
        """Shared inputs stay to the end, so too many of them would leave every project stuck."""
        if not project.shared_bytes and not project.largest_unit:
            return True
        inside = [project, *(other for other in self.projects.values() if other.entered)]
        return sum(p.shared_bytes for p in inside) + max(p.largest_unit for p in inside) <= self.cache.capacity

    def _set_queued(self, units: Iterable[Unit], queued: bool) -> None:
        for unit in units:
            if unit.state is not UnitState.LEASED:
                self._put_back(unit, queued)

    def _put_back(self, unit: Unit, queued: bool) -> None:
        if queued:
            self.cache.queue(unit)
        else:
            self.cache.move(unit, UnitState.ASIDE)

    def _apply(self, event: m.Event) -> None:
        match event:
            case m.UnitEnded():
                self._unit_ended(event)
            case m.JobAsked():
                job = self._jobs[event.job]
                job.seconds_left = event.seconds_left
                if job.id in job.project.jobs and job not in job.project.asking:
                    job.asked_at = self.cache.now
                    job.project.asking.append(job)
                    self.cache.touched[job.project] = None
            case m.FileStaged():
                self._recall.file_ended(self.cache.files[event.key], staged=True)
                self.cache.set_state(self.cache.files[event.key], FileState.PRESENT)
            case m.FileFailed():
                self._file_failed(self.cache.files[event.key])
            case m.FileLost():
                self.cache.set_state(self.cache.files[event.key], FileState.ABSENT)
            case m.CopyFound():
                self.cache.set_state(self.cache.file(event.file), FileState.PRESENT)
            case m.JobStarted():
                self._job_started(event)
            case m.JobEnded():
                self._job_ended(self._jobs[event.job])
            case m.ProjectAdded():
                self._project_added(event)
            case m.UnitsAdded():
                self._units_added(self.projects[event.project], event.units)
            case m.ProjectChanged():
                project = self.projects[event.project]
                project.max_jobs, project.paused = event.max_jobs, event.paused
                project.waiting_since = self.cache.now
                self.cache.touched[project] = None
            case m.ProjectRemoved():
                project = self.projects.pop(event.project)
                for unit in [*project.units.values(), *([project.shared] if project.shared else [])]:
                    self.cache.drop_unit(unit)
            case _:
                assert_never(event)

    def _project_added(self, event: m.ProjectAdded) -> None:
        project = Project(event.project, event.max_jobs, event.proven, self.cache.now)
        if event.shared:
            project.shared = self.cache.new_unit(project, SHARED, event.shared)
            project.shared_bytes = project.shared.size
        self.projects[project.id] = project

    def _units_added(self, project: Project, units: Iterable[m.UnitFacts]) -> None:
        for facts in units:
            unit = project.units[facts.index] = self.cache.new_unit(project, facts.index, facts.files)
            project.largest_unit = max(project.largest_unit, unit.size)
            self._put_back(unit, project.queued)

    def _file_failed(self, file: File) -> None:
        self._recall.file_ended(file, staged=False)
        doomed = [unit for unit in file.units if unit.state is UnitState.COMING]
        self.cache.set_state(file, FileState.ABSENT)
        for unit in doomed:
            project = unit.project
            self._actions.append(m.Abandon(project.id, None if unit is project.shared else unit.index, file.key))
            if unit is project.shared:
                project.paused = True
            else:
                self.cache.drop_unit(project.units.pop(unit.index))

    def _job_started(self, event: m.JobStarted) -> None:
        project = self.projects[event.project]
        job = self._jobs[event.job] = project.jobs[event.job] = Job(event.job, project)
        project.running += 1
        project.yielded = False
        if (wait := event.queue_wait) is not None:
            project.queue_wait.add(wait)
            project.shortest_queue_wait = min(wait, project.shortest_queue_wait or wait)
        for index in event.holding:
            job.units[index] = project.units[index]
            job.has_worked = True
            self.cache.move(job.units[index], UnitState.LEASED)
        self.cache.touched[project] = None

    def _unit_ended(self, event: m.UnitEnded) -> None:
        job = self._jobs[event.job]
        project, unit = job.project, job.units.pop(event.index)
        if event.seconds is not None:
            project.proven = True
            project.unit_seconds.add(event.seconds)
            project.slowest_seconds = max(event.seconds, 0.98 * project.slowest_seconds)
        if event.again:
            self._put_back(unit, project.queued)
        else:
            self.cache.drop_unit(project.units.pop(unit.index))

    def _job_ended(self, job: Job) -> None:
        project = job.project
        for unit in job.units.values():
            self._put_back(unit, project.queued)
        del self._jobs[job.id]
        project.running -= 1
        if project.jobs.pop(job.id, None):
            project.allowed = max(0, project.allowed - 1)
            self._actions.append(m.Allow(project.id, project.allowed))
        if job in project.asking:
            project.asking.remove(job)
        self.cache.touched[project] = None
