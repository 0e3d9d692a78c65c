"""The durable record of all that the station has acknowledged.

The station works on records in memory and marks those that it changes. `commit` writes all marked
records in one transaction, so callers that arrive during one fsync share the next.
"""

import asyncio
import json
import os
import sqlite3
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from samrm_bs import wire
from samrm_bs.errors import SamError, StationDown

FORMAT_VERSION = 1
_KEYS = {
    "stations": ("singleton",),
    "projects": ("id",),
    "units": ("project", "position"),
    "jobs": ("project", "id"),
    "copies": ("key",),
    "datasets": ("uid", "name"),
}
T = TypeVar("T")
Key = tuple[int | str | bytes, ...]


class Ledger:
    def __init__(self, path: str) -> None:
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self._db = sqlite3.connect(path, check_same_thread=False, timeout=0)
        try:
            self._prepare(path)
        except (sqlite3.Error, SamError) as error:
            self._db.close()
            raise SamError(f"cannot open the ledger {path}: {error}") from None
        self._thread = ThreadPoolExecutor(1)
        self._marked: dict[tuple[str, Key], object | None] = {}
        self._writing: asyncio.Task[None] | None = None

    def _prepare(self, path: str) -> None:
        # Exclusive locking keeps the WAL's index out of shared memory, which NFS does not offer.
        self._db.execute("PRAGMA locking_mode=EXCLUSIVE")
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise SamError(f"its format is version {version}, and this release reads up to {FORMAT_VERSION}")
        self._db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        if not version:
            tables = "".join(
                f"CREATE TABLE {table} ({', '.join(keys)}, state, record, PRIMARY KEY ({', '.join(keys)}));"
                for table, keys in _KEYS.items()
            )
            index = "CREATE INDEX failed_units ON units (project, position) WHERE state = 'failed';"
            self._db.executescript(f"BEGIN; {tables} {index} PRAGMA user_version={FORMAT_VERSION}; COMMIT")

    def put(self, table: str, key: Key, record: object) -> None:
        self._marked[table, key] = record

    def delete(self, table: str, key: Key) -> None:
        self._marked[table, key] = None

    async def commit(self) -> None:
        """Return when all that was marked before the call is on disk."""
        if self._writing:
            has_more = bool(self._marked)
            await asyncio.shield(self._writing)
            if not has_more:
                return
        if self._marked and not self._writing:
            self._writing = asyncio.create_task(self._write_marked())
        if self._writing:
            await asyncio.shield(self._writing)

    async def _write_marked(self) -> None:
        marked, self._marked = self._marked, {}
        try:
            snapshot = wire.plain(list(marked.values()))
            await asyncio.get_running_loop().run_in_executor(self._thread, self._write, marked, snapshot)
        except sqlite3.Error as error:
            self._marked = marked | self._marked
            raise StationDown(f"the station cannot write its ledger: {error}") from None
        finally:
            self._writing = None

    def _write(self, marked: dict[tuple[str, Key], object | None], snapshot: list[Any]) -> None:
        encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
        rows: dict[str, list[tuple[object, ...]]] = defaultdict(list)
        with self._db:
            for ((table, key), record), plain in zip(marked.items(), snapshot, strict=True):
                if record is None:
                    condition = " AND ".join(f"{column} = ?" for column in _KEYS[table])
                    self._db.execute(f"DELETE FROM {table} WHERE {condition}", key)
                else:
                    rows[table].append((*key, plain.get("state", ""), encode(plain)))
            for table, values in rows.items():
                self._db.executemany(f"REPLACE INTO {table} VALUES (?{', ?' * (len(values[0]) - 1)})", values)

    def load(self, table: str, shape: type[T], where: str = "1", *values: object, limit: int = -1) -> list[T]:
        """Read at start-up, before anything is written."""
        query = f"SELECT record FROM {table} WHERE {where} ORDER BY {', '.join(_KEYS[table])} LIMIT {limit}"
        return [wire.decode(record, shape) for (record,) in self._db.execute(query, values)]

    async def read(self, table: str, shape: type[T], where: str, *values: object, limit: int = -1) -> list[T]:
        await self.commit()
        return await asyncio.get_running_loop().run_in_executor(
            self._thread, lambda: self.load(table, shape, where, *values, limit=limit)
        )

    def close(self) -> None:
        self._thread.shutdown()
        self._db.close()
