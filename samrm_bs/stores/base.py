"""What the station asks of a store."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from samrm_bs.config import StoreSettings
from samrm_bs.stores.errors import FetchError, NotOnline
from samrm_bs.stores.hints import Hints
from samrm_bs.stores.meter import Meter
from samrm_bs.stores.outage import Outage
from samrm_bs.stores.recalls import Recalls


@dataclass(frozen=True, slots=True)
class Request:
    source: str
    dest: str | None  # None when the store brings files online in place
    volume: str | None
    position: int
    priority: str = ""  # as `Store.priority` gave it
    meter: Meter | None = None  # if a broker limits the rate


@dataclass(frozen=True, slots=True)
class Facts:
    size: int
    stamp: str = ""  # changes when the file is rewritten
    checksum: str | None = None
    volume: str | None = None
    position: int = 0


class Store:
    """Its calls raise FetchError for one file's trouble, and StoreDown for the whole store's."""

    Settings: ClassVar[type[StoreSettings]]
    uses_meter: ClassVar[bool] = False  # if not, each file is paid for whole, before `copy` is called
    inspects_volumes: ClassVar[bool] = False  # if so, `inspect` is worth asking even when size and checksum are known

    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings
        self.outage = Outage()
        self.recalls: Recalls | None = None  # set by a store that stages many files a call
        self._hints = Hints(settings.hints) if settings.hints else None

    def locate(self, source: str) -> tuple[str, int] | None:
        """Return the file's volume and position, if they are known. Runs in a thread."""
        return self._hints.place(source) if self._hints else None

    def true_size(self, source: str, shown_size: int) -> int:
        """Return the size of a file for which a mounted root shows this one. Runs in a thread."""
        return shown_size

    async def inspect(self, sources: Sequence[str]) -> dict[str, Facts | FetchError]:
        """Ask a store whose root is a URL about these files."""
        return {}

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        """Tell which files can be read with no recall, and leave out those of which that is unknown."""
        return {}

    def priority(self, mode: str, level: int) -> str:
        """Return the store's own priority for an access mode. `level` is 0 for modes with none, and counts up."""
        return str(self.settings.priorities.get(mode, self.default_priority(level)))

    def default_priority(self, level: int) -> int | str:
        return ""

    async def recall(self, request: Request) -> None:
        """Return once the file is on the store's own disk. Called for many files at once, in reading order."""
        if self.recalls:
            await self.recalls.bring(request.source, request.priority)

    async def copy(self, request: Request) -> None:
        """Write a recalled file to `request.dest`. Called like `recall`, but perhaps on another host."""
        raise FetchError("it brings files online in place, and copies none")

    async def fetch(self, request: Request, copy: Callable[[Request], Awaitable[None]] | None = None) -> None:
        """What the station calls. A file that has no `dest` stays pinned until `release`."""
        if request.dest is None:
            await self.recall(request)
            return
        try:
            await self._recall_and_copy(request, copy or self.copy)
        finally:
            await self.release(request.source)

    async def _recall_and_copy(self, request: Request, copy: Callable[[Request], Awaitable[None]]) -> None:
        first_miss = None
        while True:
            await self.recall(request)
            try:
                return await copy(request)
            except NotOnline:
                first_miss = first_miss or time.monotonic()
                missed_for = time.monotonic() - first_miss
                if self.recalls is None or missed_for > self.recalls.deadline:
                    raise
            await asyncio.sleep(missed_for / 2)

    def keep(self, source: str) -> None:
        """Go on pinning a file that was brought online in place before the station's restart."""
        if self.recalls:
            self.recalls.ask_for(source)

    async def release(self, source: str) -> None:
        """Let go of a recalled file, or of a recall that is no longer wanted."""
        if self.recalls:
            self.recalls.let_go(source)

    async def close(self) -> None:
        """The station stops."""
        if self.recalls:
            await self.recalls.close()

    def counters(self) -> dict[str, int]:
        """Return what the store itself has counted, for `samrm status`."""
        return {"bulk calls": self.recalls.calls} if self.recalls else {}
