"""Bring one file from its store into the cache: under a temporary name, checked, flushed, and then renamed."""

import asyncio
import errno
import itertools
import os
import secrets
import shutil
import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from samrm_bs.config import Config
from samrm_bs.errors import SamError, cause
from samrm_bs.station.copies import Copies
from samrm_bs.station.records import FileRecord
from samrm_bs.stores.base import Request, Store
from samrm_bs.transfer.checking import Checker, Expected
from samrm_bs.transfer.crew import Crew
from samrm_bs.transfer.groups import Groups, Piece
from samrm_bs.transfer.letters import Order


class Delivery:
    def __init__(self, config: Config, copies: Copies) -> None:
        self.incoming = f"{copies.root}/incoming"
        self._transfers = f"{copies.root}/transfers"
        self._config = config
        self._copies = copies
        self._folders = threading.Lock()
        self._checker = Checker(self.incoming)
        self._preparing, self._placing = Groups(self._prepare), Groups(self._place_all)
        self._removing = Groups(self._remove_all, threads=2)
        self._crews: dict[str, Crew] = {}
        # No name is used again, since a copying command of a former run may still be writing.
        self._names = map(f"{secrets.token_hex(6)}-{{}}".format, itertools.count())

    def open(self) -> None:
        """Clear away what a former run left half done."""
        for name, store in self._config.stores.items():
            if store.transfer_queue or store.transfer_batch:
                folder = f"{self._transfers}/{name}"
                self._crews[name] = Crew(self._config, name, folder, self.incoming, self._checker.discard)
        if all(store.in_place for store in self._config.stores.values()):
            return
        try:
            os.makedirs(os.path.dirname(self._copies.root), exist_ok=True)
            self._copies.make_folder(self._copies.root)
            self._clear()
            self._copies.make_folder(self.incoming, 0o700)
        except OSError as error:
            raise SamError(f"cannot use the cache folder {cause(error)}") from None

    async def close(self) -> None:
        await asyncio.gather(*(crew.close() for crew in self._crews.values()))
        self._clear()

    def notes(self, store: str) -> list[str]:
        """Return what `samrm why` has to say about this store's transfers."""
        return self._crews[store].notes() if store in self._crews else []

    async def deliver(self, store: Store, request: Request, file: FileRecord) -> None:
        """It may be cancelled at any point, and then leaves nothing in `incoming`, and places nothing later."""
        copy = Expected(next(self._names), request.source, file.size, file.checksum)
        request = replace(request, dest=f"{self.incoming}/{copy.name}")
        crew = next((c for name, c in self._crews.items() if self._config.stores[name] is store.settings), None)
        await self._preparing.do(None)
        async with self._checker.arrival(copy):
            await store.fetch(request, partial(_copy, store, crew, copy))
            if not crew:
                await self._checker.check(copy)
            await self._placing.do((copy.name, file.key))

    async def remove(self, key: str) -> None:
        await self._removing.do(key)

    def _clear(self) -> None:
        for folder in (self.incoming, self._transfers):
            shutil.rmtree(folder, ignore_errors=True)

    def _prepare(self, pieces: Iterator[Piece[None]]) -> None:
        if list(pieces):
            os.makedirs(self.incoming, 0o700, exist_ok=True)  # a purge of the scratch disk may have taken it

    def _place_all(self, pieces: Iterator[Piece[tuple[str, str]]]) -> None:
        root, placed = self._copies.root, set()
        for piece in pieces:
            with piece as (name, key), self._folders:
                folder = key.rpartition("/")[0]
                if folder in placed:
                    os.rename(f"{self.incoming}/{name}", f"{root}/{key}")
                else:
                    self._copies.place(f"{self.incoming}/{name}", key)
                placed.add(folder)
        for folder in placed:  # or a crash could bring back the name's former file
            _flush_folder(f"{root}/{folder}")

    def _remove_all(self, pieces: Iterator[Piece[str]]) -> None:
        emptied = {}
        for piece in pieces:
            with piece as key:
                self._copies.remove(key)
                emptied[key.rpartition("/")[0]] = key
        with self._folders:
            for key in emptied.values():
                self._copies.prune(key)


async def _copy(store: Store, crew: Crew | None, copy: Expected, request: Request) -> None:
    if request.meter and (crew or not store.uses_meter):
        await request.meter.pay_whole()
    if crew:
        await crew.copy(store, Order(copy, request.volume, request.position, request.priority))
    else:
        await store.copy(request)


def _flush_folder(path: str) -> None:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    except OSError as error:
        if error.errno != errno.EINVAL:  # as from network file systems, whose renames are durable at once
            raise
    finally:
        os.close(folder)
