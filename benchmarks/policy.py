"""The policy in the simulator: the yardstick's targets, the tail on uneven nodes, and growth with size."""

import json
import os
import random
import subprocess
import time

from benchmarks.common import scratch
from benchmarks.other_workloads import COMMAND
from benchmarks.yardstick import score
from benchmarks.yardstick.workloads import BATCH, LIBRARY, generate


def yardstick():
    score.main(COMMAND, os.environ.get("SEEDS", "1-10"))


def simulate(work):
    """Return the figures, the CPU seconds and the peak memory in MB of `samrm simulate`."""
    with scratch() as folder:
        (folder / "work.json").write_text(json.dumps(work))
        process = subprocess.Popen(["samrm", "simulate", folder / "work.json", "--json"], stdout=subprocess.PIPE)
        figures, usage = json.load(process.stdout), os.wait4(process.pid, 0)[2]
    return figures, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def tail():
    rng, slots, speeds = random.Random(time.time_ns()), 40, [1, 1, 4, 2]
    for per_job in (3, 5, 10, 40):
        ours, fixed = [], []
        for _ in range(10):
            seconds = [2000 * rng.uniform(0.9, 1.1) for _ in range(slots * per_job)]
            files = [{"name": f"f{n}", "bytes": 1, "volume": None} for n in range(len(seconds))]
            project = {"name": "p", "group": "g", "arrival_s": 0, "jobs": slots, "cpu_s": seconds}
            site = {"library": LIBRARY, "batch": BATCH | {"slots": slots, "speeds": speeds}, "cache_bytes": 0}
            work = site | {
                "shares": {"g": 1},
                "files": files,
                "projects": [project | {"files": [f["name"] for f in files]}],
            }
            start = BATCH["dispatch_s"] + BATCH["startup_s"]
            ideal = start + sum(seconds) / (slots * sum(speeds) / len(speeds))
            ours.append(simulate(work)[0]["makespan_s"] / ideal)
            fixed.append((start + max(sum(seconds[k::slots]) / speeds[k % 4] for k in range(slots))) / ideal)
        print(f"{per_job:>3} files a job: {sum(ours) / 10:.3f} of the ideal; a fixed equal split {sum(fixed) / 10:.3f}")


def growth():
    measured = []
    for scale in (1, 10):
        projects = 100 * scale
        work = generate(1, datasets=projects, projects=projects, files=1000, tapes=200 * scale, spread=8)
        work["library"], work["batch"] = LIBRARY | {"drives": 25 * scale}, BATCH | {"slots": 1000 * scale}
        _, seconds, memory = simulate(work)
        measured.append((seconds, memory))
        print(
            f"{len(work['files']):>9,} files, {projects:>5,} projects: {seconds:6.1f} s, {memory:6.0f} MB", flush=True
        )
    print(f"ratios: time {measured[1][0] / measured[0][0]:.1f}, memory {measured[1][1] / measured[0][1]:.1f}")
