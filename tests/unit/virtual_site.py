"""A library, a batch system and users in virtual time, which check every action of the policy."""

import heapq
import itertools
import random
from collections import Counter, defaultdict, deque

from samrm_bs.policy import messages as m
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.rules import Rules


class VirtualSite:
    def __init__(
        self,
        capacity,
        drives,
        seed=0,
        mount=60.0,
        read=2.0,
        dispatch=5.0,
        fault_rate=0.0,
        groups=None,
        modes=None,
        staging=None,
    ):
        """With `staging`, the same library also serves the store "far", which has a disk of that size."""
        own = {"far": staging} if staging else {}
        stores = {"peer": 1} | dict.fromkeys(["tape", *own], drives)
        self.policy = Policy(Rules(capacity, stores, groups or {}, modes or {}, own), ["peer"])
        self.at_peer, self.from_peer = set(), Counter()
        self.capacities, drives = {"tape": capacity, **own}, drives * (1 + len(own))
        self.mount, self.read, self.dispatch = mount, read, dispatch
        self.random, self.fault_rate = random.Random(seed), fault_rate
        self.now, self.timeline, self.serial = 0.0, [], itertools.count()
        self.facts, self.space, self.on_disk, self.bad_files = {}, {}, set(), set()
        self.idle_drives, self.busy, self.requests = deque([None] * drives), set(), defaultdict(deque)
        self.drives, self.mounts, self.reads = drives, 0, Counter()
        self.units, self.shared, self.seconds, self.limit, self.start_at = {}, {}, {}, {}, {}
        self.allowed, self.admitted, self.jobs, self.holding = Counter(), Counter(), {}, {}
        self.done, self.abandoned, self.finished_at = Counter(), set(), {}
        self.pinned = {}
        self.asked_at, self.idle_seconds, self.wake = {}, 0.0, None

    def add(self, project, units, jobs=4, seconds=10.0, shared=(), at=0.0, jobs_start_at=0.0, owner=()):
        self.units[project] = dict(enumerate(units))
        self.shared[project], self.seconds[project], self.limit[project] = shared, seconds, jobs
        self.start_at[project] = jobs_start_at
        self.facts.update({file.key: file for unit in [*units, shared] for file in unit})
        facts = [m.UnitFacts(index, unit) for index, unit in enumerate(units)]
        self.after(
            at, self.tell, m.ProjectAdded(project, jobs, shared, owner=m.Owner(*owner)), m.UnitsAdded(project, facts)
        )

    def pin(self, project, files, at, seconds):
        def check_and_end():
            assert {self.pinned[project][index] for index in self.policy.projects[project].ready} <= self.on_disk
            self.tell(m.ProjectRemoved(project))

        self.pinned[project], self.units[project] = [file.key for file in files], {-1: [], **dict(enumerate(files))}
        self.facts.update({file.key: file for file in files})
        added = m.ProjectAdded(project, 1, proven=True, batch="none", is_patient=True, only_pins=True)
        self.after(at, self.tell, added, m.UnitsAdded(project, [m.UnitFacts(i, [f]) for i, f in enumerate(files)]))
        self.after(at + seconds, check_and_end)

    def pause(self, project, at, seconds):
        def change(paused):
            if project in self.policy.projects:
                self.tell(m.ProjectChanged(project, self.limit[project], paused))

        self.after(at, change, True)
        self.after(at + seconds, change, False)

    def peer_holds(self, keys, at=0.0):
        """From then on the peer holds just these. As in a station, a request that has been made is left to run."""

        def change():
            changed, self.at_peer = sorted(self.at_peer ^ set(keys)), set(keys)
            self.tell(m.FilesMoved([self.home(key) for key in changed if key in self.on_disk or key not in self.space]))

        self.after(at, change)

    def home(self, key):
        return m.FileFacts(key, self.facts[key].size, "peer") if key in self.at_peer else self.facts[key]

    def copy_from_peer(self, key):
        if key not in self.at_peer or self.random.random() < self.fault_rate:
            self.at_peer.discard(key)
            del self.space[key]
            self.tell(m.FilesMoved([self.facts[key]]))
        else:
            self.from_peer[key] += 1
            self.on_disk.add(key)
            self.tell(m.FileStaged(key))

    def run(self, until=1e6):
        while self.timeline and self.timeline[0][0] < until:
            self.now, _, action, arguments = heapq.heappop(self.timeline)
            action(*arguments)
        return self

    def after(self, delay, action, *arguments):
        heapq.heappush(self.timeline, (self.now + delay, next(self.serial), action, arguments))

    def tell(self, *events):
        for action in self.policy.handle(self.now, events):
            getattr(self, type(action).__name__.lower())(action)
        self.wake = self.policy.wake_at
        if self.wake is not None:
            self.after(self.wake - self.now + 1e-6, lambda time: time == self.wake and self.tell(), self.wake)
        for project in list(self.policy.projects):
            running = sum(owner == project for owner in self.jobs.values())
            for _ in range(self.allowed[project] - running - self.admitted[project]):
                self.admitted[project] += 1
                self.after(max(self.dispatch, self.start_at[project] - self.now), self.start, project)
            if project in self.policy.projects and not running and not self.units[project]:
                self.finished_at[project] = self.now
                self.tell(m.ProjectRemoved(project))

    def fetch(self, action):
        for key in action.keys:
            assert key not in self.space, "requested twice"
            self.space[key] = self.facts[key].size
            if action.store == "peer":
                self.after(self.random.uniform(0, self.read), self.copy_from_peer, key)
            else:
                assert action.store == self.facts[key].store
                self.requests[self.facts[key].volume].append(key)
        for store, capacity in self.capacities.items():
            used = sum(size for key, size in self.space.items() if self.facts[key].store == store)
            assert used <= capacity, "the disk is overfilled"
        assert len(self.busy | set(self.requests)) <= self.drives, "more volumes than drives"
        self.use_drives()

    def use_drives(self):
        for volume in sorted(set(self.requests) - self.busy, key=lambda v: (v not in self.idle_drives, str(v))):
            mounted = volume is not None and volume in self.idle_drives
            self.idle_drives.remove(volume if mounted else self.idle_drives[0])
            self.mounts += not mounted
            self.busy.add(volume)
            self.after(self.read + (0 if mounted else self.mount), self.deliver, volume)

    def deliver(self, volume):
        key = self.requests[volume].popleft()
        if self.requests[volume]:
            self.after(self.read, self.deliver, volume)
        else:
            del self.requests[volume]
            self.busy.remove(volume)
            self.idle_drives.append(volume)
        self.reads[key] += 1
        if key in self.bad_files:
            del self.space[key]
            self.tell(m.FileFailed(key))
        else:
            self.on_disk.add(key)
            self.tell(m.FileStaged(key))

    def in_use(self):
        held = (self.units[self.jobs[job]][i] for job, indexes in self.holding.items() for i in indexes)
        shared = (self.shared[self.jobs[job]] for job, indexes in self.holding.items() if indexes)
        return {file.key for unit in itertools.chain(held, shared) for file in unit}

    def evict(self, action):
        assert action.key not in self.in_use(), "evicted while in use"
        self.on_disk.remove(action.key)
        del self.space[action.key]

    def forget(self, action):
        assert action.key not in self.on_disk

    def abandon(self, action):
        del self.units[action.project][action.index]
        if action.project not in self.pinned:
            self.abandoned.add((action.project, action.index))

    def allow(self, action):
        self.allowed[action.project] = action.jobs

    def start(self, project):
        self.admitted[project] -= 1
        running = sum(owner == project for owner in self.jobs.values())
        if project in self.policy.projects and running < self.allowed[project]:
            assert running < self.limit[project], "more jobs than the limit"
            job = next(self.serial)
            self.jobs[job], self.holding[job], self.asked_at[job] = project, [], self.now
            self.tell(m.JobStarted(job, project), m.JobAsked(job, startup=0.5))

    def assign(self, action):
        self.idle_seconds += self.now - self.asked_at.pop(action.job)
        self.holding[action.job] = list(action.indexes)
        assert self.in_use() <= self.on_disk, "handed out a file that is not on disk"
        self.after(self.seconds[self.jobs[action.job]] * len(action.indexes), self.work, action.job)

    def work(self, job):
        project, indexes, self.holding[job] = self.jobs[job], self.holding[job], []
        if self.random.random() < self.fault_rate:
            return self.end(job)
        events = []
        for index in indexes:
            if self.random.random() < self.fault_rate:
                events.append(m.UnitEnded(job, index, again=True))
            else:
                del self.units[project][index]
                self.done[project, index] += 1
                events.append(m.UnitEnded(job, index, again=False, seconds=self.seconds[project]))
        losable = sorted(self.on_disk - self.in_use())
        if losable and self.random.random() < self.fault_rate:
            key = self.random.choice(losable)
            self.on_disk.remove(key)
            del self.space[key]
            events.append(m.FileLost(key))
        self.asked_at[job] = self.now
        return self.tell(*events, m.JobAsked(job))

    def dismiss(self, action):
        self.idle_seconds += self.now - self.asked_at.pop(action.job)
        self.after(0, self.end, action.job)

    def end(self, job):
        del self.jobs[job], self.holding[job]
        self.tell(m.JobEnded(job))
