"""What sites do today, as traces: baselines.py STRATEGY WORKLOAD > trace.jsonl"""

import bisect
import heapq
import itertools
import json
import sys
from collections import OrderedDict, defaultdict, deque

from benchmarks.yardstick.audit import seek_s

FILES_PER_JOB = 10


class Site:
    """Clock, tape library, LRU cache and batch slots. Subclasses decide what happens when."""

    def __init__(self, work):
        self.work, self.library, self.batch = work, work["library"], work["batch"]
        self.files = {f["name"]: f for f in work["files"]}
        self.cpu = {p["name"]: dict(zip(p["files"], p["cpu_s"], strict=False)) for p in work["projects"]}
        self.now, self.events, self.order, self.trace = 0.0, [], itertools.count(), []
        self.queued, self.busy = OrderedDict(), set()  # volume -> sorted (position, file)
        self.idle = dict.fromkeys(range(self.library["drives"]), (None, -1))
        self.copy, self.unpinned, self.pins = {}, OrderedDict(), defaultdict(int)
        self.waiting, self.used, self.pinned = defaultdict(list), 0, 0
        self.free_slots = self.batch["slots"]

    def run(self):
        for p in self.work["projects"]:
            self.after(p["arrival_s"], self.arrive, p)
        while self.events:
            self.now, _, action, args = heapq.heappop(self.events)
            action(*args)
        return self.trace

    def after(self, delay, action, *args):
        heapq.heappush(self.events, (self.now + delay, next(self.order), action, args))

    def fits(self, names):
        need = sum(self.files[n]["bytes"] for n in names if not self.pins[n])
        return self.pinned + need <= self.work["cache_bytes"]

    def pin(self, name, then):
        f = self.files[name]
        self.pinned += 0 if self.pins[name] else f["bytes"]
        self.pins[name] += 1
        self.unpinned.pop(name, None)
        if name not in self.copy:
            while self.used + f["bytes"] > self.work["cache_bytes"]:
                victim = self.unpinned.popitem(last=False)[0]
                self.copy.pop(victim)["evicted_s"] = self.now
                self.used -= self.files[victim]["bytes"]
            self.used += f["bytes"]
            self.copy[name] = {"kind": "read", "file": name, "requested_s": self.now, "evicted_s": None}
            self.trace.append(self.copy[name])
            bisect.insort(self.queued.setdefault(f["volume"], []), (f["position"], name))
            if self.idle:
                self.after(0, self.assign_drives)
        if "staged_s" in self.copy[name]:
            self.after(0, then)
        else:
            self.waiting[name].append(then)

    def unpin(self, name):
        self.pins[name] -= 1
        if not self.pins[name]:
            self.pinned -= self.files[name]["bytes"]
            self.unpinned[name] = True

    def assign_drives(self):
        for drive, (volume, head) in list(self.idle.items()):
            if volume in self.queued:
                del self.idle[drive]
                self.busy.add(volume)
                self.read_next(drive, volume, head)
        for volume in [v for v in self.queued if v not in self.busy][: len(self.idle)]:
            drive = next(iter(self.idle))
            unmount = self.library["unmount_s"] if self.idle.pop(drive)[0] else 0
            self.busy.add(volume)
            self.after(unmount + self.library["mount_s"], self.read_next, drive, volume, -1)

    def read_next(self, drive, volume, head):
        queue = self.queued.get(volume)
        if not queue:
            self.busy.remove(volume)
            self.idle[drive] = (volume, head)
            return self.assign_drives()
        position, name = queue.pop(bisect.bisect(queue, (head + 1,)) % len(queue))
        if not queue:
            del self.queued[volume]
        transfer = self.files[name]["bytes"] / self.library["bytes_per_s"]
        self.after(seek_s(self.library, head, position) + transfer, self.staged, drive, name)
        return None

    def staged(self, drive, name):
        self.copy[name].update(drive=drive, staged_s=self.now)
        for then in self.waiting.pop(name):
            then()
        self.read_next(drive, self.files[name]["volume"], self.files[name]["position"])

    def start_job(self, project, body, *args):
        """Take a slot; the caller has already waited out `dispatch_s`."""
        self.free_slots -= 1
        job = {"kind": "job", "project": project, "start_s": self.now, "runs": []}
        self.trace.append(job)
        self.after(self.batch["startup_s"], body, job, *args)

    def process(self, job, name, then, *args):
        job["runs"].append([name, self.now])
        self.after(self.cpu[job["project"]][name], self.processed, name, then, job, *args)

    def processed(self, name, then, *args):
        self.unpin(name)
        then(*args)
        self.pump()

    def end_job(self, job):
        job["end_s"] = self.now
        self.free_slots += 1
        self.pump()


