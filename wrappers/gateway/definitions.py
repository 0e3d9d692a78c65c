"""SAM's definitions and snapshots, which are the user's named datasets, and the few queries that need no catalogue."""

import hashlib
import re
from typing import Literal

from samrm_bs import wire
from samrm_bs.errors import shown
from samrm_bs.protocol import DatasetDefinition, ListedUnit

from ..sam_process import Refusal
from .link import Link, segment

_NAME = r"""(?P<quote>['"]?) ?(?P<name>[^\s'"()]+) ?(?P=quote)"""
_REST = (
    rf"snapshot_for_project_name {_NAME} minus ?\( ?project_name ['\"]?(?P=name)['\"]? and consumed_status consumed ?\)"
)
_QUERIES: dict[str, Literal["rest", "dataset", "snapshot"]] = {
    _REST: "rest",
    rf"defname ?: ?{_NAME}": "dataset",
    r"snapshot_id (?P<name>[0-9]+)": "snapshot",
}


def parse_query(dimensions: str) -> tuple[Literal["rest", "dataset", "snapshot"], str]:
    """Return what is selected, and of which project, dataset or snapshot."""
    text = " ".join(dimensions.split())
    for pattern, kind in _QUERIES.items():
        if match := re.fullmatch(pattern, text):
            return kind, match["name"]
    known = "`defname: NAME`, `snapshot_id N` and the text of recovery_dimensions"
    raise Refusal(400, "DimensionError", f"there is no catalogue to ask for {shown(text[:200])}; known are {known}")


def snapshot_name(number: object) -> str:
    return f"snapshot-{number}"


class Definitions:
    def __init__(self, link: Link) -> None:
        self._link = link

    def names(self) -> list[str]:
        return [entry["name"] for entry in self._link.call("GET", "/v1/datasets", None, "NotFound")["datasets"]]

    def units(self, name: str) -> list[ListedUnit]:
        found = self._link.call("GET", f"/v1/datasets/{segment(name)}", None, "DefinitionNotFound")
        return wire.typed(found, DatasetDefinition).units

    def selected(self, dimensions: str) -> list[ListedUnit]:
        kind, name = parse_query(dimensions)
        if kind == "rest":
            return wire.typed(self._link.about(name, "GET", "/unconsumed"), DatasetDefinition).units
        return self.units(name if kind == "dataset" else snapshot_name(name))

    def create(self, name: str, units: list[ListedUnit]) -> int:
        """Return its id. A repeat changes nothing."""
        if name in self.names() and self.units(name) != units:
            raise Refusal(409, "DefinitionAlreadyExists", f"you have a dataset named {name} already")
        self._link.call("PUT", f"/v1/datasets/{segment(name)}", DatasetDefinition(units), "DefinitionNotFound")
        return _id_of(units)

    def snapshot(self, name: str) -> int:
        units = self.units(name)
        return self.create(snapshot_name(_id_of(units)), units)


def _id_of(units: list[ListedUnit]) -> int:
    return int(hashlib.sha256(wire.encode(units).encode()).hexdigest()[:12], 16)
