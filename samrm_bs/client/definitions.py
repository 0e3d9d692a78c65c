"""Named datasets at one station."""

import contextlib
import re
from typing import Any
from urllib.parse import quote

from samrm_bs import wire
from samrm_bs.client.station import StationClient
from samrm_bs.errors import NotFound, shown
from samrm_bs.protocol import DATASET_NAME, DatasetDefinition, ListedUnit

Summary = dict[str, Any]


def put(station: StationClient, name: str, units: list[ListedUnit]) -> Summary:
    path = f"/v1/datasets/{quote(name, '', errors='replace')}"
    found: Summary = station.call("PUT", path, wire.encode(DatasetDefinition(units)))
    return found


def get(station: StationClient, name: str) -> list[ListedUnit]:
    with contextlib.suppress(NotFound):
        if re.fullmatch(DATASET_NAME, name):
            return wire.typed(station.connect().call("GET", f"/v1/datasets/{name}"), DatasetDefinition).units
    raise missing(name)


def summaries(station: StationClient) -> list[Summary]:
    return list(station.call("GET", "/v1/datasets")["datasets"])


def missing(name: str) -> NotFound:
    return NotFound(f"the dataset {shown(name)} does not exist: it is no file, directory or defined name")
