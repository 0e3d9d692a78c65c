"""A store that the site's own commands drive, one file at a time."""

import asyncio
import contextlib
import os
import re
import signal
import tempfile
from collections import defaultdict

from samrm_bs.config import Command, Positive, StoreSettings
from samrm_bs.errors import cause, one_line
from samrm_bs.quantities import Duration, format_duration
from samrm_bs.shell_code import with_placeholders_as_variables
from samrm_bs.stores.base import FetchError, Request, Store

_VARIABLES = {f"{{{name}}}": f"SAMRM_{name.upper()}" for name in ("source", "dest", "volume", "position")}
_PLACEHOLDER = re.compile("|".join(map(re.escape, _VARIABLES)))


class CommandSettings(StoreSettings, kw_only=True):
    fetch: Command | None = None
    stage: Command | None = None
    release: Command | None = None
    transfers: Positive = 4
    timeout: Duration = Duration(86400)

    def __post_init__(self) -> None:
        if (self.fetch is None) == (self.stage is None):
            raise ValueError("give either fetch, which copies a file, or stage, which brings it online in place")
        if self.fetch and not any("{dest}" in word for word in self.fetch):
            raise ValueError("fetch must name {dest}; a command that brings a file online in place is stage")
        if self.fetch and self.release:
            raise ValueError("release goes with stage, not with fetch")

    @property
    def in_place(self) -> bool:
        return self.stage is not None


class CommandStore(Store):
    Settings = CommandSettings
    settings: CommandSettings

    def __init__(self, settings: CommandSettings) -> None:
        super().__init__(settings)
        # A tape is read by one command at a time, so that its files are read in order.
        self._turns: dict[str | None, asyncio.Semaphore] = defaultdict(asyncio.Semaphore)
        self._turns[None] = asyncio.Semaphore(settings.transfers)

    async def fetch(self, request: Request) -> None:
        async with self._turns[request.volume]:
            await self._run(self.settings.fetch or self.settings.stage or [], request)

    async def release(self, source: str) -> None:
        if self.settings.release:
            await self._run(self.settings.release, Request(source, None, None, 0))

    async def _run(self, template: list[str], request: Request) -> None:
        values = (request.source, request.dest or "", request.volume or "", str(request.position))
        env = os.environ | dict(zip(_VARIABLES.values(), values, strict=True))
        words = with_placeholders_as_variables(template, _VARIABLES)
        command = [_PLACEHOLDER.sub(lambda found: env[_VARIABLES[found[0]]], word) for word in words]
        with tempfile.TemporaryFile() as output:
            try:
                code = await _run_to_end(command, env, output.fileno(), self.settings.timeout)
            except TimeoutError:
                raise FetchError(f"{command[0]} took over {format_duration(self.settings.timeout)}") from None
            except OSError as error:
                raise FetchError(f"cannot run {cause(error)}") from None
            if code:
                output.seek(max(0, output.seek(0, os.SEEK_END) - 500))
                said = one_line(output.read().decode(errors="replace"))
                raise FetchError(f"{command[0]} exited with {code}{': ' if said else ''}{said}")


async def _run_to_end(command: list[str], env: dict[str, str], output: int, timeout: float) -> int:
    process = await asyncio.create_subprocess_exec(
        *command, env=env, stdin=asyncio.subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
    )
    try:
        return await asyncio.wait_for(process.wait(), timeout)
    finally:
        if process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
