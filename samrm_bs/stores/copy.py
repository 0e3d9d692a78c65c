"""A mounted file system that is too slow or too far for jobs to read. Threads copy its files, with no process."""

import asyncio
import concurrent.futures
import functools
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from errno import EDQUOT, EHOSTDOWN, ELOOP, ENOSPC, ENOTCONN, ENOTDIR, ESHUTDOWN, ESTALE, ETIMEDOUT

from samrm_bs import urls
from samrm_bs.config import Positive, StoreSettings
from samrm_bs.errors import cause, shown
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.transfer.groups import Groups, Piece

BLOCK_BYTES = 16 << 20  # between two looks at whether the copy is still wanted
_OF_THE_MOUNT = (ESTALE, ENOTCONN, ESHUTDOWN, EHOSTDOWN, ETIMEDOUT)


class CopySettings(StoreSettings, kw_only=True):
    drives: Positive = 4
    transfers: Positive = 4

    def __post_init__(self) -> None:
        if urls.is_url(self.root):
            raise ValueError("root must be a folder, not a URL")


class CopyStore(Store):
    Settings = CopySettings
    uses_meter = True
    settings: CopySettings

    def __init__(self, settings: CopySettings) -> None:
        super().__init__(settings)
        self._lanes: dict[str | None, Groups[Request]] = {}  # a known volume has one thread, which keeps its order
        self._pending: Counter[str | None] = Counter()
        self._reads = 0

    def counters(self) -> dict[str, int]:
        return {"reads": self._reads}

    async def copy(self, request: Request) -> None:
        volume, self._loop = request.volume, asyncio.get_running_loop()
        if volume not in self._lanes:
            self._lanes[volume] = Groups(self._copy_all, self.settings.transfers if volume is None else 1)
        self._pending[volume] += 1
        try:
            await self.outage.ride(functools.partial(self._lanes[volume].do, request))
        finally:
            self._pending[volume] -= 1
            if volume is not None and not self._pending[volume]:
                del self._lanes[volume], self._pending[volume]
        self._reads += 1

    def _copy_all(self, pieces: Iterator[Piece[Request]]) -> None:
        with Sources() as sources:
            for piece in pieces:
                with piece as request:
                    try:
                        sources.copy(request.source, request.dest or "", functools.partial(self._allowance, piece))
                    except OSError as error:
                        raise self._verdict(error, request) from None

    def _allowance(self, piece: Piece[Request], sent: int | None) -> int:
        """Return how many bytes may be copied next. `sent` is what the last step copied, or None before the first."""
        if (meter := piece.item.meter) is None:
            return 0 if piece.is_cancelled else BLOCK_BYTES
        paying = asyncio.run_coroutine_threadsafe(meter.begin() if sent is None else meter.count(sent), self._loop)
        while not (piece.is_cancelled or paying.done()):
            concurrent.futures.wait([paying], timeout=0.2)
        paying.cancel()
        return 0 if piece.is_cancelled else meter.lead

    def _verdict(self, error: OSError, request: Request) -> Exception:
        root = self.settings.root
        if error.errno in (ENOSPC, EDQUOT) or error.filename == request.dest:
            return error
        if error.errno in _OF_THE_MOUNT:
            return StoreDown(f"{shown(root)}: {error.strerror}")
        try:
            with os.scandir(root) as entries:
                if next(entries, None) is None:
                    return StoreDown(f"{shown(root)} is empty, so it seems not to be mounted")
        except PermissionError:
            pass  # it need not be open to listing
        except OSError as of_root:
            return StoreDown(cause(of_root))
        return FetchError(error.strerror or cause(error))


class Sources(ExitStack):
    """Copies files and follows no link, since one may have been put in after the user's rights were checked."""

    def __init__(self) -> None:
        super().__init__()
        self._folders: dict[str, int] = {}

    def copy(self, source: str, dest: str, allowance: Callable[[int | None], int]) -> None:
        reading = self._open(source)
        try:
            if not stat.S_ISREG((facts := os.fstat(reading)).st_mode):
                raise FetchError("it is no longer a regular file")
            os.set_blocking(reading, True)  # or an HSM would refuse a file that is offline
            writing = os.open(dest, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            try:
                left, sent = facts.st_size, None
                while left > 0 and (most := allowance(sent)) and (sent := os.sendfile(writing, reading, None, most)):
                    left -= sent
            finally:
                os.close(writing)
        finally:
            os.close(reading)

    def _open(self, path: str) -> int:
        folder, _, name = path.rpartition("/")
        try:
            return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=self._folder(folder))
        except OSError as error:
            if error.errno in (ELOOP, ENOTDIR):
                raise FetchError("a link has taken the file's place") from None
            raise

    def _folder(self, path: str) -> int:
        if path not in self._folders:
            above, _, name = path.rpartition("/")
            flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
            self._folders[path] = os.open(name, flags, dir_fd=self._folder(above)) if path else os.open("/", flags)
            self.callback(os.close, self._folders[path])
        return self._folders[path]
