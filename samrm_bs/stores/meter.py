"""Keep a copy within the rate that a broker grants."""

import asyncio
import socket
import struct
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass, field

LEAD, LEAST_LEAD, LEAD_SECONDS = 1 << 20, 1 << 14, 0.01
LEAST_BUFFER, LARGEST_BUFFER = 1 << 15, 200_000  # by default, Linux lets a program ask for no more
WAKING_SECONDS = 0.0005
_SHORTEST_ROUND_TRIP = struct.Struct("148xI")  # in Linux's tcp_info, in microseconds


@dataclass(frozen=True)
class Spend:
    """A call returns when so many more bytes may move. Those of one flow are equal."""

    flow: Hashable
    rate: float = field(compare=False)  # of its narrowest link
    pay: Callable[[int], Awaitable[None]] = field(compare=False)

    def __call__(self, amount: int) -> Awaitable[None]:
        return self.pay(amount)


class Meter:
    """Bytes are paid for before they move, a little ahead, since a server sends before it is asked to."""

    def __init__(self, spend: Spend, size: int) -> None:
        self.spend = spend
        self.lead = int(min(max(spend.rate * LEAD_SECONDS, LEAST_LEAD), LEAD))
        self._size = size
        self._paid = self._moved = 0

    def hold_back(self, transport: asyncio.BaseTransport) -> None:
        """A server fills the socket's buffer whatever the reader's pace, and Linux lets that grow to megabytes.

        So it is cut to what the link can carry in two round trips.
        """
        if transport.is_closing():
            return
        connection = transport.get_extra_info("socket")
        facts = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _SHORTEST_ROUND_TRIP.size)
        needed = self.spend.rate * (2e-6 * _SHORTEST_ROUND_TRIP.unpack(facts)[0] + WAKING_SECONDS)
        if needed <= LARGEST_BUFFER:
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, max(int(needed), LEAST_BUFFER))

    async def begin(self) -> None:
        """Call it just before each try of the copy."""
        self._paid, self._moved = max(0, self._paid - self._moved), 0
        await self.count(0)

    async def count(self, moved: int) -> None:
        self._moved += moved
        if (due := min(self._size, self._moved + self.lead) - self._paid) > 0:
            await self.spend(due)
            self._paid += due

    async def pay_whole(self) -> None:
        await self.begin()
        await self.count(self._size)
