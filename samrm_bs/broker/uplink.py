"""Keep a wallet filled from the broker above or, while that cannot be reached, at a reduced rate from a stand-in."""

import asyncio
import contextlib
import logging
import os
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass

import aiohttp
from msgspec.structs import replace

from samrm_bs import places, wire
from samrm_bs.broker import messages as b
from samrm_bs.broker.allocator import stand_in
from samrm_bs.broker.tickets import read_ticket
from samrm_bs.broker.wallet import Wallet
from samrm_bs.errors import SamError, suggestion

REMEMBERED = "federation.json"
RETRY_EVERY, SHORTEST_GAP = 0.5, 0.01
UNKNOWN_RATE = 10e6  # of a link whose broker has never been reached
LARGEST_MESSAGE = 16 << 20
log = logging.getLogger(__name__)


class Refused(SamError):
    """Trying again cannot help until somebody mends a file."""


class Cycle(Refused):
    pass


@dataclass(frozen=True)
class Way:
    address: str  # HOST:PORT, or a broker's state folder
    ticket: str | None
    name: str
    id: str
    state_dir: str
    is_broker: bool = False


class Uplink:
    def __init__(
        self, way: Way, uses: dict[str, b.Route], before_report: Callable[[], None], after_grant: Callable[[], None]
    ) -> None:
        """`uses` has the routes that the file names, by where it names them."""
        self.wallet = Wallet()
        self.trouble = "it has yet to be reached"
        self.name = read_ticket(way.ticket).name if way.ticket else way.name
        self._way = way
        self._uses = uses
        self._before_report = before_report
        self._after_grant = after_grant
        self._wake = asyncio.Event()
        self._first_try: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._standing_in: asyncio.Task[None] | None = None
        self._remembered: b.Federation | None = None
        with contextlib.suppress(OSError, ValueError), open(os.path.join(way.state_dir, REMEMBERED), "rb") as file:
            self.wallet.federation = self._remembered = wire.decode(file.read(), b.Federation)

    def wake(self) -> None:
        self._wake.set()

    async def tried(self) -> None:
        """Return after the first try, or raise if that was refused."""
        await self._first_try

    async def run(self) -> None:
        try:
            while True:
                try:
                    await self._converse()
                except Refused as error:
                    if not self._first_try.done():
                        self._first_try.set_exception(error)
                    elif isinstance(error, Cycle):
                        raise
                    self._lose(str(error))
                except (OSError, aiohttp.ClientError, TypeError, ValueError) as error:
                    self._lose(_words(error))
                await asyncio.sleep(RETRY_EVERY)
        finally:
            if self._standing_in:
                self._standing_in.cancel()

    def _lose(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("going on at a reduced rate, without the broker at %s: %s", self._way.address, trouble)
        self.trouble = trouble
        if not self._first_try.done():
            self._first_try.set_result(None)
        self._standing_in = self._standing_in or asyncio.create_task(self._stand_in())

    async def _stand_in(self) -> None:
        wallet, allocator = self.wallet, stand_in(self.wallet.federation)
        wallet.begin_anew()
        async for report in self._reports():
            now = time.monotonic()
            allocator.limits |= unknown_links(report, allocator.limits)
            allocator.hear(now, self.name, report)
            if grant := allocator.tick(now).get(self.name):
                self._take(replace(grant, federation=None, directory=None))

    async def _reports(self) -> AsyncIterator[b.Report]:
        while True:
            self._wake.clear()
            self._before_report()
            report = self.wallet.report(time.monotonic())
            yield report
            await asyncio.sleep(SHORTEST_GAP)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(b.TICK if report.up_to or self.wallet.tapes else b.HEARTBEAT):
                    await self._wake.wait()

    async def _converse(self) -> None:
        async with self._connection() as socket:
            began = time.monotonic()
            await socket.send_str(wire.encode(b.Hello(b.VERSION, self.name, self._way.id, self._way.is_broker)))
            welcome = await self._next_grant(socket)
            if self._standing_in:
                self._standing_in.cancel()
            self._standing_in, self.trouble, self.wallet.round_trip = None, "", min(time.monotonic() - began, 0.5)
            log.info("joined the broker at %s as %s", self._way.address, self.name)
            self.wallet.begin_anew()
            self._take(welcome)
            if not self._first_try.done():
                self._first_try.set_result(None)
            speaking = asyncio.create_task(self._speak(socket))
            try:
                while True:
                    self._take(await self._next_grant(socket))
            finally:
                speaking.cancel()

    async def _speak(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        spoke, last = 0.0, None
        with contextlib.suppress(OSError, aiohttp.ClientError):  # the listener finds out too
            async for report in self._reports():
                if report != last or time.monotonic() - spoke > b.HEARTBEAT / 2:
                    spoke, last = time.monotonic(), report
                    await socket.send_str(wire.encode(report))

    async def _next_grant(self, socket: aiohttp.ClientWebSocketResponse) -> b.Grant:
        grant = b.decode(await socket.receive_str(timeout=b.EXPIRY - b.HEARTBEAT), b.Grant)
        if grant.refusal:
            raise Refused(f"the broker at {self._way.address} refuses {self.name}: {grant.refusal}")
        if grant.federation:
            self._check(grant.federation)
            self._remember(grant.federation)
        return grant

    def _take(self, grant: b.Grant) -> None:
        self.wallet.receive(grant)
        self._after_grant()
        if grant.permitted is not None or grant.mounted is not None:
            self.wake()

    def _check(self, federation: b.Federation) -> None:
        ids, limits = [id for id, _ in federation.lineage], federation.limits
        if self._way.id in ids:
            names = [self.name, *(name for _, name in federation.lineage[: ids.index(self._way.id) + 1])]
            raise Cycle(f"the brokers form a cycle: {' has the parent '.join(names)}")
        for where, route in self._uses.items():
            for name in route if federation.is_complete else ():
                if name not in limits:
                    raise Refused(f"{where} uses {name!r}, which no broker has{suggestion(name, limits)}")
            if [limits[name].kind for name in b.library_of(route, limits)].count("drives") > 1:
                raise Refused(f"{where} uses the drives of two libraries")
            if len({limits[name].height for name in b.library_of(route, limits)}) > 1:
                raise Refused(f"{where} uses drives and a robot of different brokers; one must keep both")

    def _remember(self, federation: b.Federation) -> None:
        """The reduced rates must outlast a restart. The lineage must not, or a mended cycle would still show."""
        limits = {name: replace(limit, rivals=()) for name, limit in federation.limits.items()}
        if limits and (lasting := b.Federation(limits, [], is_complete=False)) != self._remembered:
            self._remembered = lasting
            with contextlib.suppress(OSError):
                places.write_whole(os.path.join(self._way.state_dir, REMEMBERED), wire.encode(lasting))

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        address = self._way.address
        try:
            ticket = read_ticket(self._way.ticket) if self._way.ticket else None
        except SamError as error:
            raise Refused(str(error)) from None
        headers = {"Authorization": f"Bearer {ticket.token}"} if ticket else {}
        async with contextlib.AsyncExitStack() as stack:
            if ticket and not address.startswith("/"):
                connector: aiohttp.BaseConnector = aiohttp.TCPConnector(
                    ssl=aiohttp.Fingerprint(bytes.fromhex(ticket.fingerprint))
                )
                url = f"https://{address}/v1/permits"
            else:
                connector = aiohttp.UnixConnector(
                    stack.enter_context(places.short_name(f"{address}/{places.BROKER_SOCKET}"))
                )
                url = "http://broker/v1/permits"
            session = await stack.enter_async_context(aiohttp.ClientSession(connector=connector))
            try:
                async with asyncio.timeout(b.EXPIRY):
                    socket = await session.ws_connect(url, headers=headers, max_msg_size=LARGEST_MESSAGE)
            except aiohttp.ServerFingerprintMismatch:
                raise Refused(f"{address} is not the broker that wrote the ticket {self._way.ticket}") from None
            yield socket


def unknown_links(report: b.Report, limits: dict[str, b.Limit]) -> dict[str, b.Limit]:
    names = (name for flow, _ in report.up_to for name in flow.route if name not in limits)
    return dict.fromkeys(names, b.Limit("rate", UNKNOWN_RATE, UNKNOWN_RATE))


def _words(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return "it does not answer"
    number = error.errno if isinstance(error, OSError) else None
    return os.strerror(number) if number and number > 0 else "the connection was lost, or could not be made"
