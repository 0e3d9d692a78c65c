"""Sum up where a dataset's files lie."""

import os
from collections import defaultdict
from typing import NamedTuple

from samrm_bs.config import Config
from samrm_bs.protocol import ListedFile, ListedUnit


class Holding(NamedTuple):
    store: str | None  # None for ordinary disk
    files: int
    bytes: int
    unknown_sizes: int
    listed_volumes: int


def holdings(units: list[ListedUnit], config: Config) -> list[Holding]:
    by_store: dict[str | None, list[ListedFile]] = defaultdict(list)
    for unit in units:
        for file in unit.files:
            by_store[config.store_of(file.source) if file.source else None].append(file)
    return [_holding(store, files) for store, files in by_store.items()]


def _holding(store: str | None, files: list[ListedFile]) -> Holding:
    sizes = [size for size in map(_size, files) if size is not None]
    volumes = {file.volume for file in files if file.volume}
    return Holding(store, len(files), sum(sizes), len(files) - len(sizes), len(volumes))


def _size(file: ListedFile) -> int | None:
    if file.size is not None:
        return file.size
    try:
        return os.stat(file.path).st_size
    except OSError:
        return None
