"""Named datasets among several stations. Each keeps a copy, and the latest definition counts."""

import contextlib
import os
import re

from samrm_bs import places
from samrm_bs.client import definitions
from samrm_bs.client.definitions import Summary
from samrm_bs.client.station import private_folder
from samrm_bs.client.stations import Stations, failed, failure_words, some_of, succeeded
from samrm_bs.errors import StationDown
from samrm_bs.protocol import DATASET_NAME, ListedUnit


def put_everywhere(stations: Stations, name: str, units: list[ListedUnit], notices: list[str]) -> Summary:
    answers = stations.ask(lambda station: definitions.put(station, name, units))
    earliest = min(some_of(answers, notices).values(), key=lambda summary: summary["defined"])
    if failed(answers):  # they may keep an older definition, and one day be the only ones to answer
        private_folder(os.path.dirname(_stamp_file(name)))
        places.write_whole(_stamp_file(name), repr(earliest["defined"]))
    return earliest


def summaries(stations: Stations, notices: list[str]) -> list[Summary]:
    latest = _latest(some_of(stations.ask(definitions.summaries), notices))
    return [summary for _, (_, summary) in sorted(latest.items())]


def get_latest(stations: Stations, name: str) -> list[ListedUnit]:
    if not re.fullmatch(DATASET_NAME, name):
        raise definitions.missing(name)
    answers, known = stations.ask(definitions.summaries), 0.0
    holder, summary = _latest(succeeded(answers)).get(name, (None, {}))
    with contextlib.suppress(FileNotFoundError), open(_stamp_file(name)) as file:
        known = float(file.read())
    if failed(answers) and (holder is None or summary["defined"] < known):
        what = "has a dataset" if holder is None else "has the latest definition of"
        raise StationDown(f"no station that answers {what} {name}; {failure_words(failed(answers))}")
    if holder is None:
        raise definitions.missing(name)
    return definitions.get(stations.client(holder), name)


def _latest(lists: dict[str, list[Summary]]) -> dict[str, tuple[str, Summary]]:
    held = [(station, summary) for station, some in lists.items() for summary in some]
    return {pair[1]["name"]: pair for pair in sorted(held, key=lambda pair: pair[1]["defined"])}


def _stamp_file(name: str) -> str:
    return os.path.join(places.user_dir(), "datasets-defined", name)
