"""Which request holds each recalled file, and which have yet to be told to let go."""

import contextlib
import logging
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from samrm_bs.batch.commands import in_calls
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.tape import Forgotten, Tape

_REFUSALS = (FetchError, StoreDown, Forgotten)
log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Pin:
    request: str
    made: float
    is_pending: bool


class Pins:
    def __init__(self, tape: Tape) -> None:
        self.calls = 0
        self._tape = tape
        self._held: dict[str, _Pin] = {}
        self._dropped: dict[str, list[_Pin]] = {}

    def __contains__(self, source: str) -> bool:
        return source in self._held

    @property
    def are_to_release(self) -> bool:
        return bool(self._dropped)

    def want(self, source: str) -> None:
        """A release that has not been sent would undo the next request too, so the old pin is kept."""
        if not self._tape.pins_by_request and source in self._dropped:
            self._held[source] = self._dropped.pop(source)[-1]

    def hold(self, source: str, request: str, is_pending: bool) -> None:
        """The request takes the file over from any other."""
        if self._tape.pins_by_request and source in self._held and self._held[source].request != request:
            self.drop(source)
        self._held[source] = _Pin(request, time.monotonic(), is_pending)

    def disown(self, source: str, request: str) -> None:
        """The file was withdrawn while this request was being made."""
        self._dropped.setdefault(source, []).append(_Pin(request, 0, is_pending=True))

    def ended(self, sources: Iterable[str]) -> None:
        for source in sources:
            if pin := self._held.get(source):
                pin.is_pending = False

    def forget(self, sources: Iterable[str]) -> None:
        for source in sources:
            self._held.pop(source, None)

    def drop(self, source: str) -> None:
        if pin := self._held.pop(source, None):
            self._dropped.setdefault(source, []).append(pin)

    def older_than(self, seconds: float) -> list[str]:
        then = time.monotonic() - seconds
        return [source for source, pin in self._held.items() if pin.made < then]

    async def release(self, most: int) -> None:
        """Tell the service of what has been dropped, `most` files a call."""
        by_request: dict[str, dict[str, _Pin]] = defaultdict(dict)
        for source, pins in self._dropped.items():
            for pin in pins:
                by_request[pin.request][source] = pin
        for request, files in by_request.items():
            for some in in_calls(list(files), most):
                await self._release(request, {source: files[source] for source in some})

    async def _release(self, request: str, files: dict[str, _Pin]) -> None:
        # Meanwhile a file may have been wanted again, or released by another task.
        files = {source: pin for source, pin in files.items() if pin in self._dropped.get(source, ())}
        for source in files:
            self._dropped[source] = [pin for pin in self._dropped[source] if pin.request != request]
            if not self._dropped[source]:
                del self._dropped[source]
        if pending := [source for source, pin in files.items() if pin.is_pending]:
            self.calls += 1
            with contextlib.suppress(*_REFUSALS):  # not every service can
                await self._tape.cancel(request, pending)
        if files:
            self.calls += 1
            try:
                await self._tape.unpin(request, list(files))
            except _REFUSALS as error:  # a pin ends by itself
                log.warning("%s pins could not be released: %s", len(files), error)
