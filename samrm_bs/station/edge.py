"""What all HTTP routes share: bodies in, errors out, and no reply before the ledger holds its cause."""

import asyncio
import time
from typing import TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from samrm_bs import wire
from samrm_bs.errors import Forbidden, NotFound, SamError, StationDown
from samrm_bs.station.core import Station

LARGEST_BODY = 2 << 30
LONGEST_WAIT = 25.0
_STATUS = {NotFound: 404, Forbidden: 403, StationDown: 503}
T = TypeVar("T")


def durable_replies(station: Station) -> Middleware:
    @web.middleware
    async def middleware(request: web.Request, handler: Handler) -> web.StreamResponse:
        station.last_request = time.monotonic()
        try:
            response = await handler(request)
            await station.books.ledger.commit()
        except SamError as error:
            return reply({"error": str(error)}, _STATUS.get(type(error), 400))
        return response

    return middleware


def reply(value: object, status: int = 200) -> web.Response:
    return web.json_response(text=wire.encode(value), status=status)


async def body(request: web.Request, shape: type[T]) -> T:
    content = await request.read()
    try:
        if len(content) > 1 << 20:
            return await asyncio.to_thread(wire.decode, content, shape)
        return wire.decode(content, shape)
    except (ValueError, RecursionError) as error:
        raise SamError(f"the request is malformed: {error}") from None


def number(request: web.Request, name: str, default: float) -> float:
    text = request.query.get(name, str(default))
    if not text.replace(".", "", 1).isdecimal() or len(text) > 18:
        raise SamError(f"{name} must be a number, not {text!r}")
    return float(text)
