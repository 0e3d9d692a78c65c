"""One peer, as a store: follow what it holds, and copy from it."""

import asyncio
import contextlib
import logging
import os
import time
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Iterable

import aiohttp
import msgspec
from yarl import URL

from samrm_bs import wire
from samrm_bs.config import Config, StoreSettings
from samrm_bs.errors import one_line
from samrm_bs.peers import messages as p
from samrm_bs.peers.directory import Directory
from samrm_bs.peers.download import Download, NotHeld, PeerRequest
from samrm_bs.policy.messages import Owner
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.errors import FetchError

STREAMS = 4  # for each owner, so that no one's files wait behind another's
FIRST_CONTACT = 3.0  # by then our card has reached the peer, and a refusal means something
SILENT_PULSES, RETRY_EVERY, CONNECT_SECONDS = 5, 0.5, 3.0
STALL_SECONDS, REST_AFTER_STALL = 30.0, 60.0
log = logging.getLogger(__name__)


class Unusable(Exception):
    """The peer cannot be used just now."""


class Stalled(Unusable):
    pass


class Remote(Store):
    uses_meter = True

    def __init__(
        self, name: str, config: Config, directory: Directory, changed: Callable[[Iterable[p.Tag]], Awaitable[None]]
    ) -> None:
        """`changed` is told the tags that have entered or left `holds`."""
        peer = config.peers[name]
        super().__init__(StoreSettings(kind="peer", root="", uses=peer.uses, cost=peer.cost))
        self.name = name
        self.roots = {store: config.stores[store].root for store in peer.stores}
        self.holds: set[p.Tag] = set()
        self.trouble = "it has yet to be reached"
        self.counts = Counter(
            dict.fromkeys(("files fetched", "bytes fetched", "files sent", "bytes sent", "misses"), 0)
        )
        self._logged, self._began = self.trouble, time.monotonic()
        self._directory = directory
        self._changed = changed
        self._line: tuple[aiohttp.ClientSession, URL] | None = None
        self._streams: dict[Owner, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(STREAMS))
        self._copying: dict[Download, asyncio.Timeout] = {}  # with the means to cut it off
        self.has_caught_up = False

    def counters(self) -> dict[str, int]:
        return {"files held": len(self.holds), **self.counts}

    async def follow(self) -> None:
        while True:
            rest = RETRY_EVERY
            try:
                await self._converse()
            except Stalled as error:  # or the same files would go back to it at once
                self._note(str(error))
                rest = REST_AFTER_STALL
            except Unusable as error:
                self._note(str(error))
            except (OSError, aiohttp.ClientError, TypeError, ValueError, msgspec.DecodeError):
                self._note("the connection was lost")
            held, self.holds, self._line, self.has_caught_up = self.holds, set(), None, False
            while self._copying:
                self._copying.popitem()[1].reschedule(0)
            await self._changed(held)
            await asyncio.sleep(rest)

    def _note(self, trouble: str) -> None:
        self.trouble = trouble
        if trouble != self._logged and (not trouble or time.monotonic() - self._began > FIRST_CONTACT):
            self._logged = trouble
            log.log(logging.WARNING if trouble else logging.INFO, "the peer %s: %s", self.name, trouble or "joined")

    def _usable_card(self) -> p.Card:
        if fault := self._directory.fault_of(self.settings.uses):
            raise Unusable(f"[peers.{self.name}] {fault}")
        card = self._directory.card(self.name)
        if card is None or not (card.hosts and card.fingerprint):
            raise Unusable("no station of that name with [peers] has joined the brokers")
        return card

    async def _converse(self) -> None:
        card = self._usable_card()
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=aiohttp.Fingerprint(bytes.fromhex(card.fingerprint)), limit=0),
            headers={"Authorization": f"Peer {self._directory.credential_for(self.name)}"},
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            read_bufsize=1 << 19,
        ) as session:
            socket, base = await _connect(session, card)
            self._check(wire.decode(await _next_message(socket), p.Greeting))
            self._line = session, base.with_path(p.COPY_PATH)
            while True:
                news = msgspec.msgpack.decode(await _next_message(socket), type=p.News)
                self.holds.update(news.held)
                self.holds.difference_update(news.gone)
                await self._changed([*news.held, *news.gone])
                self.has_caught_up = not news.is_catching_up
                self._usable_card()
                if any(download.seconds_stalled() > STALL_SECONDS for download in self._copying):
                    raise Stalled(f"a copy from it stood still for {STALL_SECONDS:.0f} s")

    def _check(self, greeting: p.Greeting) -> None:
        if greeting.refusal:
            raise Unusable(f"it refuses {self._directory.own_name}: {one_line(greeting.refusal)[:300]}")
        unshared = (store for store, root in self.roots.items() if greeting.roots.get(store) != root)
        self._note("; ".join(f"it shares no store {store} with the root {self.roots[store]}" for store in unshared))

    async def copy(self, request: Request) -> None:
        assert isinstance(request, PeerRequest)
        tag = p.Version.of(request.file).tag()
        async with self._streams[request.owner]:
            if self._line is None or tag not in self.holds:
                raise FetchError("it no longer holds the file")
            download = Download(request)
            try:
                async with asyncio.timeout(None) as self._copying[download]:
                    await download.run(*self._line)
            except NotHeld:
                self.holds.discard(tag)
                raise
            except (aiohttp.ClientError, TimeoutError):
                raise FetchError("the connection was lost") from None
            finally:
                self._copying.pop(download, None)


async def _connect(session: aiohttp.ClientSession, card: p.Card) -> tuple[aiohttp.ClientWebSocketResponse, URL]:
    causes = []
    for host in card.hosts:
        base = URL.build(scheme="https", host=host, port=card.port)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await session.ws_connect(base.with_path(p.NEWS_PATH)), base
        except aiohttp.ServerFingerprintMismatch:
            causes.append(f"{host}:{card.port} has another certificate than the brokers vouch for")
        except (OSError, aiohttp.ClientError) as error:
            number = getattr(error, "errno", None) or 0
            causes.append(f"{host}:{card.port}: {os.strerror(number) if number > 1 else 'no answer'}")
    raise Unusable(f"it cannot be reached: {'; '.join(causes)}")


async def _next_message(socket: aiohttp.ClientWebSocketResponse) -> bytes:
    """Silence is counted in pulses, so that a long task of our own does not pass for the peer's."""
    for _ in range(SILENT_PULSES):
        with contextlib.suppress(TimeoutError):
            return await socket.receive_bytes(timeout=p.PULSE)
    raise Unusable("it does not answer")
