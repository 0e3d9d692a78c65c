"""S3, with restores from its archive classes. botocore signs and asks; the bytes come as from any HTTP server."""

import asyncio
import base64
import contextlib
import re
from collections.abc import Mapping, Sequence
from functools import partial

import aiohttp
from yarl import URL

from samrm_bs import checksums, urls
from samrm_bs.stores.base import Facts
from samrm_bs.stores.errors import FetchError
from samrm_bs.stores.meter import Meter
from samrm_bs.stores.recalls import Recalls, Tape
from samrm_bs.stores.remote import RemoteStore, for_each
from samrm_bs.stores.s3_client import CALLS_AT_ONCE, S3Client, S3Refusal, S3Settings
from samrm_bs.stores.s3_objects import Bucket, S3Object
from samrm_bs.stores.web import Web, save

_DIGEST_BYTES = {"crc32": 4, "sha256": 32, "sha1": 20}
_LONGEST_ERROR = 1 << 16


class _S3Web(Web):
    def __init__(self, settings: S3Settings, client: S3Client) -> None:
        super().__init__(settings)
        self._client = client

    async def failure(self, response: aiohttp.ClientResponse, url: URL, token: str | None) -> Exception:
        body = (await response.content.read(_LONGEST_ERROR)).decode(errors="replace")
        told = dict(re.findall("<(Code|Message)>([^<]*)<", body))
        return self._client.meaning(response.status, told.get("Code", ""), told.get("Message", ""))


class S3Store(RemoteStore, Tape):
    Settings = S3Settings
    settings: S3Settings

    def __init__(self, settings: S3Settings) -> None:
        super().__init__(settings)
        if settings.restore:
            self.recalls = Recalls(self, settings, self.outage, settings.days * 86400 if settings.stream else None)
        self._client = S3Client(settings)
        self._bucket = Bucket(self._client, urls.split(settings.root)[0].removeprefix("s3://"))
        self._web = _S3Web(settings, self._client)
        self._settled: dict[str, FetchError | None] = {}  # what `stage` has learnt, for the `query` that follows

    async def _survey(self, sources: Sequence[str], needs_states: bool = True) -> dict[str, S3Object | FetchError]:
        keys = {source: _key(source) for source in sources}
        found = await self._bucket.survey([key for key in keys.values() if key], needs_states)
        return {source: found[key] if key else FetchError("it is not an object's name") for source, key in keys.items()}

    async def inspect(self, sources: Sequence[str]) -> dict[str, Facts | FetchError]:
        found = await self._survey(sources, needs_states=False)
        return {source: told if isinstance(told, FetchError) else told.facts for source, told in found.items()}

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        found = await self._survey(sources)
        return {source: told.is_readable for source, told in found.items() if isinstance(told, S3Object)}

    async def require_service(self) -> None:
        await self._bucket.require_service()

    def default_priority(self, level: int) -> str:
        return "Standard" if level else "Bulk"

    async def stage(self, sources: Sequence[str], priority: str) -> str:
        """S3 has no requests to name, so the tier stands in for an id."""
        tier = priority or self.default_priority(0)
        self._settled |= await self._advance(sources, tier, prolongs=self.settings.stream)
        return tier

    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        settled = {source: self._settled.pop(source) for source in sources if source in self._settled}
        return settled or await self._advance(sources, request, prolongs=False)

    async def _advance(self, sources: Sequence[str], tier: str, prolongs: bool) -> dict[str, FetchError | None]:
        """Restore what is archived, also if it was replaced since it was last asked for."""
        news: dict[str, FetchError | None] = {}
        to_restore: dict[str, S3Object] = {}
        for source, told in (await self._survey(sources)).items():
            if isinstance(told, FetchError):
                news[source] = told
                continue
            if told.is_readable:
                news[source] = None
            if told.state == "archived" or (prolongs and told.state == "restored" and not told.is_tiered):
                to_restore[source] = told
        asked = await for_each(to_restore, lambda each: self._restore(each, to_restore[each], tier), CALLS_AT_ONCE)
        return {source: error for source, error in asked.items() if error} | news

    async def _restore(self, source: str, archived: S3Object, tier: str) -> None:
        if tier == "Expedited" and archived.storage_class == "DEEP_ARCHIVE":
            tier = "Standard"  # the quickest that it has
        terms: dict[str, object] = {"GlacierJobParameters": {"Tier": tier}}
        if not archived.is_tiered:  # which moves back for good
            terms["Days"] = self.settings.days
        try:
            await self._bucket.call("restore_object", Key=_key(source), RestoreRequest=terms)
        except S3Refusal as refusal:
            if refusal.code not in ("RestoreAlreadyInProgress", "ObjectAlreadyInActiveTierError"):
                raise FetchError(f"its restore was refused: {refusal}") from None

    async def unpin(self, request: str, sources: Sequence[str]) -> None:
        """A restored copy goes when its days are over, and no sooner."""
        for source in sources:
            self._settled.pop(source, None)

    async def download(self, source: str, dest: str, meter: Meter | None) -> None:
        """One GET gives one version whole, and that version's own checksum."""
        if not (key := _key(source)):
            raise FetchError("it is not an object's name")
        sign = partial(self._client.signed_url, Bucket=self._bucket.name, Key=key, ChecksumMode="ENABLED")
        url = URL(await self._bucket.in_thread(sign), encoded=True)
        async with self._web.request("GET", url, headers={"x-amz-checksum-mode": "ENABLED"}, meter=meter) as response:
            await save(response, dest, meter)
        if expected := checksum_in(response.headers, self.settings.etag_is_md5):
            found = await asyncio.to_thread(checksums.of_file, dest, expected.partition(":")[0])
            if found != expected:
                way_out = "; if its ETags are not MD5 sums, set etag_is_md5 = false" * expected.startswith("md5")
                raise FetchError(f"the copy has the checksum {found}, but the server says {expected}{way_out}")

    async def close(self) -> None:
        await super().close()
        await self._web.close()
        self._bucket.close()

    def counters(self) -> dict[str, int]:
        return super().counters() | self._bucket.counts


def checksum_in(headers: Mapping[str, str], etag_is_md5: bool) -> str | None:
    """Return a checksum of the whole object. That of an upload in parts, which ends in -N, is one of checksums."""
    for algorithm, length in _DIGEST_BYTES.items() if headers.get("x-amz-checksum-type") != "COMPOSITE" else ():
        with contextlib.suppress(ValueError):
            digest = base64.b64decode(headers.get(f"x-amz-checksum-{algorithm}", ""), validate=True)
            if len(digest) == length:
                return f"{algorithm}:{digest.hex()}"
    is_plain = headers.get("x-amz-server-side-encryption", "AES256") == "AES256"
    etag = re.fullmatch(r'"?([0-9a-f]{32})"?', headers.get("ETag", "").lower())
    return f"md5:{etag[1]}" if etag and is_plain and etag_is_md5 else None


def _key(source: str) -> str:
    """Return nothing for what cannot be a key, which is UTF-8."""
    key = urls.split(source)[1][1:]
    return "" if re.search("[\ud800-\udfff]", key) else key
