"""Play a workload: tell the policy what a station would, and carry out its actions on the virtual site."""

import itertools
import math
from dataclasses import dataclass, field

from msgspec import Struct

from samrm_bs.config import GroupSettings, policy_rules
from samrm_bs.errors import SamError
from samrm_bs.policy import messages as m
from samrm_bs.policy.engine import Policy
from samrm_bs.simulator.batch import VirtualBatch
from samrm_bs.simulator.clock import Clock
from samrm_bs.simulator.library import VirtualLibrary
from samrm_bs.simulator.workload import File, Workload

STORE = "tape"
LONGEST_STANDSTILL = 3e7  # seconds in which nothing happens but the policy's own alarms


class Read(Struct, tag_field="kind", tag="read", gc=False):
    file: str
    requested_s: float
    drive: int = -1
    staged_s: float = math.inf
    evicted_s: float | None = None


class JobRun(Struct, tag_field="kind", tag="job"):
    project: str
    start_s: float
    end_s: float
    runs: list[tuple[str, float]]


@dataclass
class Outcome:
    reads: list[Read] = field(default_factory=list)
    jobs: list[JobRun] = field(default_factory=list)
    ended_s: dict[str, float] = field(default_factory=dict)  # by project
    samples: list[tuple[float, int, int, int]] = field(default_factory=list)  # time, slots, drives, cache in use
    work_s: float = 0.0
    mounts: int = 0


@dataclass(slots=True)
class _Job:
    project: int
    slot: int
    trace: JobRun


class VirtualSite:
    def __init__(self, work: Workload, clock: Clock | None = None, library: VirtualLibrary | None = None) -> None:
        self._work = work
        groups = {name: work.groups.get(name, GroupSettings()).with_share(share) for name, share in work.shares.items()}
        self.policy = Policy(policy_rules(work.cache_bytes, {STORE: work.library.drives}, groups, work.modes))
        self.clock = clock or Clock()
        self._library = library or VirtualLibrary(work.library, self.clock)
        self._batch = VirtualBatch(work.batch, self.clock, self._job_started)
        self._files = {file.name: file for file in work.files}
        self._copies: dict[str, Read] = {}
        self._jobs: dict[int, _Job] = {}
        self._job_numbers = itertools.count()
        self._undone = [len(project.files) for project in work.projects]
        self._working = [0] * len(work.projects)  # jobs that have started and are not dismissed
        self._running = [0] * len(work.projects)
        self._live = len(work.projects)
        self._alarm = math.inf
        self._last_event, self._sample_gap = 0.0, 0.001
        self.outcome = Outcome()

    @property
    def is_at_work(self) -> bool:
        return self._live > 0

    def begin(self) -> None:
        for number, project in enumerate(self._work.projects):
            self.clock.at(project.arrival_s, self._arrive, number)

    def run(self) -> Outcome:
        self.begin()
        self.clock.run(lambda: self._live)
        if self._live:
            raise SamError(f"the work came to a standstill with {self._live} projects unfinished")
        self.outcome.mounts = self._library.mounts
        return self.outcome

    def _tell(self, *events: m.Event) -> None:
        now = self.clock.now
        if events:
            self._last_event = now
        for action in self.policy.handle(now, events):
            self._carry_out(action)
        wake_at = self.policy.wake_at
        if wake_at is not None and wake_at < self._alarm and now - self._last_event < LONGEST_STANDSTILL:
            self._alarm = wake_at
            self.clock.at(max(wake_at, now), self._wake, wake_at)
        samples = self.outcome.samples
        if not samples or now >= samples[-1][0] + self._sample_gap:
            self._sample()

    def _sample(self) -> None:
        cache, samples = self.policy.cache.own, self.outcome.samples
        samples.append((self.clock.now, len(self._jobs), self._library.busy_drives, cache.capacity - cache.room))
        self._sample_gap = max(self._sample_gap, (self.clock.now - samples[0][0]) / 1000)

    def _wake(self, alarm: float) -> None:
        if alarm == self._alarm:
            self._alarm = math.inf
            self._tell()

    def _carry_out(self, action: m.Action) -> None:
        match action:
            case m.Assign():
                self._process(action.job, list(action.indexes))
            case m.Allow():
                self._batch.keep_released(action.project, action.jobs - self._working[action.project])
            case m.Dismiss():
                self._working[self._jobs[action.job].project] -= 1
                self.clock.after(0, self._job_ended, action.job)
            case m.Evict():
                self._copies.pop(action.key).evicted_s = self.clock.now
            case m.Fetch():
                for key in action.keys:
                    self._copies[key] = Read(key, self.clock.now)
                    self.outcome.reads.append(self._copies[key])
                    self._library.request(self._files[key], self._staged)

    def _arrive(self, number: int) -> None:
        project, step = self._work.projects[number], self._work.projects[number].unit_files
        units = [
            m.UnitFacts(first, [self._facts(file) for file in self._unit(number, first) if file.volume])
            for first in range(0, len(project.files), step)
        ]
        owner = m.Owner(project.mode, project.group, project.user)
        self._tell(m.ProjectAdded(number, project.jobs, owner=owner), m.UnitsAdded(number, units))

    def _unit(self, number: int, first: int) -> list[File]:
        project = self._work.projects[number]
        return [self._files[name] for name in project.files[first : first + project.unit_files]]

    def _facts(self, file: File) -> m.FileFacts:
        if self._work.volumes_known:
            return m.FileFacts(file.name, file.bytes, STORE, file.volume, file.position)
        return m.FileFacts(file.name, file.bytes, STORE)

    def _staged(self, file: File, drive: int) -> None:
        read = self._copies[file.name]
        read.drive, read.staged_s = drive, self.clock.now
        self._tell(m.FileStaged(file.name))

    def _job_started(self, project: int, slot: int) -> None:
        number, now, startup = next(self._job_numbers), self.clock.now, self._work.batch.startup_s
        self._jobs[number] = _Job(project, slot, JobRun(self._work.projects[project].name, now, now, []))
        self.outcome.jobs.append(self._jobs[number].trace)
        self._running[project] += 1
        self._working[project] += 1
        self._tell(m.JobStarted(number, project, node=f"node{slot}" if len(self._work.batch.speeds) > 1 else None))
        self.clock.after(startup, self._tell, m.JobAsked(number, startup=startup))

    def _process(self, number: int, indexes: list[int]) -> None:
        job, time = self._jobs[number], self.clock.now
        project, speed = self._work.projects[job.project], self._batch.speed(job.slot)
        events = []
        for first in indexes:
            began = time
            for place in range(first, min(first + project.unit_files, len(project.files))):
                job.trace.runs.append((project.files[place], time))
                time += project.cpu_s[place] / speed
            events.append(m.UnitEnded(number, first, False, time - began))
        self.outcome.work_s += time - self.clock.now
        self.clock.at(time, self._processed, number, events)

    def _processed(self, number: int, events: list[m.UnitEnded]) -> None:
        self.outcome.ended_s[self._jobs[number].trace.project] = self.clock.now
        self._tell(*events, m.JobAsked(number))

    def _job_ended(self, number: int) -> None:
        job = self._jobs.pop(number)
        job.trace.end_s = self.clock.now
        self._running[job.project] -= 1
        self._undone[job.project] -= len(job.trace.runs)
        self._tell(m.JobEnded(number))
        if not self._undone[job.project] and not self._running[job.project]:
            self._batch.keep_released(job.project, 0)
            self._live -= 1
            self._tell(m.ProjectRemoved(job.project))
        self._batch.vacate(job.slot)
