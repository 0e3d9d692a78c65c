"""Run a broker as a process. It keeps nothing but its certificate and its children's tickets."""

import asyncio
import contextlib
import logging
import os
import secrets
import signal
import socket
import time
from typing import Any

from aiohttp import web

from samrm_bs import places, wire
from samrm_bs.broker import messages as b
from samrm_bs.broker.allocator import Allocator
from samrm_bs.broker.charging import Charging
from samrm_bs.broker.settings import BrokerConfig
from samrm_bs.broker.tickets import Register
from samrm_bs.broker.uplink import LARGEST_MESSAGE, Refused, Uplink, Way
from samrm_bs.config import policy_rules
from samrm_bs.station.network import Network, owning

MOST_UNSENT, MOST_PARTS_OF_A_CARD = 200, 200
log = logging.getLogger(__name__)


def run_broker(config: BrokerConfig) -> None:
    with owning(config.broker.state_dir, places.BROKER_LOCK, "broker"):
        asyncio.run(_serve(config))


async def _serve(config: BrokerConfig) -> None:
    broker, settings = Broker(config), config.broker
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, broker.stopping.set)
    app = web.Application()
    app.add_routes([web.get("/v1/permits", broker.permits), web.get("/v1/broker", broker.status)])
    app.add_routes([web.post("/v1/broker/stop", broker.stop)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
    network = Network(settings.state_dir, settings.listen, places.BROKER_SOCKET, always_tls=True)
    await runner.setup()
    chores: list[asyncio.Task[Any]] = [asyncio.create_task(work) for work in (broker.run(), broker.stopping.wait())]
    try:
        await network.open_socket(runner)
        if settings.listen:
            await network.open_port()
        if broker.uplink:
            chores.append(asyncio.create_task(broker.uplink.run()))
            await broker.uplink.tried()
        log.info("broker ready on %s", settings.state_dir)
        ended, _ = await asyncio.wait(chores, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for chore in chores:
            chore.cancel()
        network.close()
        await runner.cleanup()
    log.info("broker stopped")


class Broker:
    def __init__(self, config: BrokerConfig) -> None:
        settings, own_id = config.broker, _kept_id(config.broker.state_dir)
        self.stopping = asyncio.Event()
        self.uplink: Uplink | None = None
        self._name = settings.name or f"broker-{own_id}"
        self._wake = asyncio.Event()
        if settings.parent:
            way = Way(settings.parent, settings.ticket, self._name, own_id, settings.state_dir, is_broker=True)
            self.uplink = Uplink(way, {}, lambda: None, self._wake.set)
            self._name = self.uplink.name
        rules = policy_rules(0, {}, config.groups, config.modes)
        limits = {name: resource.limit() for name, resource in config.resources.items()}
        self._allocator = Allocator(
            limits, Charging(rules.groups, rules.modes), self.uplink.wallet if self.uplink else None
        )
        self._allocator.lineage = [(own_id, self._name)]
        self._register = Register(settings.state_dir)
        self._outboxes: dict[str, tuple[str, asyncio.Queue[b.Grant]]] = {}  # by name, with the child's id

    async def run(self) -> None:
        allocator = self._allocator
        while True:
            self._wake.clear()
            began = time.monotonic()
            for name, grant in allocator.tick(began).items():
                if name in self._outboxes:
                    self._outboxes[name][1].put_nowait(grant)
            if self.uplink and not allocator.is_idle:
                self.uplink.wake()
            # With many children, no more than a quarter of the time goes to deciding.
            await asyncio.sleep(max(b.TICK / 2, 3 * (time.monotonic() - began)))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(b.HEARTBEAT / 2 if allocator.is_idle else b.TICK / 2):
                    await self._wake.wait()

    async def permits(self, request: web.Request) -> web.WebSocketResponse:
        connection = web.WebSocketResponse(max_msg_size=LARGEST_MESSAGE, timeout=0.2, compress=False)
        await connection.prepare(request)
        try:
            await self._serve_child(request, connection)
        except (Refused, ValueError) as error:
            words = str(error) if isinstance(error, Refused) else "its message is malformed"
            with contextlib.suppress(OSError):
                await connection.send_str(wire.encode(b.Grant(refusal=words)))
        except OSError:
            pass  # it has gone, or fallen silent
        return connection

    async def _serve_child(self, request: web.Request, connection: web.WebSocketResponse) -> None:
        hello = b.decode(await _text(connection), b.Hello)
        self._admit(request, hello)
        allocator, name, outbox = self._allocator, hello.name, asyncio.Queue[b.Grant]()
        own = self._outboxes[name] = (hello.id, outbox)
        allocator.drop(name)
        allocator.expected_children = max(allocator.expected_children, len({*self._register.names(), *self._outboxes}))
        sending, report, admitted_at = asyncio.create_task(_send(outbox, connection)), b.Report(0), time.monotonic()
        log.info("%s has joined", name)
        try:
            while self._outboxes.get(name) is own and outbox.qsize() < MOST_UNSENT:
                _check_cards(hello, report.cards or {})
                allocator.hear(time.monotonic(), name, report)
                self._wake.set()
                if time.monotonic() - admitted_at > b.EXPIRY:  # its ticket may have been revoked
                    self._admit(request, hello)
                    admitted_at = time.monotonic()
                report = b.decode(await _text(connection), b.Report)
                if name not in allocator.children:
                    return
        finally:
            sending.cancel()
            if self._outboxes.get(name) is own:
                del self._outboxes[name]
                allocator.drop(name)
                self._wake.set()
                log.info("%s has left", name)

    def _admit(self, request: web.Request, hello: b.Hello) -> None:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        invitation = self._register.holder(hello.name, token)
        if invitation is None and not _is_our_user(request):
            raise Refused("it has no valid ticket; on the broker's host, samrm broker invite NAME writes one")
        if invitation and hello.is_broker and not invitation.is_broker:
            raise Refused("its ticket is a station's; a broker's is written with --broker")
        if hello.version != b.VERSION:
            raise Refused(f"it speaks version {hello.version} of the protocol, and the broker {b.VERSION}")
        if self._outboxes.get(hello.name, (hello.id,))[0] != hello.id:
            raise Refused("another of that name has joined")
        if self._allocator.card_of(hello.name).get("id", hello.id) != hello.id and not hello.is_broker:
            raise Refused("another of that name has joined, at this broker or another of the hierarchy")

    async def stop(self, request: web.Request) -> web.Response:
        if not _is_our_user(request):
            return web.json_response({"error": "only the broker's own user, or root, may stop it"}, status=403)
        self.stopping.set()
        return web.json_response({})

    async def status(self, request: web.Request) -> web.Response:
        if not _is_our_user(request):
            return web.json_response({"error": "only the broker's own user, or root, may ask it"}, status=403)
        parent = self.uplink and {"trouble": self.uplink.trouble}
        found = {"name": self._name, "parent": parent, "children": sorted(self._outboxes)}
        return web.json_response(found | {"resources": self._allocator.use()})


async def _text(connection: web.WebSocketResponse) -> str:
    message = await connection.receive(timeout=b.EXPIRY)
    if message.type is web.WSMsgType.BINARY:
        raise ValueError("it is not text")
    if message.type is not web.WSMsgType.TEXT:
        raise ConnectionError
    return str(message.data)


def _check_cards(hello: b.Hello, cards: dict[str, b.Card]) -> None:
    """They go to every station, so one child could spoil all others' messages."""
    if not hello.is_broker and set(cards) - {hello.name}:
        raise Refused("a station speaks only for itself")
    for text in map(wire.encode, cards.values()):
        if len(text) > b.LARGEST_CARD or text.count("[") + text.count("{") > MOST_PARTS_OF_A_CARD:
            raise Refused("its card is too large")


async def _send(outbox: asyncio.Queue[b.Grant], connection: web.WebSocketResponse) -> None:
    with contextlib.suppress(OSError):
        while True:
            await connection.send_str(wire.encode(await outbox.get()))


def _is_our_user(request: web.Request) -> bool:
    connection = request.get_extra_info("socket")
    is_local = connection is not None and connection.family == socket.AF_UNIX
    return is_local and places.peer_uid(connection) in (0, os.getuid())


def _kept_id(folder: str) -> str:
    path = os.path.join(folder, "id")
    if not os.path.exists(path):
        places.write_whole(path, secrets.token_hex(4))
    with open(path) as file:
        return file.read()
