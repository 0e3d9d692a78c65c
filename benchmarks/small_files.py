"""`true` over 10,000 small files on disk: one array task for each file, and sam-submit --each."""

import time
from pathlib import Path

from benchmarks.common import cluster, run_array, scratch
from samrm_bs.demo.site import Site

FILES, SLOTS = 10_000, 16


def write_files(folder: Path, count: int) -> None:
    for number in range(count):
        path = folder / "disk" / f"{number // 1000}" / f"{number}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")


def each_true(folder: Path, files: int, adapter: str, jobs: int) -> float:
    site = Site(folder, 0, 1, 1, 1, 1)
    site.build(0, adapter)
    with site.station():
        began = time.monotonic()
        status = site.submit("--dataset", "disk", "--jobs", str(jobs), "--wait", "--each", "--", "true")
        assert status["files"]["done"] == files
        return time.monotonic() - began


def run() -> None:
    with cluster(f"MaxArraySize={FILES + 1}\nMaxJobCount={2 * FILES}\n") as slurm, scratch() as folder:
        write_files(folder, FILES)
        ours = each_true(folder, FILES, "slurm", SLOTS)
        print(f"sam-submit {ours:6.1f} s  {FILES / ours:6.0f} files/s", flush=True)
        plain = run_array(slurm, folder, f"1-{FILES}", "true")
        assert len(list(folder.glob("slurm-*_*.out"))) == FILES
        print(
            f"job array  {plain:6.1f} s  {FILES / plain:6.0f} files/s  sam-submit is {plain / ours:.0f} times as fast"
        )
