"""Turn requests for single files into bulk recalls: gather them, poll, renew pins, and release."""

import asyncio
import contextlib
import logging
from collections.abc import Coroutine, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

from samrm_bs.config import Positive, StoreSettings
from samrm_bs.quantities import Duration, format_duration
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.outage import Needless, Outage
from samrm_bs.stores.pins import Pins
from samrm_bs.stores.tape import Forgotten, Tape, TooMany, Unconfirmed, Untold

__all__ = ["Forgotten", "RecallSettings", "Recalls", "Tape", "TooMany", "Unconfirmed", "Untold"]

FIRST_POLL, GATHERING_FOR_EACH_OPEN, LONGEST_GATHERING, LAST_RELEASES = 0.05, 0.1, 30.0, 5.0
FIRST_REPEAT = 1.0
log = logging.getLogger(__name__)


class RecallSettings(StoreSettings, kw_only=True):
    batch: Positive = 500
    poll: Duration = Duration(60)
    deadline: Duration = Duration(86400)


class _Late(FetchError):
    def __init__(self, deadline: float, trouble: str = "") -> None:
        super().__init__(f"its recall was not done within {format_duration(deadline)}{trouble and f': {trouble}'}")


@dataclass(eq=False, slots=True)
class _Wish:
    priority: str
    outcome: asyncio.Future[None]
    callers: list[asyncio.Future[None]] = field(default_factory=list)


@dataclass
class _Batch:
    wishes: dict[str, _Wish]
    priority: str
    began: float
    deadline: float
    request: str | None = None
    repeat_at: float = 0.0
    trouble: str = ""

    def part(self, sources: list[str]) -> "_Batch":
        return replace(self, wishes={source: self.wishes[source] for source in sources}, request=None)


