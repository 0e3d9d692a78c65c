"""The one door to the policy: apply events to its picture of the site, then decide."""

import heapq
import math
from collections.abc import Iterable
from typing import assert_never

from samrm_bs.policy import messages as m
from samrm_bs.policy.cache import Cache, sizes_by_disk
from samrm_bs.policy.entry import Entry
from samrm_bs.policy.feeding import Feeding
from samrm_bs.policy.model import SHARED, Average, CacheCap, File, FileState, Job, Project, Unit, UnitState
from samrm_bs.policy.outlook import Outlook, survey
from samrm_bs.policy.recall import Recall, expect_arrivals
from samrm_bs.policy.rules import ModeRule, Rules
from samrm_bs.policy.slots import Pool
from samrm_bs.policy.space import Space

FEW_PROJECTS, EVENTS_PER_PROJECT = 16, 4


class Policy:
    """An event costs the same however much work there is, since it touches only its own project and volume.

    Comparing all projects is left to a review. That runs about as often as a job could be replaced, and
    on news at once if there are few projects, or else when enough events have passed to pay for it.
    """

    def __init__(self, rules: Rules, peers: Iterable[str] = ()) -> None:
        """`peers` are those of the rules' stores that are other stations' caches."""
        self._actions: list[m.Action] = []
        self.rules = rules
        self.cache = Cache(rules, self._actions)
        for name in peers:
            self.cache.stores[name].is_peer = True
        self.projects: dict[int, Project] = {}
        self.pools: dict[str, Pool] = {}
        self.outlook = Outlook()
        self.recall = Recall(self.cache, rules, self._actions)
        self.spaces = [Space(disk, self.cache, rules, self.recall) for disk in self.cache.disks]
        self.wake_at: float | None = None  # call handle() by then, even if nothing has happened
        self._jobs: dict[int, Job] = {}
        self._feeding = Feeding(self.cache, self._actions)
        self._alarms: list[tuple[float, int]] = []
        self._cache_caps: dict[str, CacheCap] = {}
        self._alarm_of: dict[int, float] = {}
        self._reviewed_at: float | None = None
        self._review_at = math.inf
        self._last_event_at = 0.0
        self._events_since_review = 0
        self._has_news = False
        self._entry = Entry(self.projects.values())

    def handle(self, now: float, events: Iterable[m.Event] = ()) -> list[m.Action]:
        self.cache.now = now
        for event in events:
            self._apply(event)
            self._events_since_review += 1
            self._last_event_at = now
        self._decide()
        actions = self._actions.copy()
        self._actions.clear()
        return actions

    def _decide(self) -> None:
        cache = self.cache
        while self._alarms and self._alarms[0][0] <= cache.now:
            time, number = heapq.heappop(self._alarms)
            if self._alarm_of.get(number) == time:
                del self._alarm_of[number]
                if number in self.projects:
                    cache.touched[self.projects[number]] = None
        if cache.now >= self._review_at:
            self._review()
        while True:
            self.recall.plan()
            self._feeding.cache_is_full = bool(self.recall.shortages)
            self._feed_touched()
            is_affordable = self._events_since_review >= EVENTS_PER_PROJECT * (len(self.projects) - FEW_PROJECTS)
            if not ((self._has_news or cache.has_news) and is_affordable):
                break
            self._review()
        if self._has_news or cache.has_news:
            self._review_at = min(self._review_at, cache.now + self._review_gap())
        self.wake_at = min(self._review_at, self._alarms[0][0] if self._alarms else math.inf)
        if self.wake_at == math.inf:
            self.wake_at = None

    def _feed_touched(self) -> None:
        touched = self.cache.touched
        for project in list(touched):
            if project.id not in self.projects:
                continue
            pool, wanted_before = self.pools[project.batch], project.want
            if project.asking:
                self._feeding.answer(project, pool)
            self._feeding.size(project, pool)
            self._feeding.admit(project)
            if project.want > project.most_jobs >= wanted_before and (project.priority or not pool.is_full):
                self._has_news = True
            if project.yielded and len(project.ready) <= len(project.jobs):
                project.yielded = False
                self._set_queued(project.units.values(), project.queued)
            if project.review_at is not None and project.review_at < self._alarm_of.get(project.id, math.inf):
                self._alarm_of[project.id] = project.review_at
                heapq.heappush(self._alarms, (project.review_at, project.id))
        touched.clear()

    def _review_gap(self) -> float:
        return min((pool.restart_seconds for pool in self.pools.values() if pool.projects), default=1.0)

    def _review(self) -> None:
        cache, projects = self.cache, self.projects.values()
        seconds = 0.0 if self._reviewed_at is None else cache.now - self._reviewed_at
        for disk in cache.disks:
            cache.make_space(disk, 0)
        self._update_entries()
        self._measure_flows(seconds)
        self.outlook = outlook = survey(cache, projects, self.pools, self.outlook, seconds)
        for project in projects:
            project.over_cache_share = False
        for space in self.spaces:
            space.review(projects, self.pools, seconds, outlook.patience)
        for chooser in self.recall.choosers.values():
            chooser.review(projects, outlook, seconds)
        for space in self.spaces:
            space.serve_out_of_turn(projects, outlook.patience)
        self.recall.look_again()
        for pool in self.pools.values():
            for project in pool.projects:
                self._feeding.size(project, pool)
            pool.review(cache.now, seconds)
            for project in pool.projects:
                self._feeding.admit(project)
        self._has_news = cache.has_news = False
        self._reviewed_at, self._events_since_review = cache.now, 0
        # While nothing happens, reviews grow rarer.
        gap = max(self._review_gap(), min((cache.now - self._last_event_at) / 4, outlook.patience / 4))
        self._review_at = cache.now + gap if any(not p.paused or p.running for p in projects) else math.inf

    def _measure_flows(self, seconds: float) -> None:
        for project in self.projects.values():
            horizon = self.pools[project.batch].job_seconds(project)
            project.inflow = project.inflow * math.exp(-2 * seconds / horizon) + 2 * project.arrivals / horizon
            project.arrivals, project.planned = 0, sum(project.coming.values())
        for store in self.cache.stores.values():
            expect_arrivals(store, lambda project: self.pools[project.batch].job_seconds(project) * project.stretch)

    def _update_entries(self) -> None:
        """Let projects ask for space, shared inputs first."""
        for project in sorted(self.projects.values(), key=lambda p: (not p.running, not p.paused, -p.priority)):
            active = not project.paused or project.running > 0
            entered = active and (project.entered or project.running > 0 or self._entry.admits(project))
            if entered != project.entered:
                project.entered = entered
                self._entry.note(project)
                self._set_queued([project.shared] if project.shared else [], entered)
            has_shared = project.shared is None or project.shared.state is not UnitState.WANTED
            queued = entered and has_shared and not project.paused
            if queued != project.queued:
                project.queued, project.yielded = queued, False
                self._set_queued(project.units.values(), queued)
        self._entry.mark_crowded_out()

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
                if event.startup is not None:
                    job.project.startup.add(event.startup)
                    self.pools[job.project.batch].startup.add(event.startup)
                if job.id in job.project.jobs and job not in job.project.asking:
                    job.asked_at = self.cache.now
                    job.project.asking.append(job)
                    self.cache.touched[job.project] = None
            case m.FileStaged():
                self.recall.file_ended(self.cache.files[event.key], staged=True)
                self.cache.set_state(self.cache.files[event.key], FileState.PRESENT)
            case m.FileFailed():
                self._file_failed(self.cache.files[event.key])
            case m.FileLost():
                self.cache.set_state(self.cache.files[event.key], FileState.ABSENT)
            case m.FilesMoved():
                for facts in event.files:
                    self.cache.rehome(facts)
                self.recall.look_again()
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
            case m.UnitsWithdrawn():
                for index in event.indexes:
                    self._give_up(self.projects[event.project].units[index])
            case m.DrivesPermitted():
                store = self.cache.stores[event.store]
                store.permitted, store.drives, store.is_brokered = event.volumes, event.drives, True
                self.recall.look_again()
            case m.CacheResized():
                self.cache.own.capacity, self._review_at = event.capacity, self.cache.now
            case m.ProjectChanged():
                project = self.projects[event.project]
                project.max_jobs, project.paused = event.max_jobs, event.paused
                project.waiting_since, self._has_news = self.cache.now, True
                self.cache.touched[project] = None
            case m.ProjectRemoved():
                project = self.projects.pop(event.project)
                del self.pools[project.batch].projects[project]
                self._entry.forget(project)
                self._has_news = True
                for unit in [*project.units.values(), *([project.shared] if project.shared else [])]:
                    self.cache.drop_unit(unit)
            case _:
                assert_never(event)

    def _project_added(self, event: m.ProjectAdded) -> None:
        priority, now = self.rules.modes.get(event.owner.mode, ModeRule()).priority, self.cache.now
        project = Project(event.project, event.max_jobs, event.proven, event.owner, priority, event.batch, now, now)
        project.one_unit_per_job, project.is_patient = event.one_unit_per_job, event.is_patient
        if (cap := self.spaces[0].shares.bounds(event.owner.group).most) < math.inf:
            project.cache_cap = self._cache_caps.setdefault(event.owner.group, CacheCap(cap))
        if event.batch not in self.pools:
            self.pools[event.batch] = Pool(self.rules)
        self.pools[event.batch].projects[project] = None
        project.only_pins = event.only_pins
        self._has_news = True
        if priority:
            self._review_at = now
        if event.shared:
            project.shared = self.cache.new_unit(project, SHARED, event.shared)
            project.standing.update(sizes_by_disk(project.shared.files))
        self.projects[project.id] = project

    def _units_added(self, project: Project, units: Iterable[m.UnitFacts]) -> None:
        for facts in units:
            unit = project.units[facts.index] = self.cache.new_unit(project, facts.index, facts.files)
            project.largest_unit = max(project.largest_unit, unit.size)
            for disk, size in sizes_by_disk(unit.files).items():
                if size >= project.largest.get(disk, 0) and not project.only_pins:
                    project.largest[disk] = size
            self._put_back(unit, project.queued)
        project.tail_until = 0.0
        self._entry.note(project)

    def _give_up(self, unit: Unit) -> None:
        self.cache.drop_unit(unit.project.units.pop(unit.index))
        self._entry.note(unit.project)

    def _file_failed(self, file: File) -> None:
        self.recall.file_ended(file, staged=False)
        doomed = [unit for unit in file.units if unit.state is UnitState.COMING]
        self.cache.set_state(file, FileState.ABSENT)
        for unit in doomed:
            project = unit.project
            self._actions.append(m.Abandon(project.id, None if unit is project.shared else unit.index, file.key))
            if unit is project.shared:
                project.paused = self._has_news = True
            else:
                self._give_up(unit)

    def _job_started(self, event: m.JobStarted) -> None:
        project = self.projects[event.project]
        job = self._jobs[event.job] = project.jobs[event.job] = Job(event.job, project, self.cache.now, event.node)
        project.running += 1
        project.busy += bool(event.holding)
        self.pools[project.batch].job_started(project, self.cache.now)
        for index in event.holding:
            job.units[index] = project.units[index]
            job.has_worked = True
            self.cache.move(job.units[index], UnitState.LEASED)
        self.cache.touched[project] = None

    def _unit_ended(self, event: m.UnitEnded) -> None:
        job = self._jobs[event.job]
        project, unit = job.project, job.units.pop(event.index)
        project.busy -= not job.units
        if event.seconds is not None:
            self._has_news |= not project.proven
            project.proven = True
            for average in (project.unit_seconds, job.unit_seconds, self.pools[project.batch].unit_seconds):
                average.add(event.seconds)
            if job.node:
                project.node_seconds.setdefault(job.node, Average()).add(event.seconds)
            project.slowest_seconds = max(event.seconds, 0.98 * project.slowest_seconds)
        elif not project.proven:
            self._has_news = True  # a place in its trial has come free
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
        project.busy -= bool(job.units)
        if job.id in project.jobs:
            project.tail_until = 0.0
            self._feeding.let_go(job)
        self._has_news |= project.paused and not project.running
        if job in project.asking:
            project.asking.remove(job)
        self.cache.touched[project] = None
