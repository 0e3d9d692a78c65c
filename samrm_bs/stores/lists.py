"""Turn copies of single files into ordered lists, for a command that reads many files of a tape in one run."""

import asyncio
import contextlib
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable

from samrm_bs.config import Positive, StoreSettings
from samrm_bs.quantities import Duration, format_duration
from samrm_bs.stores.base import Request
from samrm_bs.stores.errors import FetchError

GATHERING, TIME_TO_EXIT = 0.1, 30.0


class ListSettings(StoreSettings, kw_only=True):
    drives: Positive = 2
    batch: Positive = 500
    deadline: Duration = Duration(86400)


class Wanted:
    """One file of a list. Once it is settled or its caller has left, nothing more happens to it."""

    def __init__(self, request: Request) -> None:
        self.request, self.dest = request, os.path.abspath(request.dest or "")
        self.outcome: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()
        self.run: _Run | None = None

    def deliver(self, path: str) -> None:
        if not self.outcome.done():
            try:
                os.rename(path, self.dest)
            except OSError as error:
                self.fail(error)
            else:
                self.outcome.set_result(None)

    def fail(self, error: Exception) -> None:
        if not self.outcome.done():
            self.outcome.set_result(error)


def unsettled(files: Iterable[Wanted]) -> list[Wanted]:
    return [file for file in files if not file.outcome.done()]


class ListReader(ABC):
    @abstractmethod
    async def read(self, files: list[Wanted], folder: str) -> None:
        """Read files into an empty folder, and settle those of which the command tells. The rest are run again.

        FetchError says that an unknown one is at fault, and splits the list. Any other error is that of them all.
        """

    def name_in_folder(self, request: Request) -> str:
        """Two files that would get the same name cannot be in one list."""
        return request.dest or ""


class _Run:
    """One command's files."""

    def __init__(self, files: list[Wanted]) -> None:
        self.awaited = set(files)
        self.news, self.cleared = asyncio.Event(), asyncio.Event()
        self._has_unwanted = False
        for file in files:
            file.run = self

    @property
    def is_abandoned(self) -> bool:
        return self._has_unwanted and not self.awaited

    async def leave(self, file: Wanted) -> None:
        """The last to leave waits until the command and its folder are gone."""
        self.awaited.discard(file)
        self._has_unwanted |= file.outcome.cancelled()
        self.news.set()
        if not self.awaited:
            await self.cleared.wait()


class Lists:
    """A tape is read by one command at a time. Files of unknown tapes get a command for each drive."""

    def __init__(self, reader: ListReader, settings: ListSettings, most_commands: int) -> None:
        self.calls = 0
        self._reader = reader
        self._settings = settings
        self._commands = asyncio.Semaphore(most_commands)
        self._waiting: dict[str | None, list[Wanted]] = defaultdict(list)
        self._workers: set[asyncio.Task[None]] = set()
        self._workers_of: Counter[str | None] = Counter()

    async def copy(self, request: Request) -> None:
        file, volume = Wanted(request), request.volume
        self._waiting[volume].append(file)
        if self._workers_of[volume] < (1 if volume else self._settings.drives):
            self._workers_of[volume] += 1
            worker = asyncio.create_task(self._work(volume))
            self._workers.add(worker)
            worker.add_done_callback(self._workers.discard)
        try:
            try:
                error = await file.outcome
            finally:
                if file.run:
                    await file.run.leave(file)
        except asyncio.CancelledError:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(file.dest)
            raise
        if error:
            raise error

    async def close(self) -> None:
        for worker in self._workers:
            worker.cancel()
        await asyncio.gather(*self._workers, return_exceptions=True)

    async def _work(self, volume: str | None) -> None:
        try:
            while self._waiting.get(volume):
                await asyncio.sleep(GATHERING)
                async with self._commands:
                    await self._read(self._next_list(volume))
        finally:
            self._workers_of[volume] -= 1

    def _next_list(self, volume: str | None) -> list[Wanted]:
        """Take files of the highest priority in order, up to one that cannot join them."""
        waiting = sorted(unsettled(self._waiting.pop(volume, ())), key=_turn)
        taken: dict[str, Wanted] = {}
        for file in waiting[: self._settings.batch]:
            name = self._reader.name_in_folder(file.request)
            if name in taken or _kind(file) != _kind(waiting[0]):
                break
            taken[name] = file
        if rest := waiting[len(taken) :]:
            self._waiting[volume] = rest
        return list(taken.values())

    async def _read(self, files: list[Wanted]) -> None:
        while files := unsettled(files):
            try:
                await self._run(files)
                if unsettled(files) == files:
                    raise FetchError("the command ended with no word of it")
            except Exception as error:  # no file may be left in limbo
                files = unsettled(files)
                if isinstance(error, FetchError) and len(files) > 1:
                    await self._read(files[: len(files) // 2])
                else:
                    for file in files:
                        file.fail(error)

    async def _run(self, files: list[Wanted]) -> None:
        folder = tempfile.mkdtemp(prefix="list-", dir=os.path.dirname(files[0].dest))
        self.calls += 1
        run, reading = _Run(files), asyncio.create_task(self._reader.read(files, folder))
        reading.add_done_callback(lambda _: run.news.set())
        try:
            while not reading.done() and not run.is_abandoned:
                run.news.clear()
                await asyncio.wait_for(run.news.wait(), self._settings.deadline if run.awaited else TIME_TO_EXIT)
        except TimeoutError:
            for late in unsettled(files)[:1]:
                late.fail(FetchError(f"its recall was not done within {format_duration(self._settings.deadline)}"))
        finally:
            reading.cancel()
            await asyncio.shield(_clear(run, reading, folder))
        if not reading.cancelled():
            reading.result()


async def _clear(run: _Run, reading: asyncio.Task[None], folder: str) -> None:
    await asyncio.gather(reading, return_exceptions=True)
    await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
    run.cleared.set()


def _turn(file: Wanted) -> tuple[int, int]:
    priority = file.request.priority
    return -int(priority) if priority.isdecimal() else 0, file.request.position


def _kind(file: Wanted) -> tuple[str, str]:
    return file.request.priority, os.path.dirname(file.dest)
