"""Turn requests for single files into bulk recalls: gather them, poll, renew pins, and release."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Coroutine, Mapping, Sequence
from functools import partial
from itertools import islice

from samrm_bs.config import Positive, StoreSettings
from samrm_bs.quantities import Duration, format_duration
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.outage import Outage

FIRST_POLL, GATHERING_FOR_EACH_OPEN, LONGEST_GATHERING, LAST_RELEASES = 0.05, 0.1, 30.0, 5.0
FIRST_REPEAT = 1.0
log = logging.getLogger(__name__)


class RecallSettings(StoreSettings, kw_only=True):
    batch: Positive = 500
    poll: Duration = Duration(60)
    deadline: Duration = Duration(86400)


class TooMany(FetchError):
    """The request had more files than the server takes."""


class _Late(FetchError):
    def __init__(self, deadline: float) -> None:
        super().__init__(f"its recall was not done within {format_duration(deadline)}")


class Forgotten(Exception):
    """The server no longer knows the request, as after its restart."""


class Unconfirmed(Exception):
    """Nothing new is online, and the server does not say that it has the request. It is repeated, ever more rarely."""


class Tape(ABC):
    """A service that stages many files a call."""

    pins_by_request = False  # if so, a release leaves the pins of other requests alone

    @abstractmethod
    async def stage(self, sources: Sequence[str], priority: str) -> str:
        """Return the request's id."""

    @abstractmethod
    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        """Return the files that have failed, or with None that are online. Leave out those that are on their way."""

    @abstractmethod
    async def unpin(self, request: str, sources: Sequence[str]) -> None: ...


