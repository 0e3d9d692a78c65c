"""A store of the lab's, used as the station would, but with no station."""

import asyncio
import contextlib
import itertools

from samrm_bs import plugins
from samrm_bs.config import load_config
from samrm_bs.stores.base import Request

_copies = itertools.count()


def configure(lab, server, section="", kind=None):
    """Name the server's store `far`."""
    own = f'kind = "{kind or server.kind}"\nroot = "{server.root}"\n{server.section}'
    if "poll =" not in own and "poll" in plugins.load(plugins.STORES, kind or server.kind).Settings.__struct_fields__:
        own += '\npoll = "0.3s"'
    return lab.configure(extra=f"[stores.far]\n{own}\n{section}")


def urls_of(server, paths):
    return [f"{server.root}/{path.parent.name}/{path.name}" for path in paths]


def with_store(lab, work):
    """Return what the coroutine function makes of the store `far`."""

    async def run():
        settings = load_config(str(lab / "station.toml")).stores["far"]
        store = plugins.load(plugins.STORES, settings.kind)(settings)
        try:
            return await asyncio.wait_for(work(store), 60)
        finally:
            await store.close()

    return asyncio.run(run())


async def content(lab, store, source, priority=""):
    dest = lab / f"copy{next(_copies)}"
    await store.fetch(Request(source, str(dest), None, 0, priority))
    return dest.read_bytes()


async def eventually(condition):
    while not (result := condition()):
        await asyncio.sleep(0.02)
    return result


async def cancelled(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task
