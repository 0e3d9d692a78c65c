"""Find the units that a request runs over."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from samrm_bs import urls
from samrm_bs.client.describing import inventory
from samrm_bs.client.station import StationClient
from samrm_bs.config import Config
from samrm_bs.errors import SamError, shown
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dataset import DatasetReader
from samrm_bs.jobspec.listing import is_pattern
from samrm_bs.jobspec.options import Options
from samrm_bs.jobspec.request import Request
from samrm_bs.protocol import Inquiry, ListedFile, ListedUnit

MOST_FOLDERS = 100
Definitions = Callable[[str], list[ListedUnit]]  # finds a named dataset


class Inputs(NamedTuple):
    """What a request names. It is read once, since a list may come from a pipe."""

    units: list[ListedUnit]
    shared: list[ListedFile]
    shared_depths: list[tuple[int, int]]  # for each --with: its first file, and how deep that lies in it


def read_inputs(request: Request, config: Config, defined: Definitions) -> Inputs:
    return Inputs(_listed_units(request, config, defined), *_shared(request, config))


def _listed_units(request: Request, config: Config, defined: Definitions) -> list[ListedUnit]:
    dataset, array = request.options.dataset, request.spec.array
    if dataset is None:
        return [ListedUnit(index, []) for index in array or [0]]
    shift = int(array is not None and array[0] == 0)
    lines = None if array is None else {index + shift for index in array}
    reader = DatasetReader(config, request.notices)
    units = dataset_units(dataset, reader, defined, lines)
    may_count_lines = reader.counted_rows and array and array[0] > 1 and not request.asks_for_its_file()
    if may_count_lines and any(file.source for unit in units for file in unit.files):
        raise SamError('it is unclear whether --array counts the header of the CSV file; use "$SAM_FILE" in the script')
    if not units:
        raise SamError(f"the dataset {shown(dataset)} is empty at the indexes of --array")
    if lines is not None and len(units) < len(lines):
        request.notices.append(f"only {len(units):,} of the {len(lines):,} indexes of --array have a file of their own")
    for unit in units:
        unit.index -= shift
    return units


def taken_units(request: Request, units: list[ListedUnit], station: StationClient) -> list[ListedUnit]:
    """Return those that the project runs over."""
    if request.options.dataset is None:
        return units
    if request.options.on_disk:
        units = _on_disk(units, station, request.notices)
    units = chosen_part(units, request.options)
    return [ListedUnit(0, [file for unit in units for file in unit.files])] if request.kind == "whole" else units


def dataset_units(
    dataset: str, reader: DatasetReader, defined: Definitions, only: set[int] | None = None
) -> list[ListedUnit]:
    if os.path.lexists(dataset) or is_pattern(dataset):
        return reader.units(dataset, only)
    units = [unit for unit in defined(dataset) if only is None or unit.index in only]
    for unit in units:
        unit.files = list(map(_still_there, unit.files))
    return units


def _still_there(file: ListedFile) -> ListedFile:
    """A replica on ordinary disk may have gone since the name was defined."""
    while file.source is None and file.replicas and not os.access(file.path, os.R_OK):
        file = replace(file.replicas[0], replicas=file.replicas[1:])
    return file


def within_stores(inputs: Inputs, config: Config, every: Config) -> Inputs:
    """Return what was read with `every` station's stores, with only the replicas that this one's own."""

    def own(file: ListedFile) -> ListedFile:
        if file.source is None:
            if every.store_of(file.path) is None:
                return file
            file = replace(file, source=file.path)  # it was defined at a station that took it for ordinary disk
        usable = [one for one in (file, *file.replicas) if config.store_of(one.source or "")]
        if not usable:
            raise SamError(f"none of its stores holds {shown(file.path)}")
        return replace(usable[0], replicas=tuple(usable[1:])) if file.replicas else file

    units = [ListedUnit(unit.index, list(map(own, unit.files))) for unit in inputs.units]
    return Inputs(units, list(map(own, inputs.shared)), inputs.shared_depths)


def _on_disk(units: list[ListedUnit], station: StationClient, notices: list[str]) -> list[ListedUnit]:
    found = inventory(station, Inquiry(units))
    if not (indexes := set(found.on_disk)):
        raise SamError("; ".join(["no file of the dataset is on disk now", *found.notices]))
    notices += [*found.notices, f"--on-disk takes {len(indexes):,} of {len(units):,}"]
    return [unit for unit in units if unit.index in indexes]


def chosen_part(units: list[ListedUnit], options: Options) -> list[ListedUnit]:
    if options.fraction:
        count = max(1, round(len(units) * options.fraction))
        units = [units[step * len(units) // count] for step in range(count)]
    return units[: options.first]


def into_parts(units: list[ListedUnit], options: Options) -> list[list[ListedUnit]]:
    """Cut the dataset, in its own order, into parts that depend on nothing but the list and the options."""
    if size := options.files_per_job:
        return [units[first : first + size] for first in range(0, len(units), size)]
    count = min(options.jobs or 1, len(units))
    return [units[part * len(units) // count : (part + 1) * len(units) // count] for part in range(count)]


def _shared(request: Request, config: Config) -> tuple[list[ListedFile], list[tuple[int, int]]]:
    reader = DatasetReader(config, request.notices)
    files: list[ListedFile] = []
    depths = []
    for path in request.options.shared:
        found = reader.files_at(path, "--with: ")
        depth = os.path.relpath(found[0].path, path).count("/") + 1 if os.path.isdir(path) else 0
        depths.append((len(files), depth))
        files += found
    return files, depths


def _with_replicas(files: list[ListedFile]) -> list[ListedFile]:
    return [*files, *(replica for file in files if file.source for replica in file.replicas)]


def uses_copies(files: list[ListedFile], config: Config) -> bool:
    stores = (config.store_of(file.source) for file in _with_replicas(files) if file.source)
    return any(store and not config.stores[store].in_place for store in stores)


def folders_of(files: list[ListedFile], config: Config) -> list[str]:
    """Return the few folders that hold all the files as jobs see them, for binding into a container."""
    folders, by_top = [], defaultdict(set)
    for file in _with_replicas(files):
        store = config.store_of(file.source) if file.source else None
        if store and not config.stores[store].in_place:
            folders = [config.cache.path or ""]
        elif not urls.is_url(file.path):
            folder = os.path.dirname(file.source or file.path)
            by_top[tuple(folder.split("/", 3)[:3])].add(folder)
    return [*folders, *(os.path.commonpath(list(some)) for some in by_top.values())][:MOST_FOLDERS]


def refuse_reading_behind_our_back(request: Request, has_copies: bool) -> None:
    if request.kind != "array" or not has_copies or request.asks_for_its_file():
        return
    text = request.program.script.text if request.program.script else ""
    variable = dialects.named((request.written or request.spec).dialect).index_variable
    picking = variable and re.search(rf"^\s*((?:export\s+)?\w+)=.*{variable}.*$", text, re.MULTILINE)
    edit = 'take the path from "$SAM_FILE", not from the list'
    if picking:
        edit = f'change `{picking[0].strip()}` to `{picking[1]}="$SAM_FILE"`'
    raise SamError(f"these files are copied to the cache, so the listed paths would read the tape: {edit}")