def split(project):
    names = project["files"]
    return [(project["name"], deque(names[i : i + FILES_PER_JOB])) for i in range(0, len(names), FILES_PER_JOB)]


class OnDemand(Site):
    """A plain batch system: a job takes a slot, then recalls each file as it opens it."""

    def __init__(self, work):
        super().__init__(work)
        self.runnable, self.blocked = deque(), deque()

    def arrive(self, project):
        self.after(self.batch["dispatch_s"], self.enqueue, split(project))

    def enqueue(self, jobs):
        self.runnable.extend(jobs)
        self.pump()

    def pump(self):
        while self.blocked and self.fits([self.blocked[0][1][0]]):
            job, names = self.blocked.popleft()
            name = names.popleft()
            self.pin(name, lambda j=job, n=name, rest=names: self.process(j, n, self.step, rest))
        while self.runnable and self.free_slots:
            project, names = self.runnable.popleft()
            self.start_job(project, self.step, names)

    def step(self, job, names):
        if not names:
            return self.end_job(job)
        self.blocked.append((job, names))
        self.pump()
        return None


class StageThenRun(OnDemand):
    """Each job's whole input is staged, first come first served, before it may start."""

    def __init__(self, work):
        super().__init__(work)
        self.unstaged = deque()

    def arrive(self, project):
        self.unstaged.extend(split(project))
        self.pump()

    def pump(self):
        while self.unstaged and self.fits(self.unstaged[0][1]):
            job = self.unstaged.popleft()
            missing = set(job[1])
            for name in job[1]:
                self.pin(name, lambda j=job, n=name, m=missing: self.one_staged(j, n, m))
        super().pump()

    def one_staged(self, job, name, missing):
        missing.remove(name)
        if not missing:
            self.after(self.batch["dispatch_s"], self.enqueue, [job])

    def step(self, job, names):
        if not names:
            return self.end_job(job)
        self.process(job, names.popleft(), self.step, names)
        return None


class Window(Site):
    """A sliding window as wide as the cache; jobs start as files land and take any ready file."""

    def __init__(self, work):
        super().__init__(work)
        self.unstaged, self.ready = deque(), {}
        self.starting = defaultdict(int)

    def arrive(self, project):
        self.ready[project["name"]] = deque()
        self.unstaged.extend((project["name"], name) for name in project["files"])
        self.pump()

    def request(self, project, name):
        self.pin(name, lambda: self.landed(project, name))

    def landed(self, project, name):
        self.ready[project].append((name, self.now + self.batch["dispatch_s"]))
        self.after(self.batch["dispatch_s"], self.pump)

    def stage(self):
        while self.unstaged and self.fits([self.unstaged[0][1]]):
            self.request(*self.unstaged.popleft())

    def by_turn(self):
        return self.ready

    def pump(self):
        self.stage()
        for project in self.by_turn() if self.free_slots else ():
            ready = self.ready[project]
            while (
                self.free_slots and len(ready) > self.starting[project] and ready[self.starting[project]][1] <= self.now
            ):
                self.starting[project] += 1
                self.start_job(project, self.begin)

    def begin(self, job):
        self.starting[job["project"]] -= 1
        self.step(job)

    def step(self, job):
        ready = self.ready[job["project"]]
        if not ready or len(job["runs"]) == FILES_PER_JOB:
            return self.end_job(job)
        self.process(job, ready.popleft()[0], self.step)
        return None


STRATEGIES = {"on-demand": OnDemand, "stage-then-run": StageThenRun, "window": Window}

if __name__ == "__main__":
    if len(sys.argv) != 3 or sys.argv[1] not in STRATEGIES:
        sys.exit(f"{__doc__}\nstrategies: {', '.join(STRATEGIES)}")
    with open(sys.argv[2]) as workload:
        for row in STRATEGIES[sys.argv[1]](json.load(workload)).run():
            print(json.dumps(row))
