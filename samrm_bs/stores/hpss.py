"""HPSS, through `hsi`. One login lists or reads many files."""

import asyncio
import os
import tempfile
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from samrm_bs import urls
from samrm_bs.batch.commands import in_calls
from samrm_bs.config import Command
from samrm_bs.quantities import Duration, format_duration
from samrm_bs.stores import hsi
from samrm_bs.stores.base import Facts, Request, Store
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.lists import ListReader, Lists, ListSettings, Wanted, unsettled
from samrm_bs.stores.running import Answer, follow

LISTED_PER_LOGIN = 5000


class HpssSettings(ListSettings, kw_only=True):
    hsi: Command = msgspec.field(default_factory=lambda: ["hsi"])
    logins: Annotated[int, msgspec.Meta(ge=2)] = 5
    timeout: Duration = Duration(600)

    def __post_init__(self) -> None:
        if not self.root.startswith("hpss://"):
            raise ValueError("root must be a URL such as hpss://NAME/path, where NAME is a label of your choice")


class HpssStore(Store, ListReader):
    Settings = HpssSettings
    settings: HpssSettings
    inspects_volumes = True

    def __init__(self, settings: HpssSettings) -> None:
        super().__init__(settings)
        # One login is kept for listing, so that a submission never waits for a tape.
        self._lists = Lists(self, settings, settings.logins - 1)
        self._listing = asyncio.Lock()
        self._listings = 0

    async def inspect(self, sources: Sequence[str]) -> dict[str, Facts | FetchError]:
        told: dict[str, Facts | FetchError] = {}
        paths = dict(zip(sources, urls.paths(sources), strict=True))
        for path in paths.values():
            try:
                hsi.quoted(path)
            except FetchError as error:
                told[path] = error
        for some in in_calls([path for path in dict.fromkeys(paths.values()) if path not in told], LISTED_PER_LOGIN):
            told |= await self._list(some)
        return {source: told[path] for source, path in paths.items()}

    async def _list(self, paths: Sequence[str]) -> dict[str, Facts | FetchError]:
        """If hsi gives up at an error, the rest are asked again."""
        told: dict[str, Facts | FetchError] = {}
        while rest := [path for path in paths if path not in told]:
            answer = await self._listed(rest)
            listed, errors = hsi.listed_in(answer.output), hsi.errors_in(answer.output)
            news = {
                path: listed.get(path) or FetchError(errors[path]) for path in rest if path in listed or path in errors
            }
            if answer.code and (not (news or told) or hsi.is_outage(answer.output)):
                raise StoreDown(answer.complaint())
            if not (answer.code and news):
                words = answer.complaint() if answer.code else "hsi does not list it as a file"
                told |= dict.fromkeys(rest, FetchError(words))
            told |= news
        return told

    async def _listed(self, paths: Sequence[str]) -> Answer:
        async with self._listing:
            self._listings += 1
            with tempfile.TemporaryDirectory() as folder:
                try:
                    async with asyncio.timeout(self.settings.timeout):
                        return await self._log_in(map(_listing, paths), folder)
                except TimeoutError:
                    raise StoreDown(f"hsi gave no list in {format_duration(self.settings.timeout)}") from None

    async def copy(self, request: Request) -> None:
        hsi.quoted(_path(request))
        await self.outage.ride(lambda: self._lists.copy(request))

    async def close(self) -> None:
        await self._lists.close()

    def counters(self) -> dict[str, int]:
        return {"bulk calls": self._lists.calls + self._listings}

    async def read(self, files: list[Wanted], folder: str) -> None:
        by_copy = {f"copy{number}": file for number, file in enumerate(files)}

        async def hear(line: str) -> None:
            if (copy := hsi.copy_named_in(line)) in by_copy:
                by_copy[copy or ""].deliver(f"{folder}/{copy}")

        gets = (f"get {copy} : {hsi.quoted(_path(file.request))}" for copy, file in by_copy.items())
        # Any answer to the first command shows that the login has worked.
        answer = await self._log_in([_listing(_path(files[0].request)), *gets], folder, hear)
        errors = hsi.errors_in(answer.output)
        for copy, file in by_copy.items():
            if words := errors.get(_path(file.request)):
                file.fail((StoreDown if hsi.is_outage(words) else FetchError)(words))
            elif not answer.code and os.path.isfile(f"{folder}/{copy}"):
                file.deliver(f"{folder}/{copy}")
        if unsettled(files) == files:
            if answer.code and (hsi.is_outage(answer.output) or not hsi.listed_in(answer.output)):
                raise StoreDown(answer.complaint())
            if full := hsi.no_room_in(answer.output):  # splitting the list would only read the tape again
                for file in files:
                    file.fail(FetchError(f"hsi: {full}"))
            raise FetchError(answer.complaint())

    async def _log_in(
        self, commands: Iterable[str], folder: str, hear: Callable[[str], Awaitable[None]] | None = None
    ) -> Answer:
        """Local names are ours and relative, so they need no quoting."""
        Path(folder, "commands").write_text("".join(f"{command}\n" for command in commands))
        return await follow([*self.settings.hsi, "-q", "in commands"], folder, hear)


def _path(request: Request) -> str:
    return urls.split(request.source)[1]


def _listing(path: str) -> str:
    return f"ls -P {hsi.quoted(path)}"
