"""Copies into the cache beside the native client's, and the calls that 100,000 recalls take."""

import asyncio
import time

from benchmarks import copies
from samrm_bs.stores.base import Request
from samrm_bs.stores.command import CommandSettings, CommandStore

RECALLS = 100_000


def run() -> None:
    copies.run()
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
