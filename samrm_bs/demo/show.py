"""Run the same work twice on the emulated library, and show what was measured."""

import asyncio
import hashlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from samrm_bs.config import load_config
from samrm_bs.demo.site import Site
from samrm_bs.errors import SamError
from samrm_bs.stores.base import Request
from samrm_bs.stores.emulated import EmulatedSettings, EmulatedStore

SLOTS = 4
WORK = "sha256sum"


class Measured(NamedTuple):
    seconds: float
    mounts: int
    idle_slot_seconds: float


def run_demo(as_json: bool) -> None:
    with tempfile.TemporaryDirectory(prefix="samrm-demo-", ignore_cleanup_errors=True) as folder:
        site = Site(Path(folder).resolve(), files=120, tapes=6, drives=2, cached_files=24, speedup=400)
        paths = site.build(seed=time.time_ns(), adapter="local")
        expected = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in paths)
        _say(
            f"{site.files} files in random order on {site.tapes} tapes, {site.drives} drives, {SLOTS} slots, and a "
            f"cache for {site.cached_files} files.\nThe library is emulated, at {site.speedup} times the speed of "
            f"LTO-9. The work is {WORK}.\n\nThe plain way: each job takes a slot, then fetches its file ..."
        )
        plain, plain_output = asyncio.run(_on_demand(site, paths))
        _say(f"Co-allocated: sam-submit --dataset files.csv --jobs {SLOTS} --wait --each -- {WORK} {{}} ...")
        ours, our_output = _co_allocated(site)
    for output in (plain_output, our_output):
        if sorted(line.split()[0] for line in output.splitlines()) != expected:
            raise SamError("the demo's checksums are not those of its files")
    if as_json:
        print(json.dumps({"plain": plain._asdict(), "co_allocated": ours._asdict()}))
        return
    print(f"\n{'':<14}{'time':>9}{'mounts':>9}{'idle slot time':>17}")
    for name, run in (("plain", plain), ("co-allocated", ours)):
        print(f"{name:<14}{run.seconds:>7.1f} s{run.mounts:>9}{run.idle_slot_seconds:>15.1f} s")
    gain = plain.seconds / ours.seconds
    print(f"\nBoth gave the right {site.files} checksums; co-allocated was {gain:.1f} times as fast.")


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


async def _on_demand(site: Site, paths: list[Path]) -> tuple[Measured, str]:
    settings = load_config(str(site.config)).stores["tape"]
    assert isinstance(settings, EmulatedSettings)
    library, slots = EmulatedStore(settings), asyncio.Semaphore(SLOTS)

    async def job(path: Path) -> tuple[float, str]:
        async with slots:
            started, copy = time.monotonic(), site.folder / path.name
            await library.fetch(Request(str(path), str(copy), None, 0))
            idle = time.monotonic() - started
            process = await asyncio.create_subprocess_exec(WORK, copy, stdout=asyncio.subprocess.PIPE)
            output, _ = await process.communicate()
            copy.unlink()
            return idle, output.decode()

    began = time.monotonic()
    waits, outputs = zip(*await asyncio.gather(*map(job, paths)), strict=True)
    return Measured(time.monotonic() - began, library.counters()["mounts"], sum(waits)), "".join(outputs)


def _co_allocated(site: Site) -> tuple[Measured, str]:
    with site.station():
        began = time.monotonic()
        status = site.submit("--dataset", site.dataset.name, "--jobs", str(SLOTS), "--wait", "--each", "--", WORK, "{}")
        seconds = time.monotonic() - began
        mounts = site.samrm("status")["stores"]["tape"]["mounts"]
    output = "".join(log.read_text() for log in site.folder.glob("samrm-*.out"))
    return Measured(seconds, mounts, status["seconds"]["slots"] - status["seconds"]["work"]), output
