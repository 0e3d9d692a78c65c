"""Carry out the policy's fetches and evictions."""

import asyncio
import logging
import os
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from functools import partial

from tenacity import AsyncRetrying, retry_if_exception_type, wait_exponential

from samrm_bs import checksums, urls
from samrm_bs.errors import FULL_DISK, StationDown, cause, shown
from samrm_bs.policy.cache import Cache
from samrm_bs.policy.messages import FileFailed
from samrm_bs.station.books import Books
from samrm_bs.station.delivery import Delivery
from samrm_bs.station.records import CopyRecord, FileRecord
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.errors import DiskFull, FetchError, StoreDown
from samrm_bs.stores.outage import Outage

FETCH_TRIES = 3
_FULL = re.compile(FULL_DISK)
log = logging.getLogger(__name__)


class Stager:
    def __init__(
        self, stores: Mapping[str, Store], books: Books, ended: Callable[[str, str, str | None], None]
    ) -> None:
        """`stores` include the peers. `ended` is told the store and key of each fetch, with the cause if it failed."""
        self.disk = Outage()  # of the cache itself
        self._stores = stores
        self.delivery = Delivery(books.config, books.copies)
        self._copies = books.copies
        self._ledger = books.ledger
        self._ended = ended
        self._tasks: set[asyncio.Task[None]] = set()
        self._evictions: dict[str | None, set[asyncio.Task[None]]] = defaultdict(set)  # by disk
        self._fetches: dict[str, dict[str, asyncio.Task[None]]] = {name: {} for name in stores}
        # A later batch must not overtake one that waits for evictions.
        self._in_order: dict[str | None, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._online: Counter[str] = Counter()  # versions of one source in place share its pin

    def take_stock(self) -> list[FileRecord]:
        """Return the copies that a former run left whole, and clear away the rest."""
        self.delivery.open()
        whole = []
        for copy in self._ledger.load("copies", CopyRecord):
            store = self._stores.get(copy.file.store or "")
            is_usable = store is not None and store.settings.in_place == copy.in_place
            self._online[copy.file.source] += 1
            if is_usable and copy.present and self._copies.is_intact(copy.file):
                whole.append(copy.file)
                if store and copy.in_place:
                    store.keep(copy.file.source)
            else:
                self.evict(copy.file)
        return whole

    def fetch(self, store: str, requests: Mapping[str, Request]) -> None:
        """`requests` are by key, in reading order."""
        self._start(self._fetch_all(store, requests, set(self._evictions[self._disk_of(store)])))

    def evict(self, file: FileRecord, after: asyncio.Task[None] | None = None) -> None:
        task = self._start(self._evict(file, after))
        evictions = self._evictions[self._disk_of(file.store or "")]
        evictions.add(task)
        task.add_done_callback(evictions.discard)

    def _disk_of(self, store: str) -> str | None:
        return store if store in self._stores and self._stores[store].settings.in_place else None

    async def evictions_done(self) -> None:
        """Return when the cache's own disk is rid of what was evicted."""
        if self._evictions[None]:
            await asyncio.wait(self._evictions[None])

    def fetching(self, store: str) -> list[str]:
        return list(self._fetches[store])

    def was_last_down(self, store: str) -> bool:
        return bool(self._stores[store].outage.cause)

    def is_held_up(self, store: str) -> bool:
        return self.was_last_down(store) and bool(self._fetches[store])

    def withdraw(self, store: str, key: str) -> None:
        """Give up a fetch. `ended` is not told."""
        file = self._copies.known[key]
        task = self._fetches[store].pop(key)
        task.cancel()
        self.evict(file, after=task)

    def withdraw_unclaimed(self, store: str, cache: Cache) -> list[FileFailed]:
        """Give up the fetches that no unit claims, and return what the policy must hear."""
        unclaimed = [key for key in self._fetches[store] if not cache.files[key].claims]
        for key in unclaimed:
            self.withdraw(store, key)
        return list(map(FileFailed, unclaimed))

    async def close(self) -> None:
        for task in self._tasks.difference(*self._evictions.values()):
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await asyncio.gather(*(store.close() for store in self._stores.values()))
        await self.delivery.close()

    def _start(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _fetch_all(self, store: str, requests: Mapping[str, Request], evictions: set[asyncio.Task[None]]) -> None:
        files = [self._copies.known[key] for key in requests]
        async with self._in_order[self._disk_of(store)]:
            if evictions:
                await asyncio.wait(evictions)
            # Recorded first, so that a crash leaves no file that the ledger does not know.
            for file in files:
                self._online[file.source] += 1
                self._copies.record(file, present=False)
            patiently = AsyncRetrying(retry=retry_if_exception_type(StationDown), wait=wait_exponential(max=30))
            await patiently(self._ledger.commit)
            for file in files:
                request = requests[file.key]
                self._fetches[store][file.key] = self._start(self._fetch(store, request, file))

    async def _fetch(self, store: str, request: Request, file: FileRecord) -> None:
        is_own = store == file.store  # a peer gets one try, since the store is still there
        fetch = partial(self._fetch_if_there_is_room, self._stores[store], request, file)
        try:
            await (self._in_tries(fetch) if is_own else self.disk.ride(fetch))
        except Exception as error:  # a third party's store must not leave a file in limbo
            words = cause(error) if isinstance(error, OSError) else str(error) or repr(error)
            if is_own:
                log.warning("%s could not be fetched: %s", shown(file.source), words)
            self.evict(file)
            failure: str | None = f"the store {file.store} could not deliver it: {words}" if is_own else words
        else:
            self._copies.record(file, present=True)
            failure = None
        del self._fetches[store][file.key]
        self._ended(store, file.key, failure)

    async def _in_tries(self, fetch: Callable[[], Awaitable[None]]) -> None:
        """A plain loop, since tenacity costs more for each call than copying a small file does."""
        for failures in range(FETCH_TRIES - 1):
            try:
                await self.disk.ride(fetch)
                return
            except Exception:
                await asyncio.sleep(0.2 * 2**failures)
        await self.disk.ride(fetch)

    async def _fetch_if_there_is_room(self, store: Store, request: Request, file: FileRecord) -> None:
        try:
            await self._fetch_once(store, request, file)
        except (OSError, FetchError) as error:
            if not store.settings.in_place and (words := _FULL.search(str(error))):
                # A store may be speaking of its own disk.
                is_ours = isinstance(error, OSError) or not await asyncio.to_thread(self._has_room, file.size)
                if is_ours:
                    raise DiskFull(f"{os.path.dirname(self._copies.root)}: {words[0]}") from None
            raise

    def _has_room(self, size: int) -> bool:
        try:
            with tempfile.TemporaryFile(dir=self.delivery.incoming) as trial:
                os.posix_fallocate(trial.fileno(), 0, size or 1)
        except OSError as error:
            return not _FULL.search(str(error))
        return True

    async def _fetch_once(self, store: Store, request: Request, file: FileRecord) -> None:
        if not store.settings.in_place:
            await self.delivery.deliver(store, request, file)
            return
        await store.fetch(request)
        if file.checksum and not urls.is_url(file.source) and await asyncio.to_thread(os.path.exists, file.source):
            found = await asyncio.to_thread(checksums.of_file, file.source, file.checksum.partition(":")[0])
            if found != file.checksum:
                raise FetchError(f"it has the checksum {found}, not {file.checksum}")

    async def _evict(self, file: FileRecord, withdrawn: asyncio.Task[None] | None) -> None:
        if withdrawn:
            await asyncio.wait([withdrawn])
        self._online[file.source] -= 1
        store = self._stores.get(file.store or "")
        try:
            await self.delivery.remove(file.key)
            if self._online[file.source] <= 0:
                del self._online[file.source]
                if store and (store.settings.in_place or withdrawn):
                    await store.release(file.source)
        except (OSError, FetchError, StoreDown) as error:
            log.warning("%s could not be evicted: %s", shown(file.source), error)
        self._copies.erase_record(file.key)
