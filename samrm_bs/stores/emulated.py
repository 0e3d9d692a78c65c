"""An emulated tape library that moves real bytes and takes a real library's time, divided by `speedup`.

Each folder below the root is a volume, and its files lie on it in the order of their names.
"""

import asyncio
import bisect
import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from samrm_bs.config import Positive, StoreSettings
from samrm_bs.errors import cause
from samrm_bs.quantities import Duration, Rate
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.copy import BLOCK_BYTES, Sources
from samrm_bs.stores.errors import FetchError


class EmulatedSettings(StoreSettings, kw_only=True):
    """The default times are those of a half-height LTO-9 drive."""

    drives: Positive = 2
    mount: Duration = Duration(16)
    unmount: Duration = Duration(118)
    seek_min: Duration = Duration(5)
    seek_full: Duration = Duration(120)
    rate: Rate = Rate(300_000_000)
    speedup: Annotated[float, Meta(gt=0)] = 1.0
    tells_volumes: bool = True
    stages_in_place: bool = False

    def __post_init__(self) -> None:
        if not self.rate:
            raise ValueError("rate must be above zero")

    @property
    def in_place(self) -> bool:
        return self.stages_in_place


@dataclass(eq=False)
class _Drive:
    volume: str | None = None
    head: int = 0  # the position that can be read without a seek
    work: asyncio.Task[None] | None = None


_Waiting = tuple[int, int, Request, asyncio.Future[None]]


class EmulatedStore(Store):
    """Like a real library, it reads all that is queued for a mounted tape before it loads another."""

    Settings = EmulatedSettings
    uses_meter = True
    settings: EmulatedSettings

    def __init__(self, settings: EmulatedSettings) -> None:
        super().__init__(settings)
        self.watch: Callable[[str, str], None] = lambda event, volume: None  # is told "busy", "mount" and "idle"
        self._drives = [_Drive() for _ in range(settings.drives)]  # the longest idle first
        self._queues: dict[str, list[_Waiting]] = {}
        self._positions: dict[str, dict[str, int]] = {}
        self._serial = itertools.count()
        self._counters = {"mounts": 0, "reads": 0}

    def counters(self) -> dict[str, int]:
        return dict(self._counters)

    def locate(self, source: str) -> tuple[str, int] | None:
        return self._place(source) if self.settings.tells_volumes else super().locate(source)

    def _place(self, source: str) -> tuple[str, int]:
        top, slash, _ = os.path.relpath(source, self.settings.root).partition("/")
        volume = top if slash else "."
        if source not in self._positions.get(volume, ()):
            walk = os.walk(os.path.normpath(os.path.join(self.settings.root, volume)))
            folders = walk if slash else itertools.islice(walk, 1)
            paths = sorted(os.path.join(folder, name) for folder, _, names in folders for name in names)
            self._positions[volume] = {path: position for position, path in enumerate(paths)}
        return volume, self._positions[volume].get(source, 0)

    async def recall(self, request: Request) -> None:
        if request.dest is None:
            await self.copy(request)

    async def copy(self, request: Request) -> None:
        volume, position = self._place(request.source)
        done = asyncio.get_running_loop().create_future()
        bisect.insort(self._queues.setdefault(volume, []), (position, next(self._serial), request, done))
        self._start_drives()
        await done

    def _start_drives(self) -> None:
        idle = [drive for drive in self._drives if drive.work is None]
        loaded = {drive.volume for drive in self._drives}
        unloaded = (volume for volume in self._queues if volume not in loaded)
        for drive in idle:
            volume = drive.volume if drive.volume in self._queues else next(unloaded, None)
            if volume is not None:
                drive.work = asyncio.create_task(self._read_volume(drive, volume, drive.volume))
                drive.volume = volume

    async def _read_volume(self, drive: _Drive, volume: str, previous: str | None) -> None:
        settings, queue = self.settings, self._queues[volume]
        self.watch("busy", volume)
        if volume != previous:
            self.watch("mount", volume)
            drive.head = 0
            self._counters["mounts"] += 1
            await self._spend(settings.mount + (0 if previous is None else settings.unmount))
        while queue:
            position, _, request, done = queue.pop(bisect.bisect(queue, (drive.head,)) % len(queue))
            try:
                if not done.done():
                    await self._read(drive, volume, position, request, done)
            except (OSError, FetchError) as error:
                if not done.done():
                    done.set_exception(FetchError(cause(error)) if isinstance(error, OSError) else error)
            if not done.done():
                done.set_result(None)
        del self._queues[volume]
        self.watch("idle", volume)
        drive.work = None
        self._drives.remove(drive)
        self._drives.append(drive)
        self._start_drives()

    async def _read(
        self, drive: _Drive, volume: str, position: int, request: Request, done: asyncio.Future[None]
    ) -> None:
        settings, seconds = self.settings, os.path.getsize(request.source) / self.settings.rate
        if position != drive.head:
            way = abs(position - drive.head) / max(1, len(self._positions[volume]))
            seconds += settings.seek_min + (settings.seek_full - settings.seek_min) * way
        drive.head = position + 1
        copying = asyncio.to_thread(_copy, request, done.done)
        await asyncio.gather(copying, self._spend(seconds), *([request.meter.pay_whole()] if request.meter else []))
        self._counters["reads"] += 1

    async def _spend(self, seconds: float) -> None:
        await asyncio.sleep(seconds / self.settings.speedup)


def _copy(request: Request, is_cancelled: Callable[[], bool]) -> None:
    with Sources() as sources:
        sources.copy(request.source, request.dest or os.devnull, lambda _: 0 if is_cancelled() else BLOCK_BYTES)
    if request.dest and is_cancelled():  # the caller may have cleared up before the file was made
        os.unlink(request.dest)
