"""Copies into the cache beside the native client's, and the calls that 100,000 recalls take."""

import asyncio
import contextlib
import os
import subprocess
import time

from benchmarks.common import scratch
from samrm_bs.config import load_config
from samrm_bs.plugins import STORES, load
from samrm_bs.stores.base import Request
from samrm_bs.stores.command import CommandSettings, CommandStore
from tests.servers.xrootd import Xrootd
from tests.system.lab import Lab

SHAPES = {"8 files of 250 MB": (8, 250_000_000), "4,000 files of 20 kB": (4000, 20_000)}
RECALLS = 100_000


def run() -> None:
    for name, (count, size) in SHAPES.items():
        with scratch() as folder, contextlib.closing(Lab(folder)) as lab:
            folder.chmod(0o755)
            for path in (paths := lab.files(count, "vault")):
                path.write_bytes(os.urandom(1000) * (size // 1000))
            server = Xrootd(lab, has_tape=False).start()
            lab.configure(extra=f'[stores.far]\nkind = "xrootd"\nroot = "{server.root}"\nprepare = false')
            sources = [f"{server.root}/V0/{path.name}" for path in paths]
            (lab / "sources").write_text("".join(f"{source}\n" for source in sources))
            ours, native = [], []
            for _ in range(3):
                with scratch() as copies:
                    began = time.monotonic()
                    subprocess.run(["xrdcp", "-s", "--parallel", "4", "-I", lab / "sources", copies], check=True)
                    native.append(time.monotonic() - began)
                with scratch() as copies:
                    settings = load_config(str(lab / "station.toml")).stores["far"]
                    requests = [Request(source, str(copies / str(n)), None, 0) for n, source in enumerate(sources)]
                    ours.append(asyncio.run(fetch_all(load(STORES, "xrootd")(settings), requests)))
            print(
                f"{name}: store {min(ours):.2f} s, xrdcp {min(native):.2f} s, {min(native) / min(ours):.0%} of its rate"
            )
    commands = {"stage": ["true", "{sources}"], "query": ["printf", "%s\\n", "{sources}"]}
    store = CommandStore(CommandSettings(kind="command", root="/tape", **commands))
    seconds = asyncio.run(fetch_all(store, [Request(f"/tape/{n}", None, None, 0) for n in range(RECALLS)]))
    print(f"{RECALLS:,} recalls by list commands: {store.counters()['bulk calls']} calls, {seconds:.1f} s")


async def fetch_all(store, requests: list[Request]) -> float:
    began = time.monotonic()
    await asyncio.gather(*map(store.fetch, requests))
    seconds = time.monotonic() - began
    await store.close()
    return seconds
