"""WLCG's Tape REST API, version 1, as dCache, EOS with CTA, and StoRM serve it. Files are copied by HTTP."""

import math
import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from yarl import URL

from samrm_bs import urls
from samrm_bs.quantities import Duration
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.http import HttpStore
from samrm_bs.stores.recalls import Forgotten, Recalls, Tape, TooMany, Untold
from samrm_bs.stores.web import Refusal, WebSettings, joined

_IS_ONLINE = {"DISK": True, "DISK_AND_TAPE": True, "NONE": True, "TAPE": False, "UNAVAILABLE": False, "LOST": False}


class TapeRestSettings(WebSettings, kw_only=True):
    pin: Duration = Duration(86400)
    activity: str | None = None


class _Endpoint(Struct):
    uri: str
    version: str


class _Site(Struct):
    sitename: str
    endpoints: list[_Endpoint]


class _Accepted(Struct, rename="camel"):
    request_id: str


class _File(Struct, rename="camel"):
    path: str
    on_disk: bool | None = None  # a server gives either this or the state
    state: str | None = None
    error: str | None = None


class _Progress(Struct):
    files: list[_File]


class _Place(Struct):
    path: str
    locality: str | None = None


class TapeRestStore(HttpStore, Tape):
    Settings = TapeRestSettings
    settings: TapeRestSettings
    pins_by_request = True

    def __init__(self, settings: TapeRestSettings) -> None:
        super().__init__(settings)
        self.recalls = Recalls(self, settings, self.outage, settings.pin)
        self._site: tuple[str, URL] | None = None

    async def stage(self, sources: Sequence[str], priority: str) -> str:
        name, api = await self._discovered()
        terms: dict[str, object] = {"diskLifetime": f"PT{math.ceil(self.settings.pin)}S"}
        if activity := priority or self.settings.activity:
            terms["targetedMetadata"] = {name: {"activity": activity}}
        try:
            files = [{"path": path, **terms} for path in urls.paths(sources)]
            return str((await self._call("POST", api / "stage", _Accepted, {"files": files})).request_id)
        except Refusal as error:
            # dCache said 403 for a request that is too large before it said 413. A 403 may also be for one file.
            raise (TooMany(str(error)) if error.status == 413 else error) from None

    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        _, api = await self._discovered()
        try:
            progress = await self._call("GET", api / "stage" / request, _Progress)
        except Refusal as error:
            raise (Forgotten(str(error)) if error.status in (400, 404, 410) else Untold(str(error))) from None
        asked = dict(zip(urls.paths(sources), sources, strict=True))
        news: dict[str, FetchError | None] = {}
        for file in progress.files:
            if source := asked.get(re.sub("/+", "/", file.path)):
                if file.on_disk or file.state == "COMPLETED":
                    news[source] = None
                elif file.state in ("FAILED", "CANCELLED", "CANCELED") or (file.error and file.state is None):
                    news[source] = FetchError(f"its recall failed: {file.error or file.state}")
        return news

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        """A server may answer a long list in part, and is then asked about the rest."""
        _, api = await self._discovered()
        found: dict[str, bool] = {}
        untold, most = dict(zip(urls.paths(sources), sources, strict=True)), self.settings.batch
        while some := list(islice(untold, most)):
            try:
                places = await self._call("POST", api / "archiveinfo", list[_Place], {"paths": some})
            except Refusal as error:
                if error.status != 413 or len(some) == 1:
                    break
                most = len(some) // 2
                continue
            told = {re.sub("/+", "/", place.path): place.locality for place in places}
            for path in [path for path in some if path in told] or some:
                source = untold.pop(path)
                if (is_online := _IS_ONLINE.get(told.get(path) or "")) is not None:
                    found[source] = is_online
        return found

    readable = online

    async def cancel(self, request: str, sources: Sequence[str]) -> None:
        await self._tell(sources, "stage", request, "cancel")

    async def unpin(self, request: str, sources: Sequence[str]) -> None:
        await self._tell(sources, "release", request)

    async def _tell(self, sources: Sequence[str], *route: str) -> None:
        _, api = await self._discovered()
        async with self.web.request("POST", api.joinpath(*route), {"paths": urls.paths(sources)}):
            pass

    async def _discovered(self) -> tuple[str, URL]:
        if self._site is None:
            server = URL(urls.split(self.settings.root)[0])
            try:
                site = await self._call("GET", server / ".well-known" / "wlcg-tape-rest-api", _Site)
            except Refusal as error:
                raise StoreDown(f'it has no Tape REST API ({error}); for a plain server use kind = "http"') from None
            for endpoint in site.endpoints:
                if endpoint.version == "v1":
                    self._site = (site.sitename, joined(server, endpoint.uri.rstrip("/")))
        if self._site is None:
            raise StoreDown("it offers no version 1 of the Tape REST API")
        return self._site

    async def _call(self, method: str, url: URL, shape: type[Any], body: object = None) -> Any:
        async with self.web.request(method, url, body) as response:
            try:
                return msgspec.json.decode(await response.read(), type=shape)
            except msgspec.DecodeError as error:
                raise StoreDown(f"{url.origin()} does not speak the Tape REST API: {error}") from None
