"""A plain HTTP or WebDAV server."""

import asyncio
import contextlib
import re
from collections.abc import Sequence

from samrm_bs.stores.base import Facts
from samrm_bs.stores.errors import FetchError
from samrm_bs.stores.remote import RemoteStore
from samrm_bs.stores.web import Web, WebSettings, address_of

INSPECTIONS_AT_ONCE, WRITTEN_AT_ONCE = 16, 4 << 20


class HttpStore(RemoteStore):
    Settings = WebSettings

    def __init__(self, settings: WebSettings) -> None:
        super().__init__(settings)
        self.web = Web(settings)

    async def inspect(self, sources: Sequence[str]) -> dict[str, Facts | FetchError]:
        found: dict[str, Facts | FetchError] = {}
        waiting = iter(sources)

        async def ask() -> None:
            for source in waiting:
                try:
                    found[source] = await self._facts(source)
                except FetchError as error:
                    found[source] = error

        askers = [asyncio.create_task(ask()) for _ in range(INSPECTIONS_AT_ONCE)]
        with contextlib.ExitStack() as afterwards:
            for asker in askers:
                afterwards.callback(asker.cancel)
            await asyncio.gather(*askers)
        return found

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

    async def download(self, source: str, dest: str) -> None:
        async with self.web.request("GET", address_of(source)) as response:
            with open(dest, "wb") as file:
                blocks, size = [], 0
                async for block in response.content.iter_any():
                    blocks.append(block)
                    if (size := size + len(block)) >= WRITTEN_AT_ONCE:
                        await asyncio.to_thread(file.writelines, blocks)
                        blocks, size = [], 0
                file.writelines(blocks)

    async def close(self) -> None:
        await super().close()
        await self.web.close()
