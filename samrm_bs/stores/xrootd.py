"""An XRootD server, by its Python bindings. They run in child processes, which have this store's credential."""

import asyncio
import contextlib
import json
import os
import re
import weakref
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from samrm_bs import urls
from samrm_bs.batch.commands import in_calls
from samrm_bs.batch.interface import BatchError, Down, Refused
from samrm_bs.batch.library import Child, Library, NotLoaded
from samrm_bs.quantities import format_duration
from samrm_bs.stores.base import Facts
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.meter import Meter
from samrm_bs.stores.recalls import Recalls, Tape, TooMany, Unconfirmed
from samrm_bs.stores.remote import RemoteSettings, RemoteStore
from samrm_bs.stores.xrootd_copies import Copies

INSPECTED_AT_ONCE, OTHER_CALLS_AT_ONCE = 500, 4
NO_REQUEST = "none"  # a query needs an id, also to ask only where files are
_DOWN = r"(?i)\[FATAL\]|socket|connection|operation expired|auth failed|login failed|\[(3012|3024|3030)\]"
_TOO_MANY = r"(?i)too many|too long"


class XrootdSettings(RemoteSettings, kw_only=True):
    schemes = ("root", "roots")
    prepare: bool = True
    evict: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not {str(priority) for priority in self.priorities.values()} <= set("0123"):
            raise ValueError("XRootD's priorities are 0, 1, 2 and 3")


