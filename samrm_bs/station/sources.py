"""Check the files that a user lists against their stores. All but looking up blocks, so it runs in a thread."""

import contextlib
import functools
import os
import secrets
import stat
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from samrm_bs import checksums, urls
from samrm_bs.config import Config
from samrm_bs.errors import Forbidden, SamError, cause, shown
from samrm_bs.protocol import ListedFile
from samrm_bs.quantities import counted, format_size
from samrm_bs.station.permissions import READ, Reader
from samrm_bs.station.records import FileRecord
from samrm_bs.stores.base import Facts, Store
from samrm_bs.stores.errors import FetchError, StoreDown


class TooLarge(SamError):
    """It can never fit on its disk."""


def cache_need(files: list[FileRecord]) -> int:
    return sum(file.size for file in files if file.store)


def needs(config: Config, files: Iterable[FileRecord]) -> Counter[str | None]:
    """Return the bytes that the files take in each staging store and, under None, in the cache."""
    sizes: Counter[str | None] = Counter()
    for file in files:
        if file.store:
            sizes[file.store if config.stores[file.store].in_place else None] += file.size
    return sizes


def disk_name(staging_store: str | None) -> str:
    return f"the store {staging_store}'s capacity" if staging_store else "the cache"


def _contradict(one: str | None, other: str | None) -> bool:
    return bool(one and other and one != other and one.partition(":")[0] == other.partition(":")[0])


