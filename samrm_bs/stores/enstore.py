"""Enstore: `encp` reads lists of files, and the mounted namespace tells where each lies."""

import asyncio
import errno
import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec

from samrm_bs import checksums, urls
from samrm_bs.config import Command
from samrm_bs.errors import cause
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.enstore_answers import Failure, Layer, failures_in, layer_in
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.lists import ListReader, Lists, ListSettings, Wanted, unsettled
from samrm_bs.stores.mounts import require_mounted
from samrm_bs.stores.running import follow

LOWEST_PRIORITY, PRIORITY_STEP = 1, 10  # a waiting request gains 1 each half hour
LARGEST_IN_PNFS = 2**31 - 1
_NOT_TEXT = re.compile(r"[^ -~]|\$[\w{]")  # encp expands variables in its arguments


class EnstoreSettings(ListSettings, kw_only=True):
    encp: Command = msgspec.field(default_factory=lambda: ["encp"])

    def __post_init__(self) -> None:
        if urls.is_url(self.root):
            raise ValueError("root must be a folder of the mounted namespace, such as /pnfs/experiment")
        if not all(re.fullmatch("[1-9][0-9]{0,8}", str(priority)) for priority in self.priorities.values()):
            raise ValueError("Enstore's priorities are whole numbers from 1 up")


class EnstoreStore(Store, ListReader):
    Settings = EnstoreSettings
    settings: EnstoreSettings

    def __init__(self, settings: EnstoreSettings) -> None:
        super().__init__(settings)
        self._lists = Lists(self, settings, 2 * settings.drives)  # a tape's list may be queued before a drive is free

    def locate(self, source: str) -> tuple[str, int] | None:
        layer = _layer_if_readable(source)
        return (layer.volume, layer.position) if layer and layer.position is not None else super().locate(source)

    def true_size(self, source: str, shown_size: int) -> int:
        layer = _layer_if_readable(source) if shown_size == 1 else None
        return layer.size if layer and layer.size > LARGEST_IN_PNFS else shown_size

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        """encp goes to tape even for a file that a dCache in front holds."""
        return dict.fromkeys(sources, False)

    def default_priority(self, level: int) -> int:
        return LOWEST_PRIORITY + PRIORITY_STEP * level

    async def copy(self, request: Request) -> None:
        if odd := _NOT_TEXT.search(request.source):
            raise FetchError(f"encp cannot be given a name with {odd[0]!r}")
        await self.outage.ride(lambda: self._lists.copy(request))

    async def close(self) -> None:
        await self._lists.close()

    def counters(self) -> dict[str, int]:
        return {"bulk calls": self._lists.calls}

    def name_in_folder(self, request: Request) -> str:
        return os.path.basename(request.source)

    async def read(self, files: list[Wanted], folder: str) -> None:
        layers = await self._on_tape(files, folder)
        by_copy = {f"{folder}/{self.name_in_folder(file.request)}": file for file in unsettled(layers)}
        if not by_copy:
            return

        async def take(copy: str) -> None:
            if (file := by_copy.get(copy)) and not file.outcome.done():
                try:
                    await asyncio.to_thread(_check, copy, layers[file])
                except (FetchError, OSError) as error:
                    file.fail(error)
                file.deliver(copy)

        async def hear(line: str) -> None:
            if line.startswith("Transfer "):
                await take(line[line.find(f"{folder}/") :].removesuffix(":"))

        options = ["--data-access-layer", "--verbose=1", f"--priority={files[0].request.priority or LOWEST_PRIORITY}"]
        sources = [file.request.source for file in by_copy.values()]
        answer = await follow([*self.settings.encp, *options, *sources, folder], folder, hear)
        if not answer.code:
            for copy in by_copy:
                await take(copy)
        elif failures := failures_in(answer.output):
            by_name = by_copy | dict(zip(sources, by_copy.values(), strict=True))
            _blame(failures[0], by_name.get(failures[0].outfile) or by_name.get(failures[0].infile), layers)
        elif answer.code < 0 or "ERROR: USERERROR" in answer.output:
            raise FetchError(answer.complaint())
        else:  # it did not get as far as a file, as when it is not set up
            raise StoreDown(answer.complaint())

    async def _on_tape(self, files: list[Wanted], folder: str) -> dict[Wanted, Layer]:
        """Settle the files that are on no tape, since encp would refuse the whole list for one."""
        layers = {}
        for file, found in zip(files, await asyncio.to_thread(self._look_at, files), strict=True):
            if isinstance(found, FetchError):
                file.fail(found)
            elif found is None:
                empty = Path(folder, self.name_in_folder(file.request))
                empty.touch()
                file.deliver(str(empty))
            else:
                layers[file] = found
        return layers

    def _look_at(self, files: list[Wanted]) -> list[Layer | FetchError | None]:
        try:
            found = [_layer_unless_empty(file.request.source) for file in files]
        except OSError as error:
            raise StoreDown(f"its namespace cannot be read: {cause(error)}") from None
        if any(isinstance(each, FetchError) for each in found):
            require_mounted(self.settings.root)
        return found


def _layer(source: str) -> Layer | None:
    folder, name = os.path.split(source)
    try:
        with open(f"{folder}/.(use)(4)({name})", errors="replace") as layer:
            return layer_in(layer.read(1 << 16))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _layer_if_readable(source: str) -> Layer | None:
    try:
        return _layer(source)
    except OSError:
        return None


def _layer_unless_empty(source: str) -> Layer | FetchError | None:
    try:
        if layer := _layer(source):
            return layer
        return FetchError("it is not on tape yet: its layer 4 is empty") if os.stat(source).st_size else None
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.EPERM, errno.ENAMETOOLONG):
            raise
        return FetchError(error.strerror)


def _check(copy: str, layer: Layer) -> None:
    facts = os.stat(copy)
    if facts.st_size != layer.size:
        raise FetchError(f"the copy has {facts.st_size} bytes, not {layer.size}")
    if layer.crc is not None and not layer.fits(int((found := checksums.of_file(copy, "adler32"))[-8:], 16)):
        raise FetchError(f"the copy has the checksum {found}, which does not fit Enstore's CRC {layer.crc}")
    if facts.st_uid != os.geteuid():  # under root, encp gives the copy to the source's owner
        os.chown(copy, os.geteuid(), os.getegid())


def _blame(failure: Failure, named: Wanted | None, layers: dict[Wanted, Layer]) -> None:
    """encp stops at a failure. The files that are not blamed for it are run again."""
    if failure.is_outage or (failure.is_unanswered and not named):
        raise StoreDown(str(failure))
    if failure.bytes_free is not None:  # it weighs the whole list, and names the last file
        blamed = [file for file, layer in layers.items() if layer.size > failure.bytes_free]
    elif failure.is_over_quota:
        blamed = []
    elif failure.status in ("NOACCESS", "NOTALLOWED"):
        blamed = [file for file, layer in layers.items() if layer.volume == failure.volume or file is named]
    else:
        blamed = [named] if named else []
    if not unsettled(blamed):
        raise FetchError(str(failure))
    for file in blamed:
        file.fail((StoreDown if failure.is_unanswered else FetchError)(str(failure)))
