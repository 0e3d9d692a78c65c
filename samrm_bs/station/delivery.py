"""Bring one file from its store into the cache: under a temporary name, checked, flushed, and then renamed."""

import asyncio
import contextlib
import os
import secrets
import shutil
import stat
import threading
from dataclasses import replace

from samrm_bs import checksums, urls
from samrm_bs.config import Config
from samrm_bs.errors import SamError, cause
from samrm_bs.station import permissions
from samrm_bs.station.copies import Copies
from samrm_bs.station.records import FileRecord
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.errors import FetchError


class Delivery:
    def __init__(self, config: Config, copies: Copies) -> None:
        self.incoming = f"{copies.root}/incoming"
        self._config = config
        self._copies = copies
        self._folders = threading.Lock()

    def open(self) -> None:
        """Clear away what a former run left half done."""
        if all(store.in_place for store in self._config.stores.values()):
            return
        try:
            os.makedirs(os.path.dirname(self._copies.root), exist_ok=True)
            self._copies.make_folder(self._copies.root)
            shutil.rmtree(self.incoming, ignore_errors=True)
            self._copies.make_folder(self.incoming, 0o700)
        except OSError as error:
            raise SamError(f"cannot use the cache folder {cause(error)}") from None

    async def close(self) -> None:
        shutil.rmtree(self.incoming, ignore_errors=True)

    def notes(self, store: str) -> list[str]:
        """Return what `samrm why` has to say about this store's transfers."""
        return []

    async def deliver(self, store: Store, request: Request, file: FileRecord) -> None:
        """It may be cancelled at any point, and then leaves nothing in `incoming`."""
        temporary = f"{self.incoming}/{secrets.token_hex(8)}"
        try:
            os.makedirs(self.incoming, 0o700, exist_ok=True)  # a purge of the scratch disk may have taken it
            await store.fetch(replace(request, dest=temporary))
            await asyncio.to_thread(self._check_and_place, file, temporary)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temporary)

    async def remove(self, key: str) -> None:
        await asyncio.to_thread(self._remove, key)

    def _check_and_place(self, file: FileRecord, temporary: str) -> None:
        if not os.path.lexists(temporary):
            raise FetchError("it reported success but wrote no file")
        facts = os.lstat(temporary)
        if not stat.S_ISREG(facts.st_mode) or not (
            urls.is_url(file.source) or os.path.realpath(file.source) == file.source
        ):
            raise FetchError("a link has taken the file's place")
        if facts.st_size != file.size:
            raise FetchError(f"the copy has {facts.st_size} bytes, not {file.size}")
        if facts.st_nlink == 1:  # a hard link shares its permissions with the source
            permissions.make_private(temporary)
        if file.checksum and (found := checksums.of_file(temporary, file.checksum.partition(":")[0])) != file.checksum:
            raise FetchError(f"the copy has the checksum {found}, not {file.checksum}")
        with open(temporary, "rb") as copy:
            os.fsync(copy.fileno())
        with self._folders:
            self._copies.place(temporary, file.key)

    def _remove(self, key: str) -> None:
        self._copies.remove(key)
        with self._folders:
            self._copies.prune(key)
