"""Make sure that a new copy is whole, private and on disk."""

import asyncio
import contextlib
import ctypes
import functools
import os
import stat
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from samrm_bs import checksums, urls
from samrm_bs.station import permissions
from samrm_bs.stores.errors import FetchError
from samrm_bs.transfer.groups import Groups, Piece

THREADS, LARGE_BYTES, WRITE_OUT_SECONDS = 4, 32 << 20, 0.05
_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_sync_file_range = ctypes.CDLL(None).sync_file_range
_sync_file_range.argtypes = (ctypes.c_int, ctypes.c_int64, ctypes.c_int64, ctypes.c_uint)
_SYNC_FILE_RANGE_WRITE = 2


class Expected(NamedTuple):
    name: str  # of the copy, in the checker's folder
    source: str
    size: int
    checksum: str | None


class Checker:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.check = Groups(self._check_all, THREADS).do
        self.discard = Groups(self._discard_all).do
        self._large: set[str] = set()
        self._writing_out: asyncio.Task[None] | None = None

    @contextlib.asynccontextmanager
    async def arrival(self, copy: Expected) -> AsyncIterator[None]:
        """The copy is removed if the block fails. A large one goes to the disk as it comes, to shorten its flush."""
        if copy.size >= LARGE_BYTES:
            self._large.add(copy.name)
            if self._writing_out is None or self._writing_out.done():
                self._writing_out = asyncio.create_task(self._write_out())
        try:
            yield
        except (Exception, asyncio.CancelledError):
            await asyncio.shield(self.discard(copy.name))
            raise
        finally:
            self._large.discard(copy.name)

    async def _write_out(self) -> None:
        thread, gap = ThreadPoolExecutor(1), WRITE_OUT_SECONDS
        while self._large:
            await asyncio.sleep(gap)
            found = await asyncio.get_running_loop().run_in_executor(thread, self._write_out_large)
            gap = WRITE_OUT_SECONDS if found else min(2 * gap, 1.0)

    def _write_out_large(self) -> bool:
        arriving = []
        with contextlib.suppress(OSError):  # the flush that follows is what counts
            arriving = [name for name in os.listdir(self._folder) if name in self._large]
            for name in arriving:
                copy = os.open(f"{self._folder}/{name}", _READ)
                _begin_flush(copy)
                os.close(copy)
        return bool(arriving)

    def _check_all(self, pieces: Iterator[Piece[Expected]]) -> None:
        """All of a group are on their way to the disk before the first is waited for, so they share the wait."""
        real_folder, opened = functools.cache(os.path.realpath), []
        for piece in pieces:
            with piece as expected:
                path = f"{self._folder}/{expected.name}"
                _check_shape(path, expected, real_folder)
                opened.append((piece, os.open(path, _READ)))
                if expected.checksum:
                    _check_content(path, expected.checksum, piece)
        for _, copy in opened:
            _begin_flush(copy)
        for piece, copy in opened:
            if not (piece.error or piece.is_cancelled):
                with piece:
                    os.fsync(copy)
            with piece:
                os.close(copy)

    def _discard_all(self, pieces: Iterator[Piece[str]]) -> None:
        for piece in pieces:
            with contextlib.suppress(OSError):
                os.unlink(f"{self._folder}/{piece.item}")


def _begin_flush(file: int) -> None:
    _sync_file_range(file, 0, 0, _SYNC_FILE_RANGE_WRITE)


def _check_shape(path: str, expected: Expected, real_folder: Callable[[str], str]) -> None:
    try:
        facts = os.lstat(path)
    except FileNotFoundError:
        raise FetchError("it reported success but wrote no file") from None
    source, folder = expected.source, expected.source.rpartition("/")[0] or "/"
    is_linked = not urls.is_url(source) and (real_folder(folder) != folder or os.path.islink(source))
    if is_linked or not stat.S_ISREG(facts.st_mode):
        raise FetchError("a link has taken the file's place")
    if facts.st_size != expected.size:
        raise FetchError(f"the copy has {facts.st_size} bytes, not {expected.size}")
    if facts.st_nlink == 1:  # a hard link shares its permissions with the source
        permissions.make_private(path)


def _check_content(path: str, checksum: str, piece: Piece[Expected]) -> None:
    if (found := checksums.of_file(path, checksum.partition(":")[0], lambda: piece.is_cancelled)) != checksum:
        raise FetchError(f"the copy has the checksum {found}, not {checksum}")
