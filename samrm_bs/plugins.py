"""Find adapters and stores by entry point, our own as a third party's."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from typing import Any

from samrm_bs.errors import SamError

ADAPTERS, STORES = "samrm_bs.adapters", "samrm_bs.stores"


@cache
def _installed() -> EntryPoints:
    found = entry_points()
    return EntryPoints([*found.select(group=ADAPTERS), *found.select(group=STORES)])


def names(group: str) -> list[str]:
    return sorted(_installed().select(group=group).names)


def load(group: str, name: str) -> Any:
    for entry in _installed().select(group=group, name=name):
        return entry.load()
    what = "adapter" if group == ADAPTERS else "kind of store"
    raise SamError(f"there is no {what} named {name!r}; installed are: {', '.join(names(group))}")
