"""Keep a copy within the rate that a broker grants."""

from collections.abc import Awaitable, Callable

LEAD = 1 << 20
Spend = Callable[[int], Awaitable[None]]  # returns when so many more bytes may move


class Meter:
    """Bytes are paid for before they move, a little ahead, since a server sends before it is asked to."""

    def __init__(self, spend: Spend, size: int) -> None:
        self._spend = spend
        self._size = size
        self._paid = self._moved = 0

    async def begin(self) -> None:
        """Call it just before each try of the copy."""
        self._paid, self._moved = max(0, self._paid - self._moved), 0
        await self.count(0)

    async def count(self, moved: int) -> None:
        self._moved += moved
        if (due := min(self._size, self._moved + LEAD) - self._paid) > 0:
            await self._spend(due)
            self._paid += due

    async def pay_whole(self) -> None:
        await self.begin()
        await self.count(self._size)