class XrootdStore(RemoteStore, Tape):
    Settings = XrootdSettings
    settings: XrootdSettings
    downloads_per_transfer = 16

    def __init__(self, settings: XrootdSettings) -> None:
        super().__init__(settings)
        self.recalls = Recalls(self, settings, self.outage) if settings.prepare else None
        self._server = urls.split(settings.root)[0]
        self._asked_at_once = settings.batch
        self._has_plugin = False
        self._children: weakref.WeakSet[Child] = weakref.WeakSet()
        self._env = _environment(settings)
        self._threads = ThreadPoolExecutor(OTHER_CALLS_AT_ONCE)
        self._library = Library(self._new_child, lambda words: (Down if _is_outage(words) else Refused)(words))
        self._copying = Copies(self._env, settings.transfers)

    def _new_child(self) -> Child:
        try:
            child = Child("XRootD", f"{__package__}.xrootd_child", self._env, 2 * self.settings.timeout)
        except NotLoaded as error:
            raise Down(f"XRootD's bindings cannot be loaded ({error}); install samrm-bs[xrootd]") from None
        self._children.add(child)
        return child

    async def _call(self, name: str, **arguments: object) -> Any:
        try:
            call = partial(self._library.once, name, server=self._server, **arguments)
            return await asyncio.get_running_loop().run_in_executor(self._threads, call)
        except Down as error:
            raise StoreDown(f"{self._server}: {error}") from None
        except BatchError as error:
            without_paths = re.sub(r"/[^;]*", "", str(error))
            raise (TooMany if re.search(_TOO_MANY, without_paths) else FetchError)(str(error)) from None

    async def inspect(self, sources: Sequence[str]) -> dict[str, Facts | FetchError]:
        return {
            source: FetchError(told) if isinstance(told, str) else Facts(told[0], str(told[1]))
            for source, told in (await self._stat(sources)).items()
        }

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        """A prepare plug-in knows best. With none, a file's flags tell."""
        asked = dict(zip(urls.paths(sources), sources, strict=True))
        found = {
            source: bool(answer["online"])
            for answer in await self._answers(NO_REQUEST, list(asked)) or ()
            if (source := _source_of(answer, asked)) and "online" in answer and _exists(answer)
        }
        flagged = await self._stat([source for source in sources if source not in found])
        return found | {source: not told[2] for source, told in flagged.items() if not isinstance(told, str)}

    async def _stat(self, sources: Sequence[str]) -> dict[str, tuple[int, int, bool] | str]:
        found = {}
        for some in in_calls(sources, INSPECTED_AT_ONCE):
            for source, told in zip(some, await self._call("stat", paths=urls.paths(some)), strict=True):
                if isinstance(told, str) and _is_outage(told):
                    raise StoreDown(f"{self._server}: {told}")
                found[source] = told
        return found

    def default_priority(self, level: int) -> int:
        return min(level, 3)

    async def download(self, source: str, dest: str, meter: Meter | None) -> None:
        if meter:
            await meter.pay_whole()
        try:
            async with asyncio.timeout(self.settings.deadline):
                words = await self._copying.copy(source, dest)
        except TimeoutError:
            raise FetchError(f"its copy was not done within {format_duration(self.settings.deadline)}") from None
        if words:
            raise StoreDown(f"{self._server}: {words}") if _is_outage(words) else FetchError(words)

    async def stage(self, sources: Sequence[str], priority: str) -> str:
        return str(await self._call("stage", paths=urls.paths(sources), priority=int(priority or 0)))

    async def cancel(self, request: str, sources: Sequence[str]) -> None:
        await self._call("cancel", request=request, paths=urls.paths(sources))

    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        asked = dict(zip(urls.paths(sources), sources, strict=True))
        answers = await self._answers(request, list(asked))
        if answers is None:  # with no plug-in that we can read, opening a file waits for it
            return dict.fromkeys(sources)
        news: dict[str, FetchError | None] = {}
        for answer in answers:
            if source := _source_of(answer, asked):
                if answer.get("online"):
                    news[source] = None
                elif answer.get("error_text") or not _exists(answer):
                    news[source] = FetchError(f"its recall failed: {answer.get('error_text') or 'it does not exist'}")
        if not news and not all(answer.get("has_reqid") for answer in answers):
            raise Unconfirmed  # a server whose plug-in is busy can drop a request that it has accepted
        return news

    async def _answers(self, request: str, paths: list[str]) -> list[dict[str, Any]] | None:
        """A plug-in's answer is lost if a line of it is over 2 kB, so fewer files are then asked about at once."""
        answers: list[dict[str, Any]] = []
        while len(answers) < len(paths):
            some = paths[len(answers) : len(answers) + self._asked_at_once]
            if (told := await self._read_answer(request, some)) is not None:
                answers += (told + [{}] * len(some))[: len(some)]
            elif len(some) > 1 and await self._read_answer(request, some[:1]) is not None:
                self._asked_at_once = len(some) // 2
            elif self._has_plugin:  # this path spoils an answer, so it was not the length
                answers.append({})
                self._asked_at_once = self.settings.batch
            else:
                return None
        return answers

    async def _read_answer(self, request: str, paths: list[str]) -> list[dict[str, Any]] | None:
        with contextlib.suppress(FetchError, ValueError, LookupError, TypeError):
            answer = json.loads(await self._call("query", request=request, paths=paths))
            responses, self._has_plugin = list(map(dict, answer["responses"])), True
            return responses
        return None

    async def unpin(self, request: str, sources: Sequence[str]) -> None:
        if self.settings.evict:
            await self._call("evict", paths=urls.paths(sources))

    async def close(self) -> None:
        await super().close()
        await self._copying.close()
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in list(self._children):
            with contextlib.suppress(ProcessLookupError):
                child.kill()


def _environment(settings: XrootdSettings) -> dict[str, str]:
    seconds = str(max(1, round(settings.timeout)))
    credentials = {
        "BEARER_TOKEN_FILE": settings.token_file,
        "X509_USER_PROXY": settings.certificate,
        "X509_CERT_DIR": settings.authorities,
    }
    # The library would try again for minutes, which is our job.
    env = {**os.environ, "XRD_CONNECTIONRETRY": "1", "XRD_CONNECTIONWINDOW": "5", "XRD_STREAMERRORWINDOW": "0"}
    env |= {"XRD_REQUESTTIMEOUT": seconds, "XRD_STREAMTIMEOUT": seconds, "XRD_CPRETRY": "0"}
    env["XRD_METALINKPROCESSING"] = "0"  # or a *.meta4 file would be followed, even to the station's own disk
    return env | {name: path for name, path in credentials.items() if path}


def _source_of(answer: dict[str, Any], asked: dict[str, str]) -> str | None:
    return asked.get(re.sub("/+", "/", answer.get("path", "")))


def _exists(answer: dict[str, Any]) -> bool:
    return bool(answer.get("path_exists", answer.get("exists", True)))


def _is_outage(words: str) -> bool:
    return bool(re.search(_DOWN, words.partition("/")[0]))  # a file may be named "connections"
