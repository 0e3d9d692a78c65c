"""Find adapters and stores by entry point, our own as a third party's."""

from importlib.metadata import entry_points
from typing import Any

from samrm_bs.errors import SamError

ADAPTERS, STORES = "samrm_bs.adapters", "samrm_bs.stores"


def names(group: str) -> list[str]:
    return sorted(entry_points(group=group).names)


def load(group: str, name: str) -> Any:
    for entry in entry_points(group=group, name=name):
        return entry.load()
    what = "adapter" if group == ADAPTERS else "kind of store"
    raise SamError(f"there is no {what} named {name!r}; installed are: {', '.join(names(group))}")
