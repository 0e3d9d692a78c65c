"""Workloads unlike the yardstick's, against the same baselines."""

import random
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean

from benchmarks.yardstick import score
from benchmarks.yardstick.audit import audit
from benchmarks.yardstick.baselines import STRATEGIES
from benchmarks.yardstick.workloads import generate

COMMAND = "samrm simulate {workload} --trace {trace}"
SEEDS = range(101, 104)


def workload(seed, size=1.0, cache=0.15, library=None, batch=None, bursts=0, **shape):
    work = generate(seed, **{"datasets": 12, "files": 400, "projects": 24, "tapes": 40, **shape})
    for file in work["files"]:
        file["bytes"] = int(file["bytes"] * size)
    work["cache_bytes"] = int(cache * sum(file["bytes"] for file in work["files"]))
    work["library"], work["batch"] = work["library"] | (library or {}), work["batch"] | {"slots": 100} | (batch or {})
    for number, project in enumerate(work["projects"] if bursts else []):
        project["arrival_s"] = 15_000.0 * (number % bursts)
    return work


SHAPES = {
    "tiny files": {"size": 0.001, "files": 2000, "cpu_s": 2},
    "huge files": {"size": 100, "files": 40, "cpu_s": 8000, "spread": 6},
    "one drive": {"library": {"drives": 1}, "spread": 5},
    "100 groups": {"datasets": 40, "files": 100, "projects": 100, "shares": {f"g{n}": 1 + n % 3 for n in range(100)}},
    "slow store": {"library": {"bytes_per_s": 20e6, "mount_s": 600}},
    "failing store": {"library": {"failure_rate": 0.2, "outages": [[2000, 5000], [9000, 9600]]}},
    "bursts": {"bursts": 4, "projects": 40},
}


def with_faults(baseline):
    """Give a baseline's library the faults that the simulator's has."""

    class Faulty(baseline):
        faults = random.Random(0)

        def staged(self, drive, name):
            if self.faults.random() < self.library.get("failure_rate", 0):
                again = self.library["seek_min_s"] + self.files[name]["bytes"] / self.library["bytes_per_s"]
                return self.after(again, self.staged, drive, name)
            return super().staged(drive, name)

        def read_next(self, *arguments):
            for start, end in self.library.get("outages", []):
                if start <= self.now < end:
                    return self.after(end - self.now, self.read_next, *arguments)
            return super().read_next(*arguments)

    return Faulty


def gains(name, seed):
    work = workload(seed, **SHAPES[name])
    ours = score.run(COMMAND, work)
    theirs = [audit(work, with_faults(baseline)(work).run()) for baseline in STRATEGIES.values()]
    return [min(other[key] for other in theirs) / ours[key] for key in ("makespan_s", "mean_turnaround_s", "mounts")]


def run():
    print(f"{'gain over the best':<20}{'makespan':>10}{'turnaround':>12}{'mounts':>8}")
    with ProcessPoolExecutor() as pool:
        for name in SHAPES:
            makespan, turnaround, mounts = map(geometric_mean, zip(*pool.map(gains, [name] * 3, SEEDS), strict=True))
            print(f"{name:<20}{makespan:>10.2f}{turnaround:>12.2f}{mounts:>8.2f}", flush=True)
