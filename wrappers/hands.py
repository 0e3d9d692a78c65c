"""The units that a program's consumers have in hand, and what becomes of each."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable

from .feed import Feed, Unit
from .parts import Part
from .runner import Run

UNFINISHED = (
    "the program exited without finishing it; a file is finished by the next `samrm next`, by `samrm release`, "
    "or by SAM's status `consumed`"
)


class Hands:
    def __init__(
        self, feed: Feed | Part, first: Unit | None, done_at_release: bool, take_errors: Callable[[], str]
    ) -> None:
        self.first = first  # taken already, and not yet asked for
        self._feed = feed
        self._done_at_release = done_at_release
        self._take_errors = take_errors
        self._in_hand: dict[bytes, tuple[Unit, float]] = {}  # by consumer
        self._lock = threading.Lock()
        self._has_finished_one = self._is_over = False

    def take(self) -> Unit | None:
        with self._lock:
            if self._is_over:
                return None
            first, self.first = self.first, None
        return first or self._feed.take()

    def begin(self, consumer: bytes, unit: Unit) -> bool:
        """Put a unit that was taken into a consumer's hand, unless the program has ended."""
        with self._lock:
            if not self._is_over:
                self._in_hand[consumer] = (unit, time.monotonic())
                self._feed.report(unit, "started")
            return not self._is_over

    def release(self, consumer: bytes, failed: bool) -> None:
        with self._lock:
            if not self._is_over and consumer in self._in_hand:
                self._let_go(*self._in_hand.pop(consumer), failed=failed)

    def take_back(self, consumer: bytes) -> None:
        """Whoever asked has gone, so asking again must not finish a file that the program never saw."""
        with self._lock:
            if not self._is_over and consumer in self._in_hand:
                self._feed.report(self._in_hand.pop(consumer)[0], "returned")

    def close(self, run: Run) -> None:
        """The program has ended."""
        with self._lock:
            self._is_over = True
            while self._in_hand:
                self._settle_unfinished(self._in_hand.popitem()[1][0], run)

    def _settle_unfinished(self, unit: Unit, run: Run) -> None:
        if run.interrupted:
            self._feed.report(unit, "interrupted", error="its job was told to end")
        elif run.exit_code:
            self._feed.report(unit, "failed", exit_code=run.exit_code, error=run.error)
        elif self._has_finished_one:
            self._feed.report(unit, "returned")
        else:
            self._feed.report(unit, "failed", exit_code=0, error=f"{run.error}\n{UNFINISHED}".strip())

    def _let_go(self, unit: Unit, taken_at: float, failed: bool) -> None:
        seconds, error = time.monotonic() - taken_at, self._take_errors()
        if failed:
            self._feed.report(unit, "failed", seconds=seconds, error=error or "the program reported a failure")
        else:
            self._has_finished_one = True
            self._feed.report(unit, "done" if self._done_at_release else "finished", seconds=seconds)
