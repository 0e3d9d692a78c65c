"""Check the files that a user lists against their stores. This blocks, so it runs in a thread."""

import functools
import os
import secrets
import stat
from collections.abc import Mapping

from samrm_bs import checksums
from samrm_bs.config import Config
from samrm_bs.errors import Forbidden, SamError, cause, shown
from samrm_bs.protocol import ListedFile
from samrm_bs.quantities import counted, format_size
from samrm_bs.station.permissions import READ, Reader
from samrm_bs.station.records import FileRecord
from samrm_bs.stores.base import Store


def cache_need(files: list[FileRecord]) -> int:
    return sum(file.size for file in files if file.store)


class Inspector:
    """Looks at sources on behalf of one user, for one dataset."""

    def __init__(self, config: Config, stores: Mapping[str, Store], uid: int) -> None:
        self._config = config
        self._stores = stores
        self._reader = Reader(uid)
        self._real_folder = functools.cache(os.path.realpath)
        self._is_mounted = functools.cache(os.path.isdir)
        self._once = secrets.token_hex(8)

    def describe(self, listed: ListedFile) -> FileRecord:
        folder, name = os.path.split(listed.source or listed.path)
        if not folder.startswith("/") or "\0" in listed.path + folder + name or not name.strip("."):
            raise SamError(f"{shown(listed.path)} is not the absolute path of a file")
        if listed.source is None and self._config.store_of(listed.path) is None:
            return FileRecord(listed.path, listed.size or 0)
        source = os.path.join(self._real_folder(folder), name)
        if os.path.islink(source):
            source = os.path.realpath(source)
        store = self._config.store_of(source)
        if store is None or os.path.basename(listed.path) in ("", ".", ".."):
            raise SamError(f"{shown(listed.path)} lies outside the roots of the running station's stores")
        checksum = listed.checksum and checksums.normalised(listed.checksum)
        file = FileRecord(listed.path, listed.size or 0, store, source, listed.volume, listed.position or 0, checksum)
        self.require_fit([file])
        if self._is_mounted(self._config.stores[store].root):
            self._describe_by_namespace(file, listed.size)
        else:
            self._describe_remote(file, store, listed.size)
        if place := self._stores[store].locate(source):
            file.volume, file.position = place
        return file

    def describe_again(self, file: FileRecord) -> FileRecord:
        if file.store is None:
            return file
        settings = self._config.stores.get(file.store)
        size = None if settings and self._is_mounted(settings.root) else file.size
        return self.describe(ListedFile(file.path, file.source, size, file.volume, file.position, file.checksum))

    def require_fit(self, files: list[FileRecord], shared: int = 0, is_whole: bool = False) -> None:
        need, capacity = cache_need(files), self._config.cache.size
        if need + shared <= capacity:
            return
        what = shown(files[0].path)
        if len(files) > 1:
            what = f"the {'whole dataset' if is_whole else f'unit of {what}'}, {counted(len(files), 'file')},"
        beside = f" with {format_size(shared)} of --with inputs" if shared else ""
        raise SamError(f"{what} is {format_size(need)}{beside}: larger than the cache of {format_size(capacity)}")

    def _describe_by_namespace(self, file: FileRecord, listed_size: int | None) -> None:
        try:
            reachable, by_everyone = self._reader.folder_rights(os.path.dirname(file.source))
            facts = os.stat(file.source) if reachable else None
        except (FileNotFoundError, NotADirectoryError):
            raise SamError(f"{shown(file.path)} does not exist in the store {file.store}") from None
        except OSError as error:
            raise SamError(f"the station cannot look at {cause(error)}") from None
        readable, public = self._reader.rights(file.source, facts, READ) if facts else (False, False)
        if facts is None or not readable:
            raise Forbidden(f"you may not read {shown(file.path)}")
        if not stat.S_ISREG(facts.st_mode):
            raise SamError(f"{shown(file.path)} is not a regular file")
        if listed_size not in (None, facts.st_size):
            raise SamError(f"{shown(file.path)} has {facts.st_size} bytes, but the dataset says {listed_size}")
        file.size, file.stamp, file.public = facts.st_size, str(facts.st_mtime_ns), public and by_everyone

    def _describe_remote(self, file: FileRecord, store: str, listed_size: int | None) -> None:
        settings = self._config.stores[store]
        unseen = f"the root of the store {store}, {settings.root}, is not a folder on the station's host"
        if self._reader.uid not in (0, os.getuid()) and not self._reader.is_in_any(settings.readers):
            raise Forbidden(f"{unseen}, and you are in none of the groups that its 'readers' names")
        if listed_size is None:
            raise SamError(f"{unseen}, so the dataset must give the size of {shown(file.path)}")
        # With no checksum there is no telling that the source is unchanged, so no other project shares it.
        file.stamp = file.checksum or self._once
