"""Which source each key of the cache stands for, and where its copy lies.

The cache mirrors the stores' folders, so that a file and its index stay side by side. A key begins
with a generation, which tells apart two versions of one path.
"""

import contextlib
import itertools
import os

from msgspec.structs import replace

from samrm_bs import urls
from samrm_bs.config import Config
from samrm_bs.policy.messages import FileFacts
from samrm_bs.station import permissions
from samrm_bs.station.ledger import Ledger
from samrm_bs.station.records import CopyRecord, FileRecord

GENERATIONS_SEARCHED = 4  # for a copy to share, before a free key is taken


def facts_of(files: list[FileRecord]) -> list[FileFacts]:
    return [FileFacts(file.key, file.size, file.store, file.volume, file.position) for file in files if file.store]


class Copies:
    def __init__(self, config: Config, ledger: Ledger, station_id: str) -> None:
        self._config = config
        self._ledger = ledger
        # All that lies below this folder is ours, whatever else shares the cache's disk.
        self.root = os.path.join(config.cache.path or config.station.state_dir, f"samrm-{station_id}")
        self.known: dict[str, FileRecord] = {}

    def bind(self, files: list[FileRecord]) -> None:
        """Give keys to files that belong together, sharing every copy that is surely the same."""
        named = [(self._name(file, file.store), file) for file in files if file.store]
        if not named:
            return
        shareable = (g for g in range(GENERATIONS_SEARCHED) if f"{g}/{named[0][0]}" in self.known)
        candidates = itertools.chain(shareable, itertools.count())
        first = next(g for g in candidates if all(self._fits(f"{g}/{name}", file) for name, file in named))
        for name, file in named:
            file.key = next(key for g in itertools.count(first) if self._fits(key := f"{g}/{name}", file))
            self.known.setdefault(file.key, replace(file, replicas=()))

    def adopt(self, files: list[FileRecord]) -> None:
        """Take up keys that were given before a restart."""
        for file in files:
            if file.store:
                known = self.known.setdefault(file.key, replace(file, replicas=()))
                known.checksum = known.checksum or file.checksum

    def keys_of(self, file: FileRecord) -> list[str]:
        """Return the keys that a project would share, without binding any."""
        name = self._name(file, file.store or "")
        keys = (f"{generation}/{name}" for generation in range(GENERATIONS_SEARCHED))
        return [key for key in keys if key in self.known and self._fits(key, file)]

    def _name(self, file: FileRecord, store: str) -> str:
        folder = os.path.dirname(file.source)[len(self._config.stores[store].root.rstrip("/")) :]
        name = os.path.basename(file.source if urls.is_url(file.source) else file.path)
        return os.path.normpath(f"{store}{folder}/{name}")

    def _fits(self, key: str, file: FileRecord) -> bool:
        other = self.known.get(key, file)
        is_same = (other.source, other.size, other.stamp) == (file.source, file.size, file.stamp)
        # Another user's checksum may be wrong, and would then fail this file too.
        return is_same and (file.checksum == other.checksum or (file.checksum is None and other.is_verified))

    def is_copied(self, file: FileRecord) -> bool:
        return file.store is not None and not self._config.stores[file.store].in_place

    def path_for_job(self, file: FileRecord) -> str:
        return f"{self.root}/{file.key}" if self.is_copied(file) else file.path

    def open_to(self, file: FileRecord, uid: int) -> None:
        """Let a user, who may read the source, read its copy."""
        if uid not in (0, os.getuid()) and self.is_copied(file):
            if file.public:
                os.chmod(self.path_for_job(file), 0o444)
            else:
                permissions.let_read(self.path_for_job(file), uid)

    def is_intact(self, file: FileRecord) -> bool:
        try:
            return not self.is_copied(file) or os.stat(self.path_for_job(file)).st_size == file.size
        except OSError:
            return False

    def place(self, temporary: str, key: str) -> None:
        folder = self.root
        for name in key.split("/")[:-1]:
            folder = f"{folder}/{name}"
            self.make_folder(folder)
        os.rename(temporary, f"{self.root}/{key}")

    def remove(self, key: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(f"{self.root}/{key}")

    def prune(self, key: str) -> None:
        """Remove the folders that an eviction has emptied. Must not run beside `place`."""
        with contextlib.suppress(OSError):
            while key := os.path.dirname(key):
                os.rmdir(f"{self.root}/{key}")

    @staticmethod
    def make_folder(path: str, mode: int = 0o711) -> None:
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)
            os.chmod(path, mode)  # others may pass through, but not list the names

    def record(self, file: FileRecord, present: bool) -> None:
        file.is_verified |= present
        self._ledger.put("copies", (os.fsencode(file.key),), CopyRecord(file, present, not self.is_copied(file)))

    def erase_record(self, key: str) -> None:
        self._ledger.delete("copies", (os.fsencode(key),))
