"""Pin files with Lustre's `norelease` flag, which has no owner and never expires.

So each flag is recorded on disk before it is set, and only recorded ones are ever cleared.
"""

import asyncio
import contextlib
import logging
import os
import sqlite3
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence

from samrm_bs import hsm
from samrm_bs.errors import shown
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.running import Answer

FLAG = "never_release"
LONGEST_GATHERING, LONGEST_RETRY, LAST_RELEASES = 5.0, 600.0, 20.0
States = Mapping[str, hsm.State | FetchError]
log = logging.getLogger(__name__)


class _Record:
    """The flagged paths, each with its inode. It has one user at a time. Its methods block."""

    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(path, timeout=0, check_same_thread=False)
        try:
            self._db.executescript(
                "PRAGMA locking_mode=EXCLUSIVE; BEGIN EXCLUSIVE;"
                "CREATE TABLE IF NOT EXISTS pins (path BLOB PRIMARY KEY, inode TEXT); COMMIT"
            )
            self.inodes: dict[str, str] = {os.fsdecode(p): inode for p, inode in self._db.execute("SELECT * FROM pins")}
        except sqlite3.Error:
            self._db.close()
            raise

    def add(self, sources: Iterable[str]) -> None:
        inodes = {source: inode for source in sources if (inode := _inode(source))}
        with self._db:
            self._db.executemany("REPLACE INTO pins VALUES (?, ?)", [(os.fsencode(s), i) for s, i in inodes.items()])
        self.inodes |= inodes

    def remove(self, sources: Sequence[str]) -> None:
        with self._db:
            self._db.executemany("DELETE FROM pins WHERE path = ?", [(os.fsencode(source),) for source in sources])
        for source in sources:
            self.inodes.pop(source, None)

    def remove_replaced(self, sources: Sequence[str]) -> None:
        """A flag on another file of the same name is not ours."""
        replaced = []
        for source in sources:
            with contextlib.suppress(PermissionError):
                replaced += [source] if _inode(source) != self.inodes[source] else []
        self.remove(replaced)

    def close(self) -> None:
        self._db.close()


def _inode(path: str) -> str | None:
    try:
        return str(os.stat(path).st_ino)
    except (FileNotFoundError, NotADirectoryError):
        return None


class Pins:
    """Brings the flags in line with what is held, in bulk. A pin that cannot be set holds up no file."""

    def __init__(
        self,
        path: str,
        states: Callable[[Sequence[str]], Awaitable[States]],
        run: Callable[[list[str]], Awaitable[Answer]],
        poll: float,
    ) -> None:
        self._path, self._states, self._run = path, states, run
        self._gathering = min(poll, LONGEST_GATHERING)
        self._record: _Record | None = None
        self._held: set[str] = set()
        self._new: dict[str, None] = {}
        self._turn = asyncio.Lock()
        self._is_unsettled = self._has_failed = False
        self._sweeper: asyncio.Task[None] | None = None

    def hold(self, source: str) -> None:
        self._held.add(source)
        self._new[source] = None
        self._sweep_soon()

    def drop(self, source: str) -> None:
        self._held.discard(source)
        self._new.pop(source, None)
        self._sweep_soon()

    async def settle(self) -> None:
        """A change is never cut short, lest a command that is still running set a flag after it is forgotten."""
        await asyncio.shield(self._settle())

    async def close(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()
        elif not os.path.exists(self._path):
            return
        self._held.clear()
        self._new.clear()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self.settle(), LAST_RELEASES)
            if self._record:
                self._record.close()
                self._record = None

    def _sweep_soon(self) -> None:
        self._is_unsettled = True
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = asyncio.create_task(self._sweep())

    async def _sweep(self) -> None:
        gap = self._gathering
        while self._is_unsettled:
            await asyncio.sleep(gap)
            await self.settle()
            gap = min(2 * gap, LONGEST_RETRY) if self._has_failed else self._gathering

    async def _settle(self) -> None:
        async with self._turn:
            self._is_unsettled = self._has_failed = False
            try:
                record = self._record = self._record or await asyncio.to_thread(_Record, self._path)
                for some in hsm.calls(list(self._new)):
                    await self._set(record, some)
                for some in hsm.calls([source for source in record.inodes if source not in self._held]):
                    await self._clear(record, some)
            except (FetchError, StoreDown, OSError, sqlite3.Error) as error:
                log.warning("the pins of %s are not up to date: %s", shown(self._path), error)
                self._is_unsettled = self._has_failed = True

    async def _set(self, record: _Record, sources: Sequence[str]) -> None:
        await asyncio.to_thread(record.add, unflagged := _unflagged(await self._states(sources)))
        if recorded := [source for source in unflagged if source in record.inodes]:
            answer = await self._run(["lfs", "hsm_set", "--norelease", *recorded])
            if answer.code:
                log.warning("files go unpinned: %s", answer.complaint())
                refused = _unflagged(await self._states(recorded))
                await asyncio.to_thread(record.remove, refused)
        for source in sources:
            self._new.pop(source, None)

    async def _clear(self, record: _Record, sources: Sequence[str]) -> None:
        states = await self._states(sources)  # raises if they are missing because nothing is mounted
        await asyncio.to_thread(record.remove_replaced, sources)
        await asyncio.to_thread(record.remove, _unflagged(states))
        if ours := [source for source in sources if source in record.inodes]:
            answer = await self._run(["lfs", "hsm_clear", "--norelease", *ours])
            await asyncio.to_thread(record.remove, _unflagged(await self._states(ours)) if answer.code else ours)
            if answer.code:
                log.warning("flags stay on record, to be cleared later: %s", answer.complaint())
                self._is_unsettled = self._has_failed = True


def _unflagged(states: States) -> list[str]:
    return [source for source, state in states.items() if not isinstance(state, FetchError) and FLAG not in state]
