"""300 files in random order on the emulated library: a job array that fetches on demand, and sam-submit."""

import asyncio
import hashlib
import random
import time
from pathlib import Path

from aiohttp import web

from benchmarks.common import cluster, run_array, scratch
from samrm_bs.config import load_config
from samrm_bs.demo.site import Site
from samrm_bs.stores.base import Request
from samrm_bs.stores.emulated import EmulatedStore
from tests.cluster.slurm import Slurm

FILES, TAPES, DRIVES, CACHED_FILES, JOBS, SPEEDUP = 300, 10, 2, 40, 8, 100
PROCESS = '#!/bin/sh\nsleep 0.1\nsha256sum < "$1" >> sums\n'


def run() -> None:
    seed = random.randrange(10**6)
    print(f"{FILES} files, {TAPES} tapes, {DRIVES} drives at {SPEEDUP} times LTO-9, {JOBS} jobs, seed {seed}")
    plain_seconds = 0.0
    with cluster() as slurm:
        for way in ("job array", "model i", "model ii"):
            with scratch() as folder:
                site = Site(folder, FILES, TAPES, DRIVES, CACHED_FILES, SPEEDUP)
                paths = site.build(seed, "slurm", "ii" if way == "model ii" else "i")
                (folder / "process").write_text(PROCESS)
                (folder / "process").chmod(0o755)
                seconds, mounts, idle = asyncio.run(on_demand(slurm, site, paths)) if way == "job array" else ours(site)
                expected = sorted(f"{hashlib.sha256(path.read_bytes()).hexdigest()}  -" for path in paths)
                assert sorted((folder / "sums").read_text().splitlines()) == expected
            plain_seconds = plain_seconds or seconds
            print(
                f"{way:<10} {seconds:6.1f} s  {plain_seconds / seconds:4.1f} times  "
                f"{mounts / TAPES:5.2f} mounts a tape  {idle:6.1f} s idle in slots",
                flush=True,
            )


def ours(site: Site) -> tuple[float, int, float]:
    with site.station():
        began = time.monotonic()
        status = site.submit("--dataset", "files.csv", "--jobs", str(JOBS), "--wait", "--each", "--", "./process", "{}")
        seconds = time.monotonic() - began
        mounts = site.samrm("status")["stores"]["tape"]["mounts"]
    return seconds, mounts, status["seconds"]["slots"] - status["seconds"]["work"]


async def on_demand(slurm: Slurm, site: Site, paths: list[Path]) -> tuple[float, int, float]:
    """All tasks share one library, which reads what is queued for a mounted tape before it loads another."""
    library, waits = EmulatedStore(load_config(str(site.config)).stores["tape"]), []

    async def fetch(request: web.Request) -> web.Response:
        began, index = time.monotonic(), int(request.match_info["index"])
        await library.fetch(Request(str(paths[index]), str(site.folder / f"copy{index}"), None, 0))
        waits.append(time.monotonic() - began)
        return web.Response()

    app = web.Application()
    app.router.add_get("/{index}", fetch)
    runner = web.AppRunner(app)
    await runner.setup()
    await web.UnixSite(runner, site.folder / "library").start()
    task = "i=$SLURM_ARRAY_TASK_ID; curl -sf --unix-socket library localhost/$i && ./process copy$i && rm copy$i"
    seconds = await asyncio.to_thread(run_array, slurm, site.folder, f"0-{FILES - 1}%{JOBS}", task)
    await runner.cleanup()
    return seconds, library.counters()["mounts"], sum(waits)
