"""Keep the cache within what its disk really has, and pause the projects for which that is too little."""

import asyncio
import contextlib
import os
import shutil
from collections.abc import Callable
from itertools import chain

from samrm_bs.config import Config
from samrm_bs.errors import SamError, cause
from samrm_bs.policy import messages as m
from samrm_bs.policy.engine import Policy
from samrm_bs.quantities import Size, format_size
from samrm_bs.station import lifecycle
from samrm_bs.station.books import Books, Project
from samrm_bs.station.staging import Stager

MEASURED_EVERY, WORTH_TELLING = 1.0, 0.02


def give_size(config: Config) -> None:
    """A personal cache with no size is bounded by its disk."""
    cache = config.cache
    if cache.path and not cache.size:
        try:
            os.makedirs(cache.path, exist_ok=True)
            cache.size = Size(shutil.disk_usage(cache.path).total * config.cache_part)
        except OSError as error:
            raise SamError(f"cannot use the cache folder {cause(error)}") from None


def leave_former_folder(books: Books) -> None:
    """When the cache's path has changed, nothing else would ever delete the old copies."""
    former, root = books.station.cache_folder, books.copies.root
    if (
        former
        and former != root
        and not (os.path.exists(former) and os.path.exists(root) and os.path.samefile(former, root))
    ):
        shutil.rmtree(former, ignore_errors=True)
    books.station.cache_folder = root
    books.save_station()


class Room:
    def __init__(self, books: Books, policy: Policy, stager: Stager, settle: Callable[[], None]) -> None:
        self._books = books
        self._policy = policy
        self._stager = stager
        self._settle = settle
        self._disk = policy.cache.own

    async def keep_watching(self) -> None:
        while self._disk.stores:
            if self._books.projects:
                with contextlib.suppress(OSError):  # a purge may have taken the folder, until the next fetch
                    self._resize((await asyncio.to_thread(shutil.disk_usage, self._books.copies.root)).free)
                self._evict_for_waiting_fetches()
                self._settle()
                for project in list(self._books.projects.values()):
                    self._pause_or_resume(project)
                self._settle()
            await asyncio.sleep(MEASURED_EVERY)

    def _in_flight(self) -> int:
        return sum(volume.pending_bytes for store in self._disk.stores for volume in store.open)

    def _resize(self, free: int) -> None:
        config, disk = self._books.config, self._disk
        capacity = min(config.cache.size, int((disk.used - self._in_flight() + free) * config.cache_part))
        is_back = capacity == config.cache.size != disk.capacity
        if is_back or abs(capacity - disk.capacity) > WORTH_TELLING * disk.capacity:
            self._books.tell(m.CacheResized(capacity))

    def _evict_for_waiting_fetches(self) -> None:
        """A quota does not show in the free space."""
        wanted = self._in_flight() if self._stager.disk.cause else 0
        for file in chain(self._disk.spare, self._disk.spare_but_wanted):
            if wanted <= 0:
                break
            self._books.lost.add(file.key)
            wanted -= file.size

    def _pause_or_resume(self, project: Project) -> None:
        record, planned = project.record, self._policy.projects.get(project.record.id)
        if planned is None or not (need := planned.standing[self._disk] + planned.largest[self._disk]):
            return
        config, is_refused = self._books.config, bool(self._stager.disk.cause and self._in_flight())
        lack = self._stager.disk.cause if is_refused else ""
        if config.cache.size >= need > self._disk.capacity and not (is_refused or planned.coming):
            lack = f"{config.cache.path} can spare {format_size(self._disk.capacity)}, and it needs {format_size(need)}"
        has_work = planned.busy or (planned.ready and not planned.only_pins) or record.pinned_until
        if record.awaits_room and not lack:
            lifecycle.resume(self._books, project)
        elif lack and record.state == "running" and not has_work:
            lifecycle.pause(self._books, project, f"the cache's disk is full ({lack}); it goes on when there is room")
            record.awaits_room, record.faulted = True, False