class Recalls:
    def __init__(self, tape: Tape, settings: RecallSettings, outage: Outage, pin_seconds: float | None = None) -> None:
        self.calls = 0
        self._tape = tape
        self._settings = settings
        self._outage = outage
        self._most = settings.batch
        self._renew_after = pin_seconds and pin_seconds / 3
        self._waiters: dict[str, asyncio.Future[None]] = {}
        self._unsent: dict[str, str] = {}  # with their priorities
        self._pins: dict[str, tuple[str, float]] = {}  # the request that holds each file, and when it was made
        self._to_unpin: dict[str, str] = {}
        self._open = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_gathering = self._is_renewing = False

    async def bring(self, source: str, priority: str = "") -> None:
        """Return when the file is online. It stays pinned until `let_go`."""
        await asyncio.shield(self.ask_for(source, priority))

    def ask_for(self, source: str, priority: str = "") -> asyncio.Future[None]:
        if not self._tape.pins_by_request:
            self._to_unpin.pop(source, None)
        if source not in self._waiters:
            waiter = self._waiters[source] = asyncio.get_running_loop().create_future()
            waiter.add_done_callback(asyncio.Future.exception)  # nobody may be waiting any more
            self._unsent[source] = priority
            self._gather()
        return self._waiters[source]

    def let_go(self, source: str) -> None:
        if pin := self._pins.pop(source, None):
            self._to_unpin[source] = pin[0]
            self._gather()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._unpin(self._to_unpin), LAST_RELEASES)

    def _start(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _gather(self) -> None:
        if not self._is_gathering:
            self._is_gathering = True
            self._start(self._send())

    async def _send(self) -> None:
        """The more the store has to do, the longer a batch may take to fill."""
        waited = 0.0
        while not waited or (waited < self._patience() and len(self._unsent) < self._most):
            await asyncio.sleep(FIRST_POLL)
            waited += FIRST_POLL
        self._is_gathering = False
        unsent, to_unpin, self._unsent, self._to_unpin = self._unsent, self._to_unpin, {}, {}
        for priority in dict.fromkeys(unsent.values()):
            alike = (source for source in unsent if unsent[source] == priority)
            while sources := list(islice(alike, self._most)):
                self._open += 1
                self._start(self._recall(sources, priority))
        await self._unpin(to_unpin)

    def _patience(self) -> float:
        return min(self._open * GATHERING_FOR_EACH_OPEN, LONGEST_GATHERING)

    async def _recall(self, sources: list[str], priority: str) -> None:
        try:
            await self._follow(sources, priority, self._outage.up_time() + self._settings.deadline)
        except Exception as error:  # no file may be left in limbo
            self._settle(dict.fromkeys(sources, error))
        finally:
            self._open -= 1

    async def _follow(self, sources: list[str], priority: str, deadline: float) -> None:
        if len(sources) > self._most:
            await self._in_halves(sources, priority, deadline)
            return
        pending, request, gap = dict.fromkeys(sources), None, FIRST_POLL
        began = repeat_at = self._outage.up_time()
        while pending:
            if (now := self._outage.up_time()) > deadline:
                self._settle(dict.fromkeys(pending, _Late(self._settings.deadline)))
                return
            try:
                if request is None:
                    request = await self._stage(list(pending), priority)
                    repeat_at = now + max(FIRST_REPEAT, now - began)
                self.calls += 1
                news = await self._outage.ride(partial(self._tape.query, request, list(pending)))
            except Forgotten:
                request, news = None, {}
            except Unconfirmed:
                request, news = request if now < repeat_at else None, {}
            except FetchError as error:  # one bad file must not spoil its batch
                if isinstance(error, TooMany):
                    self._most = max(1, min(self._most, len(pending) // 2))
                if isinstance(error, _Late):
                    deadline = self._outage.up_time() + self._settings.deadline
                if len(pending) == 1:
                    self._settle(dict.fromkeys(pending, error))
                else:
                    await self._in_halves(list(pending), priority, deadline)
                return
            news = {source: outcome for source, outcome in news.items() if source in pending}
            pending = {source: None for source in pending if source not in news}
            self._settle(news)
            if pending:
                gap = min(gap * (1 if news else 1.5), self._settings.poll)
                await asyncio.sleep(gap)

    async def _in_halves(self, sources: list[str], priority: str, deadline: float) -> None:
        middle = len(sources) // 2
        await asyncio.gather(*(self._follow(half, priority, deadline) for half in (sources[:middle], sources[middle:])))

    async def _stage(self, sources: list[str], priority: str = "") -> str:
        self.calls += 1
        limit = self._settings.deadline  # a command may return only when every file is online
        try:
            request = await self._outage.ride(lambda: asyncio.wait_for(self._tape.stage(sources, priority), limit))
        except TimeoutError:
            raise _Late(limit) from None
        now = asyncio.get_running_loop().time()
        wanted = (source for source in sources if source in self._waiters or source in self._pins)
        self._pins.update(dict.fromkeys(wanted, (request, now)))
        if self._renew_after and not self._is_renewing:
            self._is_renewing = True
            self._start(self._renew(self._renew_after))
        return request

    def _settle(self, news: Mapping[str, Exception | None]) -> None:
        for source, error in news.items():
            if waiter := self._waiters.pop(source, None):
                if error:
                    self.let_go(source)
                    waiter.set_exception(error)
                else:
                    waiter.set_result(None)

    async def _renew(self, age: float) -> None:
        """A pin cannot be made longer, so a new request takes it over."""
        while True:
            await asyncio.sleep(age / 2)
            now = asyncio.get_running_loop().time()
            due = iter([s for s, (_, made) in self._pins.items() if now - made > age and s not in self._waiters])
            while sources := list(islice(due, self._most)):
                before = {source: self._pins[source][0] for source in sources if source in self._pins}
                try:
                    request = await self._stage(sources)
                except FetchError as error:
                    log.warning("pins could not be renewed: %s", error)
                    continue
                await self._unpin(before)
                await self._unpin({source: request for source in sources if source not in self._pins})

    async def _unpin(self, requests: dict[str, str]) -> None:
        by_request = defaultdict(list)
        for source, request in requests.items():
            by_request[request].append(source)
        for request, sources in by_request.items():
            self.calls += 1
            try:
                await self._tape.unpin(request, sources)
            except (FetchError, StoreDown, Forgotten) as error:  # a pin ends by itself
                log.warning("%s pins could not be released: %s", len(sources), error)