class Recalls:
    def __init__(self, tape: Tape, settings: RecallSettings, outage: Outage, pin_seconds: float | None = None) -> None:
        self.deadline = settings.deadline
        self._calls = 0
        self._tape = tape
        self._settings = settings
        self._outage = outage
        self._most = settings.batch
        self._renew_after = pin_seconds and pin_seconds / 3
        self._wishes: dict[str, _Wish] = {}
        self._unsent: dict[str, _Wish] = {}
        self._pins = Pins(tape)
        self._open = 0
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_gathering = self._is_renewing = False

    @property
    def calls(self) -> int:
        return self._calls + self._pins.calls

    async def bring(self, source: str, priority: str = "") -> None:
        """Return when the file is online. It stays pinned until `let_go`."""
        caller = asyncio.shield(self.ask_for(source, priority))
        self._wishes[source].callers.append(caller)
        await caller

    def ask_for(self, source: str, priority: str = "") -> asyncio.Future[None]:
        self._pins.want(source)
        if source not in self._wishes:
            outcome = asyncio.get_running_loop().create_future()
            outcome.add_done_callback(lambda done: done.cancelled() or done.exception())  # nobody may be waiting
            self._wishes[source] = self._unsent[source] = _Wish(priority, outcome)
            self._gather()
        return self._wishes[source].outcome

    def let_go(self, source: str) -> None:
        """Release the file's pin, or withdraw its recall unless a `bring` still waits for that."""
        if wish := self._wishes.get(source):
            if not all(caller.done() for caller in wish.callers):
                return
            self._wishes.pop(source).outcome.cancel()
            self._unsent.pop(source, None)
        if source in self._pins:
            self._pins.drop(source)
            self._gather()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._pins.release(self._most), LAST_RELEASES)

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
        unsent, self._unsent, self._is_gathering, now = self._unsent, {}, False, self._outage.up_time()
        for priority in dict.fromkeys(wish.priority for wish in unsent.values()):
            alike = ((source, wish) for source, wish in unsent.items() if wish.priority == priority)
            while wishes := dict(islice(alike, self._most)):
                self._start(self._recall(_Batch(wishes, priority, now, now + self._settings.deadline)))
        await self._pins.release(self._most)

    def _patience(self) -> float:
        return min(self._open * GATHERING_FOR_EACH_OPEN, LONGEST_GATHERING)

    async def _recall(self, batch: _Batch, after: float = 0.0) -> None:
        self._open += 1
        try:
            await asyncio.sleep(after)
            await self._follow(batch)
        except Exception as error:  # no file may be left in limbo
            self._settle(batch, dict.fromkeys(batch.wishes, error))
        finally:
            self._open -= 1

    def _pending(self, batch: _Batch) -> list[str]:
        batch.wishes = {source: wish for source, wish in batch.wishes.items() if not wish.outcome.done()}
        return list(batch.wishes)

    async def _follow(self, batch: _Batch) -> None:
        if len(self._pending(batch)) > self._most:
            await self._in_halves(batch)
            return
        gap, looked = FIRST_POLL, self._outage.up_time()
        while self._pending(batch):
            if (now := self._outage.up_time()) > batch.deadline:
                self._settle(batch, dict.fromkeys(batch.wishes, _Late(self._settings.deadline, batch.trouble)))
                return
            try:
                if batch.request is None:
                    batch.request = await self._outage.ride(partial(self._stage, batch))
                    batch.repeat_at = now + max(FIRST_REPEAT, now - batch.began)
                news = await self._outage.ride(partial(self._query, batch))
            except Needless:
                return
            except FetchError as error:
                await self._after_refusal(batch, error)
                return
            if is_time_to_look := now - looked >= self._settings.poll:
                looked = now
            self._settle(batch, await self._as_the_disks_have_it(batch, news, is_time_to_look))
            if self._pending(batch):
                gap = min(gap * (1 if news else 1.5), self._settings.poll)
                await asyncio.sleep(gap)

    async def _after_refusal(self, batch: _Batch, error: FetchError) -> None:
        """One bad file must not spoil its batch."""
        if isinstance(error, TooMany):
            self._most = max(1, min(self._most, len(batch.wishes) // 2))
        if isinstance(error, _Late):
            batch.deadline = self._outage.up_time() + self._settings.deadline
        if len(batch.wishes) == 1:
            self._settle(batch, dict.fromkeys(batch.wishes, error))
        else:
            await self._in_halves(batch)

    async def _in_halves(self, batch: _Batch) -> None:
        sources, middle = list(batch.wishes), len(batch.wishes) // 2
        await asyncio.gather(*(self._follow(batch.part(half)) for half in (sources[:middle], sources[middle:])))

    async def _stage(self, batch: _Batch) -> str:
        if not self._pending(batch):
            raise Needless
        request = await self._request(list(batch.wishes), batch.priority)
        for source, wish in batch.wishes.items():
            if not wish.outcome.done():
                self._pins.hold(source, request, is_pending=True)
            else:
                self._disown(source, request)
        if self._pins.are_to_release:
            self._gather()
        if self._renew_after and not self._is_renewing:
            self._is_renewing = True
            self._start(self._renew(self._renew_after))
        return request

    def _disown(self, source: str, request: str) -> None:
        if self._tape.pins_by_request or not (source in self._wishes or source in self._pins):
            self._pins.disown(source, request)

    async def _request(self, sources: list[str], priority: str) -> str:
        self._calls += 1
        try:  # a command may return only when every file is online
            return await asyncio.wait_for(self._tape.stage(sources, priority), self._settings.deadline)
        except TimeoutError:
            raise _Late(self._settings.deadline) from None

    async def _query(self, batch: _Batch) -> dict[str, FetchError | None]:
        if not (pending := self._pending(batch)):
            raise Needless
        self._calls += 1
        try:
            news = await self._tape.query(batch.request or "", pending)
        except Forgotten:
            self._pins.forget(self._pending(batch))
            batch.request = None
        except Unconfirmed:
            batch.request = batch.request if self._outage.up_time() < batch.repeat_at else None
        except Untold as error:
            if batch.trouble != str(error):
                log.warning("a request cannot be followed: %s", error)
            batch.trouble = str(error)
        else:
            news = {source: news[source] for source in self._pending(batch) if source in news}
            self._pins.ended(news)
            return news
        return {}

    async def _as_the_disks_have_it(
        self, batch: _Batch, news: dict[str, FetchError | None], is_time_to_look: bool
    ) -> dict[str, FetchError | None]:
        """A disk may come back while its file's recall waits, and a recall may end at a disk that is offline."""
        # A file that is copied shows by itself whether it can be read.
        done = [source for source, error in news.items() if error is None and self._settings.in_place]
        waiting = [source for source in batch.wishes if source not in news] if is_time_to_look else []
        if not (done or waiting):
            return news
        readable: dict[str, bool] = {}
        with contextlib.suppress(FetchError, StoreDown):
            readable = await self._tape.readable(done + waiting)
        if unreadable := [source for source in done if readable.get(source) is False]:
            again = replace(batch.part(unreadable), trouble="the disk that holds it is offline")
            batch.wishes = {source: wish for source, wish in batch.wishes.items() if source not in again.wishes}
            self._start(self._recall(again, max(FIRST_REPEAT, (self._outage.up_time() - batch.began) / 2)))
        return news | {source: None for source in waiting if readable.get(source)}

    def _settle(self, batch: _Batch, news: Mapping[str, Exception | None]) -> None:
        for source, error in news.items():
            if (wish := batch.wishes.get(source)) and not wish.outcome.done():
                del self._wishes[source]
                if error:
                    self.let_go(source)
                    wish.outcome.set_exception(error)
                else:
                    wish.outcome.set_result(None)

    async def _renew(self, age: float) -> None:
        """A pin cannot be made longer, so a new request takes it over."""
        while True:
            await asyncio.sleep(age / 2)
            due = (source for source in self._pins.older_than(age) if self._is_only_pinned(source))
            while sources := list(islice(due, self._most)):
                try:
                    request = await self._outage.ride(partial(self._request, sources, ""))
                except FetchError as error:
                    log.warning("pins could not be renewed: %s", error)
                    continue
                for source in sources:
                    if self._is_only_pinned(source):
                        self._pins.hold(source, request, is_pending=False)
                    else:
                        self._disown(source, request)
                await self._pins.release(self._most)

    def _is_only_pinned(self, source: str) -> bool:
        return source in self._pins and source not in self._wishes
