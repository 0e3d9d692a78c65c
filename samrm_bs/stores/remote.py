"""What stores share whose root is a URL: a credential, and a recall before each copy."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable
from typing import ClassVar, TypeVar

from samrm_bs import urls
from samrm_bs.config import Positive
from samrm_bs.quantities import Duration
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.errors import FetchError, NotOnline, StoreDown
from samrm_bs.stores.meter import Meter, Spend
from samrm_bs.stores.recalls import RecallSettings

T = TypeVar("T")


class RemoteSettings(RecallSettings, kw_only=True):
    schemes: ClassVar[tuple[str, ...]]
    paths: ClassVar[tuple[str, ...]] = (*RecallSettings.paths, "token_file", "certificate", "authorities")
    drives: Positive = 4
    transfers: Positive = 8
    timeout: Duration = Duration(120)
    stream: bool = False
    token_file: str | None = None
    certificate: str | None = None
    authorities: str | None = None

    def __post_init__(self) -> None:
        if not urls.is_url(self.root) or urls.canonical(self.root).partition(":")[0] not in self.schemes:
            raise ValueError(f"root must be a URL that begins with {' or '.join(f'{s}://' for s in self.schemes)}")

    @property
    def in_place(self) -> bool:
        return self.stream


class RemoteStore(Store, ABC):
    settings: RemoteSettings
    uses_meter = True
    downloads_per_transfer = 1  # more if `download` has a queue of its own

    def __init__(self, settings: RemoteSettings) -> None:
        super().__init__(settings)
        # Under a broker each flow has its own, or urgent copies would wait behind those that the broker holds back.
        most = settings.transfers * self.downloads_per_transfer
        self._transfers: dict[Spend | None, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(most))
        self._asking = asyncio.Lock()
        self._copies = 0

    @abstractmethod
    async def download(self, source: str, dest: str, meter: Meter | None) -> None: ...

    async def require_service(self) -> None:
        """Raise StoreDown if the whole store is."""
        await self.inspect([self.settings.root])

    async def recall(self, request: Request) -> None:
        await super().recall(request)
        if request.dest is None and not self.recalls:
            await self._require(request.source)

    async def copy(self, request: Request) -> None:
        async with self._transfers[request.meter.spend if request.meter else None]:
            began = time.monotonic()
            await self.outage.ride(lambda: self._copy(began, request))
        self._copies += 1

    async def _require(self, source: str) -> None:
        async with self._transfers[None]:
            found = await self.outage.ride(lambda: self.inspect([source]))
        if isinstance(error := found[source], FetchError):
            raise error

    async def _copy(self, began: float, request: Request) -> None:
        """Until the deadline a broken copy is an outage, since a server may answer while its pools are down."""
        if request.meter:
            await request.meter.begin()
        try:
            await self.download(request.source, request.dest or "", request.meter)
        except StoreDown as error:
            spent = time.monotonic() - began
            patience = self.settings.poll if self.recalls else self.settings.deadline
            if spent < patience and not await self._is_said_to_be_offline(request.source):
                raise
            await self.require_service()
            raise (NotOnline if self.recalls else FetchError)(str(error)) from None

    async def _is_said_to_be_offline(self, source: str) -> bool:
        async with self._asking:  # when a server goes, all copies break at once, and one question shows it
            return bool(self.recalls) and not self.outage.cause and (await self.online([source])).get(source) is False

    def counters(self) -> dict[str, int]:
        return {"reads": self._copies} | super().counters()


async def for_each(names: Iterable[str], ask: Callable[[str], Awaitable[T]], at_once: int) -> dict[str, T | FetchError]:
    """Ask about files one by one, several at a time. Any other error than a file's own ends them all."""
    found: dict[str, T | FetchError] = {}
    waiting = iter(names)

    async def go_on() -> None:
        for name in waiting:
            try:
                found[name] = await ask(name)
            except FetchError as error:
                found[name] = error

    askers = [asyncio.create_task(go_on()) for _ in range(at_once)]
    try:
        await asyncio.gather(*askers)
    finally:
        for asker in askers:
            asker.cancel()
    return found
