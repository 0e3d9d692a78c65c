"""HTTP requests with a store's credential, which goes only to hosts that the site has named."""

import asyncio
import contextlib
import ipaddress
import os
from collections.abc import AsyncIterator, Mapping
from typing import ClassVar
from urllib.parse import quote

import aiohttp
from yarl import URL

from samrm_bs import urls
from samrm_bs.errors import cause, one_line
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.meter import Meter
from samrm_bs.stores.remote import RemoteSettings
from samrm_bs.stores.tls import Tls

MOST_REDIRECTS, WRITTEN_AT_ONCE = 10, 4 << 20
PASSING = (408, 429, 502, 503, 504)


class WebSettings(RemoteSettings, kw_only=True):
    schemes: ClassVar[tuple[str, ...]] = ("https", "http")
    trusted: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        for server in self.servers if self.token_file else ():
            if server.scheme != "https" and not _is_loopback(server.host or ""):
                raise ValueError(f"the token would reach {server} unencrypted; use https")

    @property
    def servers(self) -> list[URL]:
        """Those that may see the token."""
        return [URL(urls.split(urls.canonical(url))[0]) for url in (self.root, *self.trusted)]


class Refusal(FetchError):
    def __init__(self, status: int, words: str) -> None:
        super().__init__(words)
        self.status = status


def address_of(source: str) -> URL:
    server, path = urls.split(source)
    return URL(server + quote(os.fsencode(path)), encoded=True)


def joined(base: URL, reference: str) -> URL:
    try:
        url = base.join(URL(reference, encoded=True))
        _origin(url)
    except ValueError:
        raise FetchError(f"{base.origin()} points to a malformed address") from None
    return url


async def save(response: aiohttp.ClientResponse, dest: str, meter: Meter | None) -> None:
    """One part is written, in a thread, while the next arrives."""
    if meter and response.connection and (transport := response.connection.transport):
        meter.hold_back(transport)
    with open(dest, "wb") as file:
        blocks: list[bytes] = []
        size, writing = 0, None
        try:
            async for block in response.content.iter_any():
                blocks.append(block)
                if meter:
                    await meter.count(len(block))
                if (size := size + len(block)) >= WRITTEN_AT_ONCE:
                    if writing:
                        await asyncio.shield(writing)
                    writing = asyncio.get_running_loop().run_in_executor(None, file.writelines, blocks)
                    blocks, size = [], 0
        finally:
            if writing:
                await writing
        file.writelines(blocks)


class Web:
    def __init__(self, settings: WebSettings) -> None:
        self._settings = settings
        self._trusted = {_origin(server) for server in settings.servers}
        self._session: aiohttp.ClientSession | None = None
        self._tls = Tls(settings.certificate, settings.authorities)

    @contextlib.asynccontextmanager
    async def request(
        self,
        method: str,
        url: URL,
        json: object = None,
        headers: Mapping[str, str] | None = None,
        meter: Meter | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a successful response. Messages name only servers, since a redirect's URL may hold a secret."""
        try:
            for _ in range(MOST_REDIRECTS):
                token = self._token() if _origin(url) in self._trusted else None
                sent = {**(headers or {}), **({"Authorization": f"Bearer {token}"} if token else {})}
                context, has_answered = self._tls.context() if url.scheme == "https" else True, False
                async with self._open().request(
                    method,
                    url,
                    json=json,
                    headers=sent,
                    allow_redirects=False,
                    ssl=context,
                    read_bufsize=meter.lead // 4 if meter else None,
                ) as response:
                    has_answered = True
                    if response.status in (301, 302, 303, 307, 308) and "Location" in response.headers:
                        url = joined(url, response.headers["Location"])
                    elif response.status >= 300:
                        raise await self.failure(response, url, token)
                    else:
                        yield response
                        return
        except aiohttp.ClientConnectorError as error:
            raise StoreDown(f"cannot connect to {url.origin()}: {self._tls.why_not(error.os_error)}") from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError):
            raise FetchError("the server redirects to an address that is not HTTP") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # In TLS 1.3 a server turns a client down only after the handshake seems to be over.
            may_be_refusal = url.scheme == "https" and not (has_answered or isinstance(error, TimeoutError))
            words = f"the connection to {url.origin()} was lost ({type(error).__name__})"
            raise StoreDown(f"{words}; {self._tls.advice(error)}" if may_be_refusal else words) from None
        raise FetchError(f"the server redirects more than {MOST_REDIRECTS} times")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def failure(self, response: aiohttp.ClientResponse, url: URL, token: str | None) -> Exception:
        words = f"{url.origin()} answers {response.status} {response.reason}"
        with contextlib.suppress(ValueError, LookupError, TypeError, aiohttp.ContentTypeError):
            problem = await response.json(content_type="application/problem+json")
            words += f": {one_line(str(problem.get('detail') or problem['title']))[:300]}" if problem else ""
        words = words.replace(token, "TOKEN") if token else words
        if response.status != 401:
            return StoreDown(words) if response.status in PASSING else Refusal(response.status, words)
        if self._settings.token_file and not token:
            return StoreDown(
                f'{words}; if it may see the token, add to the store\'s section: trusted = ["{url.origin()}"]'
            )
        credential = self._settings.token_file or self._settings.certificate
        return StoreDown(
            f"{words}; {f'{credential} may have expired' if credential else 'it needs a token_file or certificate'}"
        )

    def _open(self) -> aiohttp.ClientSession:
        seconds = self._settings.timeout
        self._session = self._session or aiohttp.ClientSession(
            timeout=aiohttp.ClientTimeout(sock_connect=seconds, sock_read=seconds),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"Accept-Encoding": "identity"},
            auto_decompress=False,
            read_bufsize=1 << 20,
        )
        return self._session

    def _token(self) -> str | None:
        """It is read for each request, so a renewed one is used at once."""
        if self._settings.token_file is None:
            return None
        try:
            with open(self._settings.token_file, errors="replace") as file:
                token = file.read().strip()
        except OSError as error:
            raise StoreDown(f"cannot read the token {cause(error)}") from None
        if not (token and token.isascii() and token.isprintable()):
            raise StoreDown(f"{self._settings.token_file} holds no token")
        return token


def _origin(url: URL) -> tuple[str, str | None, int | None]:
    return url.scheme, url.host, url.port


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
