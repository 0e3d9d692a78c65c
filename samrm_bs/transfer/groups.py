"""Hand blocking work to threads many pieces at a time, since a hand-over costs more than a small file does."""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Generic, TypeVar

MOST_PIECES, GROUP_SECONDS = 128, 0.05
T = TypeVar("T")


@dataclass(eq=False, slots=True)
class Piece(Generic[T]):
    item: T
    waiter: asyncio.Future[None]
    error: Exception | None = None
    is_cancelled: bool = False  # long work should look at it now and then
    is_taken: bool = False
    is_over: bool = False

    def __enter__(self) -> T:
        return self.item

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        """What goes wrong in the block fails this piece alone."""
        if isinstance(error, Exception):
            self.error = error
        return isinstance(error, Exception)


class Groups(Generic[T]):
    """`work` draws pieces, in their order, until its group is full. The threads are its own, so no reply waits."""

    def __init__(self, work: Callable[[Iterator[Piece[T]]], None], threads: int = 1) -> None:
        self._work = work
        self._pool = ThreadPoolExecutor(threads)
        self._free = threads
        self._waiting: deque[Piece[T]] = deque()

    async def do(self, item: T) -> None:
        """However this ends, no thread touches the item afterwards."""
        loop = asyncio.get_running_loop()
        piece = Piece(item, loop.create_future())
        self._waiting.append(piece)
        if self._free:
            self._free -= 1
            loop.call_soon(self._hand_over)
        try:
            await piece.waiter
        except asyncio.CancelledError:
            piece.is_cancelled = True
            while piece.is_taken and not piece.is_over:
                piece.waiter = loop.create_future()
                with contextlib.suppress(asyncio.CancelledError):
                    await piece.waiter
            raise
        if piece.error:
            raise piece.error

    def _hand_over(self) -> None:
        if self._waiting:
            group: list[Piece[T]] = []
            working = asyncio.get_running_loop().run_in_executor(self._pool, self._work, self._draw(group))
            working.add_done_callback(lambda _: self._finish(group, working.exception()))
        else:
            self._free += 1

    def _draw(self, group: list[Piece[T]]) -> Iterator[Piece[T]]:
        until = time.monotonic() + GROUP_SECONDS
        while len(group) < MOST_PIECES and (not group or time.monotonic() < until):
            try:
                piece = self._waiting.popleft()
            except IndexError:
                return
            piece.is_taken = True  # before the look at is_cancelled, as `do` goes the other way round
            group.append(piece)
            if not piece.is_cancelled:
                yield piece

    def _finish(self, group: list[Piece[T]], error: BaseException | None) -> None:
        for piece in group:
            piece.is_over = True
            if isinstance(error, Exception):
                piece.error = piece.error or error
            if not piece.waiter.done():
                piece.waiter.set_result(None)
        self._hand_over()
