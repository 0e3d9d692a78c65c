"""Back off from a store that is down. While it is, one call at a time tries it, and the others wait."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from samrm_bs.stores.errors import DiskFull, FetchError, StoreDown

SHORTEST_WAIT, LONGEST_WAIT = 0.2, 60.0
LONE_FAILURES = 5  # of one call while others succeed, after which the fault is taken to be its own
T = TypeVar("T")
log = logging.getLogger(__name__)


class Needless(Exception):
    """A call has lost its purpose while it waited, so it tells nothing of the store."""


class Outage:
    def __init__(self) -> None:
        self.elsewhere = ""  # as the store's transfer jobs report it
        self._cause = ""
        self._began = self._seconds_down = 0.0
        self._successes = 0
        self._turn = asyncio.Lock()

    @property
    def cause(self) -> str:
        return self._cause or self.elsewhere

    def up_time(self) -> float:
        """Return a clock that stands still while the store is down, for deadlines."""
        return (self._began if self._cause else time.monotonic()) - self._seconds_down

    async def ride(self, call: Callable[[], Awaitable[T]]) -> T:
        lone_failures, successes = 0, None
        while True:
            if self._cause or self._turn.locked():
                await self._wait_for_turn()
            try:
                result = await call()
            except StoreDown as error:
                lone_failures += successes not in (None, self._successes) and not isinstance(error, DiskFull)
                successes = self._successes
                if lone_failures >= LONE_FAILURES:
                    raise FetchError(str(error)) from None
                self._note(str(error))
            except FetchError:
                self._note("")  # it has answered
                raise
            else:
                self._successes += 1
                self._note("")
                return result

    async def _wait_for_turn(self) -> None:
        async with self._turn:
            until = time.monotonic() + min(max(SHORTEST_WAIT, (time.monotonic() - self._began) / 4), LONGEST_WAIT)
            while self._cause and time.monotonic() < until:
                await asyncio.sleep(SHORTEST_WAIT)

    def _note(self, cause: str) -> None:
        if cause and not self._cause:
            log.warning("a store is down: %s", cause)
            self._began = time.monotonic()
        elif self._cause and not cause:
            log.info("the store is back")
            self._seconds_down += time.monotonic() - self._began
        self._cause = cause
