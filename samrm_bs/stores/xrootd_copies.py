"""The station's side of xrootd_copier.py."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Mapping
from subprocess import DEVNULL, PIPE

from samrm_bs.errors import cause, exit_words
from samrm_bs.launch import python_command
from samrm_bs.stores.errors import StoreDown

CANCELLING = 2.0  # how long a cancelled copy is waited for. A later one removes its own file
_NOT_FOUND, _LONGEST_LINE = "[3011]", 1 << 30


class _Copier:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.takes_more = True
        self._process = process
        self._unsaid: list[str] = []
        self._numbers = itertools.count()
        self._open: dict[int, asyncio.Future[tuple[str | None, int | None]]] = {}
        self.listening = asyncio.create_task(self._listen())

    async def copy(self, url: str, dest: str) -> str | None:
        number = next(self._numbers)
        self._open[number] = asyncio.get_running_loop().create_future()
        answer = self._open[number]
        self._say(number, url, dest)
        try:
            words, errno = await asyncio.shield(answer)
        except asyncio.CancelledError:
            self._say(number)
            await asyncio.wait([answer], timeout=CANCELLING)
            raise
        if errno:
            raise OSError(errno, words, dest)
        return words

    def end(self) -> None:
        assert self._process.stdin
        self.takes_more = False
        self._process.stdin.close()

    def _say(self, *words: object) -> None:
        if not self._unsaid:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsaid.append(json.dumps(words) + "\n")

    def _flush(self) -> None:
        assert self._process.stdin
        if not self._process.stdin.is_closing():
            self._process.stdin.write("".join(self._unsaid).encode())
        self._unsaid.clear()

    async def _listen(self) -> None:
        assert self._process.stdout
        while (line := await self._process.stdout.readline()).endswith(b"\n"):
            for number, words, errno in json.loads(line):
                self._open.pop(number).set_result((words, errno))
                if words and not errno and _NOT_FOUND not in words:
                    self.takes_more = False  # the next logs in again, with the credential as it is then
            if not (self.takes_more or self._open):
                self.end()
        self.end()
        ending = f"[FATAL] the process that copies has ended: {exit_words(await self._process.wait())}"
        for answer in self._open.values():
            answer.set_result((ending, None))

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self._process.kill()


class Copies:
    def __init__(self, env: Mapping[str, str], at_once: int) -> None:
        self._command = [*python_command(f"{__package__}.xrootd_copier"), str(at_once)]
        self._env = env
        self._copiers: list[_Copier] = []
        self._starting = asyncio.Lock()

    async def copy(self, url: str, dest: str) -> str | None:
        """Return the library's words if it fails."""
        async with self._starting:
            if not (self._copiers and self._copiers[-1].takes_more):
                new = await self._new()
                self._copiers = [*(copier for copier in self._copiers if not copier.listening.done()), new]
        return await self._copiers[-1].copy(url, dest)

    async def _new(self) -> _Copier:
        try:
            process = await asyncio.create_subprocess_exec(
                *self._command,
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                env=self._env,
                start_new_session=True,
                limit=_LONGEST_LINE,
            )
        except OSError as error:
            raise StoreDown(f"cannot start a process for XRootD: {cause(error)}") from None
        return _Copier(process)

    async def close(self) -> None:
        for copier in self._copiers:
            copier.kill()
        await asyncio.gather(*(copier.listening for copier in self._copiers))
