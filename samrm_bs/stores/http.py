"""A plain HTTP or WebDAV server."""

import re
from collections.abc import Sequence

from samrm_bs.stores.base import Facts
from samrm_bs.stores.errors import FetchError
from samrm_bs.stores.meter import Meter
from samrm_bs.stores.remote import RemoteStore, for_each
from samrm_bs.stores.web import Web, WebSettings, address_of, save

INSPECTIONS_AT_ONCE = 16


class HttpStore(RemoteStore):
    Settings = WebSettings

    def __init__(self, settings: WebSettings) -> None:
        super().__init__(settings)
        self.web = Web(settings)

    async def inspect(self, sources: Sequence[str]) -> dict[str, Facts | FetchError]:
        return await for_each(sources, self._facts, INSPECTIONS_AT_ONCE)

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        return dict.fromkeys(sources, True)

    async def _facts(self, source: str) -> Facts:
        async with self.web.request("HEAD", address_of(source), headers={"Want-Digest": "adler32"}) as response:
            if response.url.path.endswith("/"):
                raise FetchError("it is a folder")
            if response.content_length is None:
                raise FetchError("the server does not tell its size")
            digest = re.search(r"(?i)\badler32=([0-9a-f]{1,8})\b", response.headers.get("Digest", ""))
            stamp = "".join(response.headers.get(name, "") for name in ("ETag", "Last-Modified"))
            return Facts(response.content_length, stamp, digest and f"adler32:{digest[1].lower().zfill(8)}")

    async def download(self, source: str, dest: str, meter: Meter | None) -> None:
        async with self.web.request("GET", address_of(source), meter=meter) as response:
            await save(response, dest, meter)

    async def close(self) -> None:
        await super().close()
        await self.web.close()
