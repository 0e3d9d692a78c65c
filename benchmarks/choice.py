"""Three stations with skewed caches and load: the dynamic choice, beside round robin by --station.

Some sites and seeds only: python -m benchmarks.choice SITE SEED...
"""

import contextlib
import hashlib
import json
import random
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.common import scratch
from tests.cluster.slurm import Slurm
from tests.system.lab import Lab
from tests.system.stations import Site

STATIONS = ("north", "south", "west")
SITES = {"slow-tape": (8, 8.0), "quick-tape": (25, 5.0)}  # times LTO-9, and the mean seconds between projects
DATASETS, FILES, TAPES, FILE_BYTES, CACHED_DATASETS = 9, 12, 4, 1_000_000, 3
PROJECTS, SLOTS, FILE_SECONDS = 18, 4, 1.0
PROCESS = f'sleep {FILE_SECONDS}; echo "$SAM_PROJECT $2 $(sha256sum < "$1")" >> "$HOME/sums"'


@dataclass
class Workload:
    """Datasets are popular by Zipf's law. Six lie in one cache each, and three only on tape."""

    seed: int
    speedup: int
    mean_gap: float

    def __post_init__(self) -> None:
        rng = random.Random(self.seed)
        placed = rng.sample(range(DATASETS), 6)
        self.cached = {name: placed[place::3] for place, name in enumerate(STATIONS)}
        self.busy = rng.choice(STATIONS)
        self.datasets = rng.choices(range(DATASETS), [1 / (rank + 1) for rank in range(DATASETS)], k=PROJECTS)
        self.gaps = [rng.expovariate(1 / self.mean_gap) for _ in range(PROJECTS)]


def run() -> None:
    for site in SITES:
        compare(site, random.sample(range(10**6), 3))


def compare(site: str, seeds: list[int]) -> None:
    print(f"{site}: mean turnaround in seconds of {PROJECTS} projects on {len(STATIONS)} stations of {SLOTS} slots")
    print(f"{'seed':>7} {'round robin':>12} {'dynamic':>8} {'times':>6} {'mounts':>9} {'forecasts off by':>17}")
    means = []
    for seed in seeds:
        work = Workload(seed, *SITES[site])
        (plain, plain_mounts, _), (chosen, mounts, error) = trial(work, False), trial(work, True)
        means.append((plain, chosen))
        figures = f"{plain:12.1f} {chosen:8.1f} {plain / chosen:6.2f} {plain_mounts:4} {mounts:4} {error:17.0%}"
        print(f"{seed:7} {figures}", flush=True)
    plain, chosen = map(statistics.mean, zip(*means, strict=True))
    print(f"{'all':>7} {plain:12.1f} {chosen:8.1f} {plain / chosen:6.2f}")


def trial(work: Workload, is_dynamic: bool) -> tuple[float, int, float]:
    """Return the mean turnaround from the call of sam-submit, the mounts, and the median error of the forecasts."""
    with contextlib.ExitStack() as running:
        clusters = [running.enter_context(Slurm(env={"SLURM_TEST_CPUS": str(SLOTS // 2)})) for _ in STATIONS]
        lab = running.enter_context(contextlib.closing(Lab(running.enter_context(scratch()))))
        site = running.enter_context(contextlib.closing(Site(lab)))
        sums = build(site, clusters, work)
        warm_up(lab, work)
        mounts_before, calls, due = mounts(lab), [], time.time()
        for number, (dataset, gap) in enumerate(zip(work.datasets, work.gaps, strict=True)):
            due += gap
            time.sleep(max(0.0, due - time.time()))
            station = None if is_dynamic else STATIONS[number % len(STATIONS)]
            calls.append((time.time(), submit(lab, dataset, station, f"measured{number}")))
        accepted = [json.loads(call.communicate()[0]) for _, call in calls]
        ends = [first | lab.wait(first["project"]) for first in accepted]
        for number, dataset in enumerate(work.datasets):
            found = [line.split()[2] for line in lab.lines("sums") if line.split()[1] == f"measured{number}"]
            assert sorted(found) == sums[dataset]
        turnarounds = [end["ended"] - began for (began, _), end in zip(calls, ends, strict=True)]
        errors = [abs(end["forecast"]["end_s"] / (end["ended"] - end["submitted"]) - 1) for end in ends]
        return statistics.mean(turnarounds), mounts(lab) - mounts_before, statistics.median(errors)


def build(site: Site, clusters: list[Slurm], work: Workload) -> list[list[str]]:
    lab, rng, sums = site.lab, random.Random(work.seed), []
    for dataset in range(DATASETS):
        paths = [lab / "tape" / f"V{dataset}{n % TAPES}" / f"f{n:02}" for n in range(FILES)]
        sums.append(sorted(write(path, rng.randbytes(FILE_BYTES)) for path in paths))
        (lab / f"set{dataset}.txt").write_text("".join(f"{path}\n" for path in paths))
    for n in range(2000):
        write(lab / "disk" / f"f{n:04}", b"")
    lab.script("process", PROCESS)
    for name, slurm in zip(STATIONS, clusters, strict=True):
        batch, cache = f'{slurm.section}\nenv.SLURM_CONF = "{slurm.conf}"', CACHED_DATASETS * FILES * FILE_BYTES
        site.add(name, cache=cache, batch=batch, extra="[groups.production]", speedup=work.speedup)
    site.start()
    return sums


def write(path: Path, content: bytes) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return hashlib.sha256(content).hexdigest()


def warm_up(lab: Lab, work: Workload) -> None:
    """Earlier projects leave the caches skewed. Then another group's wants all slots of one station to the end."""
    calls = [submit(lab, dataset, name, "warm", "--wait") for name, some in work.cached.items() for dataset in some]
    assert not any(call.communicate() and call.returncode for call in calls)
    lab.submit(
        "--station", work.busy, "--group", "production", "--each", "--", "sleep", 5 * FILE_SECONDS, dataset="disk"
    )


def submit(lab: Lab, dataset: int, station: str | None, label: str, *options: str) -> subprocess.Popen[str]:
    words = [
        "--json",
        "--dataset",
        f"set{dataset}.txt",
        "--jobs",
        SLOTS,
        *options,
        *["--station", station] * bool(station),
    ]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    return lab.spawn("sam-submit", *words, "--each", "--", "./process", "{}", label, **pipes)


def mounts(lab: Lab) -> int:
    return sum(station["stores"]["tape"]["mounts"] for station in lab.samrm("status")["stations"].values())


if __name__ == "__main__":
    compare(sys.argv[1], list(map(int, sys.argv[2:])))
