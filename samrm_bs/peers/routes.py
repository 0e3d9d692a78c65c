"""What a station serves to its peers. No path from a request is ever opened: it can only select a cached copy."""

import asyncio
import contextlib
import os
from collections import defaultdict
from typing import BinaryIO, TypeVar

import msgspec
from aiohttp import web
from aiohttp.http import HttpProcessingError

from samrm_bs import wire
from samrm_bs.errors import Forbidden, NotFound, SamError, shown
from samrm_bs.peers import messages as p
from samrm_bs.station.core import Station

BLOCK_BYTES = 1 << 20
HEARTBEAT = 120.0  # a peer that is taking in a large project is silent for long
T = TypeVar("T")


class PeerRoutes:
    def __init__(self, station: Station) -> None:
        self._station = station
        self._peers = station.peers
        self._listening: dict[str, web.WebSocketResponse] = {}
        self._sending: dict[str, set[asyncio.Transport]] = defaultdict(set)

    def table(self) -> list[web.RouteDef]:
        return [web.get(p.NEWS_PATH, self.news), web.post(p.COPY_PATH, self.copy)]

    def _caller(self, request: web.Request) -> str:
        name, _, proof = request.headers.get("Authorization", "").removeprefix("Peer ").partition(" ")
        directory = self._peers.directory
        if directory is None or name not in self._station.config.peers:
            raise Forbidden("the station's file has no [peers] section for the caller")
        if not directory.is_proof_of(name, proof):
            raise Forbidden(f"the brokers do not vouch for the caller as {name}")
        return name

    async def news(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(timeout=0.2, heartbeat=HEARTBEAT, compress=False, max_msg_size=1024)
        await socket.prepare(request)
        try:
            name = self._caller(request)
        except Forbidden as error:
            with contextlib.suppress(OSError):
                await socket.send_bytes(wire.encode(p.Greeting(refusal=str(error))).encode())
            return socket
        self._stop_sending(name)
        self._listening[name] = socket
        telling = asyncio.create_task(self._tell(request, name, socket))
        try:
            await socket.receive()  # a peer says nothing, so this is its end
        finally:
            telling.cancel()
            if self._listening[name] is socket:
                self._stop_sending(name)
        return socket

    def _stop_sending(self, name: str) -> None:
        """Copies for a peer that has gone would keep evicted files on the disk."""
        for transport in self._sending[name]:
            transport.abort()

    async def _tell(self, request: web.Request, name: str, socket: web.WebSocketResponse) -> None:
        roots = self._peers.remote(name).roots
        with contextlib.suppress(OSError, Forbidden):
            await socket.send_bytes(wire.encode(p.Greeting(roots)).encode())
            async with self._peers.shelf.news(roots) as stream:
                async for news in stream:
                    self._caller(request)  # its ticket may have been revoked
                    await socket.send_bytes(msgspec.msgpack.encode(news))
                    await asyncio.sleep(0)
        await socket.close()

    async def copy(self, request: web.Request) -> web.StreamResponse:
        """The body's first line names the copy. Each further line says up to which byte it may be sent."""
        remote = self._peers.remote(self._caller(request))
        version = await _next_line(request, p.Version)
        if version.store not in remote.roots:
            raise Forbidden(f"the store {shown(version.store)} is not shared with {remote.name}")
        file, checksum = await self._open(version)
        response = web.StreamResponse(headers={p.CHECKSUM_HEADER: checksum} if checksum else {})
        response.content_length = version.size
        with file:  # once it is open, an eviction takes only its name
            if transport := request.transport:
                self._sending[remote.name].add(transport)
                try:
                    await response.prepare(request)
                    await _send(file, version.size, request, response)
                    remote.counts.update({"files sent": 1, "bytes sent": version.size})
                except (OSError, SamError):
                    transport.abort()
                finally:
                    self._sending[remote.name].discard(transport)
        return response

    async def _open(self, version: p.Version) -> tuple[BinaryIO, str | None]:
        shelf, books = self._peers.shelf, self._station.books
        if key := shelf.key_of(version):
            record = books.copies.known[key]
            with contextlib.suppress(OSError):
                file = await asyncio.to_thread(_open_whole, books.copies.path_for_job(record), version.size)
                if shelf.key_of(version) == key:  # or the name may be another version's by now
                    return file, record.checksum
                file.close()
        raise NotFound("the station holds no such copy")


def _open_whole(path: str, size: int) -> BinaryIO:
    file = open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")  # noqa: SIM115
    if os.fstat(file.fileno()).st_size != size:
        file.close()
        raise OSError("its size has changed")
    return file


async def _next_line(request: web.Request, shape: type[T]) -> T:
    try:
        return wire.decode(await request.content.readline(), shape)
    except (ValueError, RecursionError, HttpProcessingError):
        raise SamError("the request is malformed") from None


async def _send(file: BinaryIO, size: int, request: web.Request, response: web.StreamResponse) -> None:
    sent = allowed = 0
    while sent < size:
        while allowed <= sent:
            allowed = min(size, await _next_line(request, int))
        block = await asyncio.to_thread(file.read, min(allowed - sent, BLOCK_BYTES))
        if not block:
            raise OSError("it has been cut short")
        await response.write(block)
        sent += len(block)
