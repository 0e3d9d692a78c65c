"""Learn of many objects: by listing where they lie close together, and by HEAD where they do not."""

import asyncio
import bisect
import contextlib
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal

from samrm_bs.stores.base import Facts
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.remote import for_each
from samrm_bs.stores.s3_client import CALLS_AT_ONCE, S3Client, S3Refusal

WORTH_A_LISTING = 16  # a page is priced like a dozen HEADs
_ARCHIVES, _TIERING = ("GLACIER", "DEEP_ARCHIVE"), "INTELLIGENT_TIERING"
State = Literal["online", "archived", "restoring", "restored"]


@dataclass(frozen=True, slots=True)
class S3Object:
    facts: Facts
    storage_class: str
    state: State | None  # a listing does not always tell

    @property
    def is_readable(self) -> bool:
        return self.state in ("online", "restored")

    @property
    def is_tiered(self) -> bool:
        return self.storage_class == _TIERING


class Bucket:
    def __init__(self, client: S3Client, name: str) -> None:
        self.name = name
        self.counts = {"listings": 0, "heads": 0}
        self._client = client
        self._threads = ThreadPoolExecutor(CALLS_AT_ONCE)
        self._lists_restores = False

    async def in_thread(self, call: Callable[[], Any]) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._threads, call)

    async def call(self, operation: str, **arguments: object) -> Any:
        return await self.in_thread(partial(self._client.call, operation, Bucket=self.name, **arguments))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def survey(self, keys: Sequence[str], needs_states: bool = True) -> dict[str, S3Object | FetchError]:
        listed = await self._listed(sorted(set(keys)))
        known = {key: found for key, found in listed.items() if found.state or not needs_states}
        return known | await for_each([key for key in keys if key not in known], self._head, CALLS_AT_ONCE)

    async def _listed(self, keys: list[str]) -> dict[str, S3Object]:
        """After a page that was not worth its price, ever more keys are passed over."""
        found: dict[str, S3Object] = {}
        wanted, first, passed_over = set(keys), 0, WORTH_A_LISTING
        while len(keys) - first >= WORTH_A_LISTING:
            prefix = os.path.commonprefix([keys[first], keys[-1]])  # noqa: RUF071 (S3's prefixes are not folders)
            try:
                page = await self._page(Prefix=prefix, StartAfter=keys[first][:-1])
            except FetchError:  # reading may be allowed where listing is not
                break
            entries = page.get("Contents", [])
            self._lists_restores |= any("RestoreStatus" in entry for entry in entries)
            hits = {entry["Key"]: self._from_listing(entry) for entry in entries if entry["Key"] in wanted}
            found |= hits
            if not (page.get("IsTruncated") and entries):
                break
            beyond = bisect.bisect_right(keys, entries[-1]["Key"])
            if beyond - first < WORTH_A_LISTING:
                beyond, passed_over = first + passed_over, 2 * passed_over
            first = beyond
        return found

    async def _page(self, **arguments: object) -> Any:
        self.counts["listings"] += 1
        return await self.call("list_objects_v2", OptionalObjectAttributes=["RestoreStatus"], **arguments)

    def _from_listing(self, entry: dict[str, Any]) -> S3Object:
        storage_class = entry.get("StorageClass", "")
        state: State | None = "online"
        if restore := entry.get("RestoreStatus"):
            state = "restoring" if restore.get("IsRestoreInProgress") else "restored"
        elif storage_class in (*_ARCHIVES, _TIERING):
            state = "archived" if self._lists_restores and storage_class != _TIERING else None
        return S3Object(_facts(entry["Size"], entry.get("ETag"), entry.get("LastModified")), storage_class, state)

    async def _head(self, key: str) -> S3Object:
        self.counts["heads"] += 1
        try:
            head = await self.call("head_object", Key=key)
        except S3Refusal as refusal:
            if refusal.code != "404":
                await self.require_service()  # the answer to a HEAD has no body to say why
            raise
        if "ContentLength" not in head:
            raise FetchError("the server does not tell its size")
        storage_class = head.get("StorageClass", "")
        state: State = "online"
        if storage_class in _ARCHIVES or head.get("ArchiveStatus"):
            restore = head.get("Restore", "")
            state = "restored" if '"false"' in restore else "restoring" if restore else "archived"
        return S3Object(_facts(head["ContentLength"], head.get("ETag"), head.get("LastModified")), storage_class, state)

    async def require_service(self) -> None:
        """Raise StoreDown if the fault is the server's or the credential's."""
        with contextlib.suppress(FetchError):
            if "Name" not in await self._page(MaxKeys=1):
                raise StoreDown("its endpoint does not speak S3")


def _facts(size: int, etag: str | None, modified: datetime | None) -> Facts:
    """A listing gives a finer time than a HEAD, and both must give the same stamp."""
    tag = (etag or "").strip('"')
    return Facts(size, f"{tag} {int(modified.timestamp()) if modified else ''}".strip())