class Inspector:
    """Looks at sources on behalf of one user, for one dataset."""

    def __init__(self, config: Config, stores: Mapping[str, Store], uid: int) -> None:
        self._config = config
        self._least_capacity = min(map(config.capacity, config.stores), default=0)
        self._stores = stores
        self._reader = Reader(uid)
        self._real_folder = functools.cache(os.path.realpath)
        self._is_mounted = functools.cache(os.path.isdir)
        self._once = secrets.token_hex(8)
        self._told: dict[str, Facts | FetchError] = {}

    async def look_up(self, files: Iterable[ListedFile]) -> None:
        """Ask remote stores what the dataset does not tell."""
        unknown = defaultdict(list)
        for file in (one for listed in files for one in (listed, *listed.replicas)):
            if file.source and file.source[0] != "/" and self._is_worth_asking(file):
                with contextlib.suppress(SamError):  # `describe` says so, unless there is another replica
                    unknown[self._remote_store(file.source)].append(file.source)
        for store, sources in unknown.items():
            try:
                self._told |= await self._stores[store].inspect(sources)
            except StoreDown as outage:
                self._told |= dict.fromkeys(sources, FetchError(str(outage)))

    def _is_worth_asking(self, file: ListedFile) -> bool:
        """A streamed file is never copied, so its checksum can only be compared with the store's."""
        store = self._stores.get(self._config.store_of(file.source or "") or "")
        if store is None or file.size is None or not file.checksum:
            return True
        return store.settings.in_place or (store.inspects_volumes and file.volume is None)

    async def look_up_again(self, files: Iterable[FileRecord]) -> None:
        replicas = (one for file in files for one in (file, *file.replicas))
        remote = (file for file in replicas if urls.is_url(file.source) and self._config.store_of(file.source))
        await self.look_up(ListedFile(file.path, file.source) for file in remote)

    def describe(self, listed: ListedFile) -> FileRecord:
        """A replica that cannot be used is passed over, as long as one can."""
        if not listed.replicas:
            return self._describe_one(listed)
        usable, errors = [], []
        for replica in (listed, *listed.replicas):
            try:
                usable.append(self._describe_one(replica))
            except SamError as error:
                errors.append(error)
        if not usable:
            raise errors[0]
        first, *others = usable
        for other in others:
            if other.size != first.size or _contradict(first.checksum, other.checksum):
                raise SamError(f"{shown(first.path)} and its replica {shown(other.path)} differ in size or checksum")
        first.replicas = tuple(other for other in others if first.store and other.store)
        return first

    def _describe_one(self, listed: ListedFile) -> FileRecord:
        file = (
            self._remote(listed, listed.source) if listed.source and urls.is_url(listed.source) else self._local(listed)
        )
        if file.store and (place := self._stores[file.store].locate(file.source)):
            file.volume, file.position = place
        return file

    def _remote_store(self, source: str) -> str:
        store = self._config.store_of(source)
        if store is None or not urls.is_below(source, self._config.stores[store].root):
            raise SamError(f"{shown(source)} lies outside the roots of the running station's stores")
        self._require_reader(store, f"the store {store} is remote")
        return store

    def _remote(self, listed: ListedFile, source: str) -> FileRecord:
        store, told = self._remote_store(source), self._told.get(source)
        checksum, size, stamp = listed.checksum and checksums.normalised(listed.checksum), listed.size, ""
        if isinstance(told, Facts):
            if size not in (None, told.size):
                raise SamError(f"{shown(listed.path)} has {told.size} bytes, but the dataset says {size}")
            if _contradict(checksum, told.checksum):
                raise SamError(
                    f"{shown(listed.path)} has the checksum {told.checksum}, but the dataset says {checksum}"
                )
            size, checksum, stamp = told.size, checksum or told.checksum, told.stamp
        if size is None:  # with a size it is left to the recall, since some servers cannot see what is on tape alone
            raise SamError(f"the store {store} cannot tell of {shown(listed.path)}: {told or 'give its size'}")
        file = FileRecord(listed.path, size, store, source, listed.volume, listed.position or 0, checksum)
        if isinstance(told, Facts) and told.volume:
            file.volume, file.position = told.volume, told.position
        file.stamp, file.is_stores_checksum = checksum or stamp or self._once, bool(checksum) and not listed.checksum
        return file

    def _require_reader(self, store: str, because: str) -> None:
        if self._reader.uid not in (0, os.getuid()) and not self._reader.is_in_any(self._config.stores[store].readers):
            raise Forbidden(f"{because}, and you are in none of the groups that its 'readers' names")

    def _local(self, listed: ListedFile) -> FileRecord:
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
        if self._is_mounted(self._config.stores[store].root):
            self._describe_by_namespace(file, listed.size)
        else:
            self._describe_unmounted(file, store, listed.size)
        return file

    def describe_again(self, file: FileRecord) -> FileRecord:
        if file.store is None:
            return file
        first, *others = map(self._listed_again, (file, *file.replicas))
        first.replicas = tuple(others)
        return self.describe(first)

    def _listed_again(self, file: FileRecord) -> ListedFile:
        settings = self._config.stores.get(file.store or "")
        is_told = isinstance(self._told.get(file.source), Facts) or (settings and self._is_mounted(settings.root))
        size, checksum = None if is_told else file.size, None if file.is_stores_checksum else file.checksum
        return ListedFile(file.path, file.source, size, file.volume, file.position, checksum)

    def require_fit(
        self, files: list[FileRecord], shared: Counter[str | None] | None = None, is_whole: bool = False
    ) -> None:
        """`shared` is what the --with inputs take beside them."""
        if sum(file.size for file in files) <= self._least_capacity and not shared:
            return
        for disk, need in needs(self._config, files).items():
            beside, capacity = shared[disk] if shared else 0, self._config.capacity(disk)
            if need + beside > capacity:
                what = shown(files[0].path)
                if len(files) > 1:
                    what = f"the {'whole dataset' if is_whole else f'unit of {what}'}, {counted(len(files), 'file')},"
                size = format_size(need) + f" with {format_size(beside)} of --with inputs" * bool(beside)
                raise TooLarge(f"{what} is {size}: larger than {disk_name(disk)} of {format_size(capacity)}")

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
        size = self._stores[file.store or ""].true_size(file.source, facts.st_size)
        if listed_size not in (None, size):
            raise SamError(f"{shown(file.path)} has {size} bytes, but the dataset says {listed_size}")
        file.size, file.stamp, file.public = size, str(facts.st_mtime_ns), public and by_everyone

    def _describe_unmounted(self, file: FileRecord, store: str, listed_size: int | None) -> None:
        settings = self._config.stores[store]
        unseen = f"the root of the store {store}, {settings.root}, is not a folder on the station's host"
        self._require_reader(store, unseen)
        if listed_size is None:
            raise SamError(f"{unseen}, so the dataset must give the size of {shown(file.path)}")
        # With no checksum there is no telling that the source is unchanged, so no other project shares it.
        file.stamp = file.checksum or self._once
