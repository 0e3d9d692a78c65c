"""Which station a command is for. Those who have just one load nothing more."""

import os
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from samrm_bs.client.station import StationClient

if TYPE_CHECKING:
    from samrm_bs.client.stations import Stations


def listed_stations(own: StationClient, named: str | None = None) -> "Stations | None":
    if not own.lists_stations and named is None:
        return None
    from samrm_bs.client.stations import Stations

    stations = Stations(own.config_path)
    stations.names(named)
    return stations


def station_of(project: str, changes_it: bool = False) -> StationClient:
    own, notices = StationClient(), list[str]()
    stations = listed_stations(own)
    found = stations.holder(project, changes_it, notices) if stations else own.connect()
    notify(notices)
    return found


def ask_each(
    question: Callable[[StationClient], Any], named: str | None
) -> tuple[dict[str | None, Any], dict[str, str]]:
    """Return the answers by station, under None for a lone one, and why the others gave none."""
    own, notices = StationClient(), list[str]()
    if (stations := listed_stations(own, named)) is None:
        return {None: question(own.connect())}, {}
    from samrm_bs.client.stations import failed, some_of

    answers = stations.ask(question, named)
    found: dict[str | None, Any] = dict(some_of(answers, notices).items())
    notify(notices)
    return found, {name: str(error) for name, error in failed(answers).items()}


def merged(answers: dict[str | None, Any], errors: dict[str, str], *lists: str) -> dict[str, Any]:
    """Join the lists, and keep the rest of each station's answer under its name."""
    if None in answers:
        return dict(answers[None])
    joined = {key: [entry | {"station": n} for n, found in answers.items() for entry in found[key]] for key in lists}
    rest = {name: {key: found[key] for key in found if key not in lists} for name, found in answers.items()}
    return joined | {"stations": rest | {name: {"error": error} for name, error in errors.items()}}


def by_station(answers: dict[str | None, Any], lines: Callable[[Any], list[str]]) -> list[str]:
    if None in answers:
        return lines(answers[None])
    return [line for n, found in answers.items() for line in (f"Station {n}:", *(f"  {text}" for text in lines(found)))]


def use_station(named: str | None) -> None:
    """Make a listed station's file the one that this command finds. With no name: its own if listed, else the first."""
    own = StationClient()
    if stations := listed_stations(own, named):
        files = {name: stations.file(name) for name in stations.names(named)}
        if own.config_path not in files.values():
            name, os.environ["SAMRM_CONFIG"] = next(iter(files.items()))
            notify([f"this is about station {name}; --station names another"] * (len(files) > 1))


def notify(notices: Iterable[str]) -> None:
    for notice in notices:
        print(f"samrm: note: {notice}", file=sys.stderr)
