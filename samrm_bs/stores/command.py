"""A store that the site's own commands drive, one file or a list of files at a time."""

import asyncio
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from samrm_bs.batch.commands import in_calls
from samrm_bs.config import Command, Positive
from samrm_bs.quantities import Duration
from samrm_bs.shell_code import with_placeholders_as_variables
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.errors import FetchError
from samrm_bs.stores.recalls import Recalls, RecallSettings, Tape
from samrm_bs.stores.running import output_of, promptly

SOURCES = "{sources}"
_VARIABLES = {f"{{{name}}}": f"SAMRM_{name.upper()}" for name in ("source", "dest", "volume", "position", "priority")}
_PLACEHOLDER = re.compile("|".join(map(re.escape, _VARIABLES)))
_NO_FILE = Request("", None, None, 0)
_NOT_IN_A_LINE = re.compile("[\t\n]")


class CommandSettings(RecallSettings, kw_only=True):
    fetch: Command | None = None
    stage: Command | None = None
    query: Command | None = None
    release: Command | None = None
    transfers: Positive = 4
    timeout: Duration = Duration(86400)

    def __post_init__(self) -> None:
        lists = {key: SOURCES in command for key in ("stage", "query", "release") if (command := getattr(self, key))}
        if not (self.fetch or self.stage) or (self.fetch and self.stage and not self.takes_lists):
            raise ValueError("give either fetch, which copies a file, or stage, which brings it online in place")
        if self.fetch and not any("{dest}" in word for word in self.fetch):
            raise ValueError("fetch must name {dest}; a command that brings a file online in place is stage")
        if lists and not self.stage:
            raise ValueError(f"{next(iter(lists))} goes with stage, not with fetch")
        if (any(lists.values()) or self.query) and not all(lists.values()):
            raise ValueError(f"for lists of files, each of {', '.join(lists)} needs {SOURCES} as a word of its own")

    @property
    def takes_lists(self) -> bool:
        return SOURCES in (self.stage or ())

    @property
    def in_place(self) -> bool:
        return self.fetch is None


class CommandStore(Store, Tape):
    Settings = CommandSettings
    settings: CommandSettings

    def __init__(self, settings: CommandSettings) -> None:
        super().__init__(settings)
        self.recalls = Recalls(self, settings, self.outage) if settings.takes_lists else None
        # A tape is read by one command at a time, so that its files are read in order.
        self._turns: dict[str | None, asyncio.Semaphore] = defaultdict(asyncio.Semaphore)
        self._turns[None] = asyncio.Semaphore(settings.transfers)

    def default_priority(self, level: int) -> int | str:
        """Lists are parted by priority, which is worth it only if a command takes one."""
        return level if "{priority}" in " ".join([*(self.settings.stage or ()), *(self.settings.fetch or ())]) else ""

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        known: dict[str, bool] = {}
        askable = [source for source in sources if self.settings.query and not _NOT_IN_A_LINE.search(source)]
        for some in in_calls(askable, self.settings.batch):
            told = await promptly(self.query("", some))
            known |= {source: source in told for source in some if not told.get(source)}
        return known

    async def recall(self, request: Request) -> None:
        if self.settings.query and _NOT_IN_A_LINE.search(request.source):
            raise FetchError("the query command cannot answer for a name with a tab or a line break")
        if self.recalls or not self.settings.stage:
            await super().recall(request)
        else:
            await self._in_turn(self.settings.stage, request)

    async def copy(self, request: Request) -> None:
        await self._in_turn(self.settings.fetch or [], request)

    async def _in_turn(self, command: list[str], request: Request) -> None:
        async with self._turns[None if self.recalls else request.volume]:
            await self.outage.ride(lambda: self._run(command, request))

    async def release(self, source: str) -> None:
        if self.recalls or not self.settings.release:
            await super().release(source)
        else:
            await self._run(self.settings.release, Request(source, None, None, 0))

    async def stage(self, sources: Sequence[str], priority: str) -> str:
        await self._run(self.settings.stage or [], replace(_NO_FILE, priority=priority), sources)
        return ""

    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        if self.settings.query is None:
            return dict.fromkeys(sources)
        lines = (await self._run(self.settings.query, sources=sources)).split("\n")
        return {source: FetchError(why) if why else None for source, _, why in (line.partition("\t") for line in lines)}

    async def unpin(self, request: str, sources: Sequence[str]) -> None:
        for some in in_calls(sources, self.settings.batch) if self.settings.release else ():
            await self._run(self.settings.release or [], sources=some)

    async def _run(self, template: list[str], request: Request = _NO_FILE, sources: Sequence[str] = ()) -> str:
        values = (
            request.source,
            request.dest or "",
            request.volume or "",
            str(request.position),
            request.priority or "0",
        )
        env = os.environ | dict(zip(_VARIABLES.values(), values, strict=True))
        words = with_placeholders_as_variables(template, _VARIABLES)
        command = [_PLACEHOLDER.sub(lambda found: env[_VARIABLES[found[0]]], word) for word in words]
        command = [
            each for word, done in zip(words, command, strict=True) for each in (sources if word == SOURCES else [done])
        ]
        return await output_of(command, self.settings.timeout, env)
