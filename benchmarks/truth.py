"""One contended workload, scaled down: on the real station with real Slurm, and in the simulator."""

import random
import time

from benchmarks.common import cluster, scratch
from benchmarks.policy import simulate
from samrm_bs.demo.site import Site
from samrm_bs.stores.emulated import EmulatedSettings

FILES, TAPES, DRIVES, CACHED_FILES, SPEEDUP, SLOTS = 600, 12, 3, 90, 50, 16
DATASETS, PROJECTS = 4, 7
DISPATCH_S, STARTUP_S = 0.6, 0.15  # of the private cluster


def run():
    seed = random.randrange(10**6)
    rng = random.Random(seed)
    with cluster(), scratch() as folder:
        site = Site(folder, FILES, TAPES, DRIVES, CACHED_FILES, SPEEDUP, file_bytes=100_000)
        paths = sorted(site.build(seed, "slurm"), key=lambda path: path.name)
        datasets = [
            [str(path) for path in paths[d * FILES // DATASETS : (d + 1) * FILES // DATASETS]] for d in range(DATASETS)
        ]
        projects = []
        with site.station():
            for number in range(PROJECTS):
                files, seconds = datasets[number % DATASETS], round(rng.uniform(0.6, 1.6), 2)
                (folder / "list").write_text("\n".join(files))
                status = site.submit("--dataset", "list", "--jobs", "100", "--each", "--", "sleep", str(seconds))
                facts = {"name": status["project"], "group": "g", "arrival_s": time.time(), "jobs": 100}
                projects.append(facts | {"files": files, "cpu_s": [seconds] * len(files)})
            ended = max(site.samrm("status", project["name"], "--wait")["ended"] for project in projects)
            mounts = site.samrm("status")["stores"]["tape"]["mounts"]
            replayed = site.samrm("simulate", "--replay")
    began = projects[0]["arrival_s"]
    drive = EmulatedSettings(kind="emulated", root="")
    times = {"mount_s": drive.mount, "unmount_s": drive.unmount, "seek_min_s": drive.seek_min}
    times["seek_full_s"] = drive.seek_full - drive.seek_min
    work = {
        "library": {name: value / SPEEDUP for name, value in times.items()}
        | {"drives": DRIVES, "bytes_per_s": drive.rate * SPEEDUP, "positions": FILES // TAPES},
        "batch": {"slots": SLOTS, "dispatch_s": DISPATCH_S, "startup_s": STARTUP_S},
        "cache_bytes": CACHED_FILES * site.file_bytes,
        "shares": {"g": 1},
        "files": [
            {"name": str(path), "bytes": site.file_bytes, "volume": path.parent.name, "position": number // TAPES}
            for number, path in enumerate(paths)
        ],
        "projects": [project | {"arrival_s": project["arrival_s"] - began} for project in projects],
    }
    print(f"seed {seed}\nreal       {ended - began:6.1f} s  {mounts} mounts")
    for name, figures in (("simulated", simulate(work)[0]), ("replayed", replayed)):
        errors = f"{figures['makespan_s'] / (ended - began) - 1:+.0%}, {figures['mounts'] / mounts - 1:+.0%}"
        print(f"{name:<10} {figures['makespan_s']:6.1f} s  {figures['mounts']} mounts  ({errors})")
