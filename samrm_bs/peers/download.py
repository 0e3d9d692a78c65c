"""One copy from a peer, which sends each part only when the broker has granted it."""

import asyncio
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

import aiohttp
from yarl import URL

from samrm_bs import checksums, wire
from samrm_bs.errors import SamError
from samrm_bs.peers import messages as p
from samrm_bs.policy.messages import Owner
from samrm_bs.station.records import FileRecord
from samrm_bs.stores.base import Request
from samrm_bs.stores.errors import FetchError
from samrm_bs.stores.meter import Meter
from samrm_bs.stores.web import save

MOST_UNDER_WAY = 16 << 20  # granted and not yet here: enough for a long round trip, and little to lose to a slow peer


@dataclass(frozen=True, slots=True, kw_only=True)
class PeerRequest(Request):
    file: FileRecord
    owner: Owner


class NotHeld(FetchError):
    pass


class Download:
    def __init__(self, request: PeerRequest) -> None:
        self._request = request
        self._version = p.Version.of(request.file)
        self._reply: aiohttp.ClientResponse | None = None
        self._allowed = 0
        self._last_seen = (0, time.monotonic())

    @property
    def _received(self) -> int:
        return self._reply.content.total_bytes if self._reply else 0

    def seconds_stalled(self) -> float:
        """Call it now and then. Waiting for the broker does not count."""
        if self._received >= self._allowed or self._received != self._last_seen[0]:
            self._last_seen = self._received, time.monotonic()
        return time.monotonic() - self._last_seen[1]

    async def run(self, session: aiohttp.ClientSession, url: URL) -> None:
        size, meter, dest = self._version.size, self._request.meter, self._request.dest or ""
        if meter:
            await meter.begin()
        self._allowed = min(size, meter.lead) if meter else size
        order = f"{wire.encode(self._version)}\n{self._allowed}\n".encode()
        body = self._allow_more(order, meter) if meter and self._allowed < size else order
        async with session.post(url, data=body, allow_redirects=False) as reply:
            self._reply = reply
            if reply.status == 404:
                raise NotHeld("it no longer holds the file")
            if reply.status != 200 or reply.content_length != size:
                raise FetchError(f"it answers {reply.status}, with {reply.content_length} bytes")
            await save(reply, dest, None)
        if (told := reply.headers.get(p.CHECKSUM_HEADER)) and not self._request.file.checksum:
            await asyncio.to_thread(_require_checksum, dest, told)  # our own is checked on delivery

    async def _allow_more(self, order: bytes, meter: Meter) -> AsyncIterator[bytes]:
        """Reading slowly would not do, since the sockets' buffers take many megabytes."""
        yield order
        while self._allowed < self._version.size:
            while self._allowed - self._received >= MOST_UNDER_WAY:
                await asyncio.sleep(0.01)
            await meter.count(meter.lead)
            self._allowed = min(self._version.size, self._allowed + meter.lead)
            yield b"%d\n" % self._allowed


def _require_checksum(path: str, given: str) -> None:
    try:
        expected = checksums.normalised(given)
    except SamError as error:
        raise FetchError(str(error)) from None
    if (found := checksums.of_file(path, expected.partition(":")[0])) != expected:
        raise FetchError(f"the copy has the checksum {found}, not {expected}")
