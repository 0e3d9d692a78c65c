"""One check's use of a store, as the station would use it."""

import asyncio
import contextlib
import itertools
import os
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from samrm_bs import checksums, plugins, urls
from samrm_bs.config import StoreSettings
from samrm_bs.errors import SamError, shown
from samrm_bs.stores.base import Facts, Request, Store
from samrm_bs.stores.errors import FetchError


@dataclass(frozen=True)
class StoreSite:
    settings: StoreSettings
    sources: list[str]
    patience: float
    stop: str | None = None
    start: str | None = None


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise SamError(otherwise)


class StoreTrial:
    def __init__(self, site: StoreSite, folder: str) -> None:
        self.site, self.folder, self.sources = site, folder, site.sources
        self.is_remote = urls.is_url(site.settings.root)
        self.missing = f"{os.path.dirname(site.sources[0])}/missing-{secrets.token_hex(4)}"
        self.stores: list[Store] = []
        self.store = self.new_store()
        self._numbers = itertools.count()
        self._requested: set[str] = set()

    def new_store(self) -> Store:
        self.stores.append(plugins.load(plugins.STORES, self.site.settings.kind)(self.site.settings))
        return self.stores[-1]

    async def restart(self) -> None:
        self.stores.remove(self.store)
        await self.store.close()
        self.store = self.new_store()

    async def request(self, source: str, priority: str = "") -> Request:
        volume, position = await asyncio.to_thread(self.store.locate, source) or (None, 0)
        dest = None if self.site.settings.in_place else f"{self.folder}/{next(self._numbers)}"
        self._requested.add(source)
        return Request(source, dest, volume, position, priority)

    async def fetch(
        self, sources: Iterable[str], priority: str = "", copy: Callable[[Request], Awaitable[None]] | None = None
    ) -> list[Request]:
        """Fetch them all at once, and check what arrives."""
        requests = [await self.request(source, priority) for source in sources]
        fetches = (self.store.fetch(request, copy) for request in requests)
        for request, error in zip(requests, await asyncio.gather(*fetches, return_exceptions=True), strict=True):
            if isinstance(error, FetchError):
                raise SamError(f"{shown(request.source)} could not be fetched: {error}")
            if error:
                raise error
            await self.verify(request)
        return requests

    async def verify(self, request: Request) -> None:
        name, path = shown(request.source), request.dest or request.source
        if request.dest is None:
            is_online = (await self.store.online([request.source])).get(request.source, True)
            require(is_online, f"{name} was brought online, but `online` denies it")
        if urls.is_url(path):
            return
        require(os.path.isfile(path) and not os.path.islink(path), f"the fetch of {name} left no regular file")
        if facts := await self._facts(request.source):
            require((size := os.path.getsize(path)) == facts.size, f"{name} came with {size} bytes, not {facts.size}")
            if facts.checksum:
                found = await asyncio.to_thread(checksums.of_file, path, facts.checksum.partition(":")[0])
                require(found == facts.checksum, f"{name} came with the checksum {found}, not {facts.checksum}")

    async def _facts(self, source: str) -> Facts | None:
        if self.is_remote:
            told = (await self.store.inspect([source])).get(source)
            return told if isinstance(told, Facts) else None
        return Facts(os.path.getsize(source)) if os.path.isfile(source) else None

    async def run(self, command: str) -> None:
        process = await asyncio.create_subprocess_shell(command)
        require(await process.wait() == 0, f"{command!r} has failed")

    async def close(self) -> None:
        for source in self._requested if self.site.settings.in_place else ():
            with contextlib.suppress(FetchError):
                await self.store.release(source)
        for store in self.stores:
            await store.close()
