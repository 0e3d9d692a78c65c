"""The subcommands of `samrm dataset`. Each imports late, so that others start quickly."""

from functools import partial
from typing import TYPE_CHECKING, Any

import click

from samrm_bs.cli.answers import answer_with, json_option, station_option
from samrm_bs.cli.finding import by_station, listed_stations, merged, notify
from samrm_bs.client.station import StationClient
from samrm_bs.errors import SamError
from samrm_bs.quantities import counted

if TYPE_CHECKING:
    from samrm_bs.client.gathering import Definitions
    from samrm_bs.client.stations import Stations
    from samrm_bs.jobspec.dataset import DatasetReader
    from samrm_bs.protocol import ListedUnit


def reading(
    own: StationClient, stations: "Stations | None", notices: list[str]
) -> tuple["DatasetReader", "Definitions"]:
    """Return the means to read a dataset from files, and by its name."""
    from samrm_bs.client import definitions
    from samrm_bs.config import load_config
    from samrm_bs.jobspec.dataset import DatasetReader

    if stations:
        from samrm_bs.client import named_datasets

        return DatasetReader(stations.with_every_store(), notices), partial(named_datasets.get_latest, stations)
    return DatasetReader(load_config(own.config_path), notices), partial(definitions.get, own)


@click.group()
def dataset() -> None:
    """Name and describe datasets."""


@dataset.command()
@click.argument("name")
@click.argument("source", required=False)
@click.option("--command", metavar="COMMAND", help="Take the list or CSV file that this prints. No shell runs it.")
@json_option
def define(name: str, source: str | None, command: str | None, as_json: bool) -> None:
    """Store the files that a directory, pattern, list or CSV file has now, for --dataset NAME."""
    from samrm_bs.client import definitions

    own, notices = StationClient(), list[str]()
    stations = listed_stations(own)
    reader, _ = reading(own, stations, notices)
    if source is not None and command is None:
        units = reader.units(source)
    elif command is not None and source is None:
        units = reader.printed_units(command)
    else:
        raise SamError("give either a SOURCE or a --command")
    if stations:
        from samrm_bs.client import named_datasets

        found = named_datasets.put_everywhere(stations, name, units, notices)
    else:
        found = definitions.put(own.connect(), name, units)
    answer_with(as_json, found, [*notices, f"{name}: {counted(found['files'], 'file')}"])


@dataset.command("list")
@json_option
def list_datasets(as_json: bool) -> None:
    """List your named datasets."""
    own, notices = StationClient(), list[str]()
    if stations := listed_stations(own):
        from samrm_bs.client import named_datasets

        found = {"datasets": named_datasets.summaries(stations, notices)}
    else:
        found = own.connect().call("GET", "/v1/datasets")
    notify(notices)
    answer_with(as_json, found, [f"{entry['name']}: {counted(entry['files'], 'file')}" for entry in found["datasets"]])


@dataset.command()
@click.argument("source")
@station_option
@json_option
def describe(source: str, named: str | None, as_json: bool) -> None:
    """Count the files, bytes and tapes of anything that --dataset takes, by where they lie. Nothing is recalled."""
    from samrm_bs.client.gathering import Inputs, dataset_units, within_stores
    from samrm_bs.config import load_config

    own, notices = StationClient(), list[str]()
    stations = listed_stations(own, named)
    inputs = Inputs(dataset_units(source, *reading(own, stations, notices)), [], [])
    if stations is None:
        found, lines = _described(own, inputs.units)
        answer_with(as_json, found, notices + lines)
        return
    from samrm_bs.client.stations import failed, some_of

    every = stations.with_every_store()
    answers = stations.ask(
        lambda s: _described(s, within_stores(inputs, load_config(s.config_path), every).units), named
    )
    pairs, errors = some_of(answers, notices), {name: str(error) for name, error in failed(answers).items()}
    notify(notices)
    texts: dict[str | None, Any] = {name: lines for name, (_, lines) in pairs.items()}
    answer_with(as_json, merged({name: found for name, (found, _) in pairs.items()}, errors), by_station(texts, list))


def _described(station: StationClient, units: list["ListedUnit"]) -> tuple[dict[str, Any], list[str]]:
    from samrm_bs import wire
    from samrm_bs.client.describing import inventory, place_lines, totals
    from samrm_bs.protocol import Inquiry

    found = inventory(station, Inquiry(units))
    sums = totals(found)
    count = counted(sums["files"], "file") + f" in {counted(len(units), 'unit')}" * (len(units) < sums["files"])
    return sums | {"units": len(units), "places": wire.plain(found.places)}, [
        *found.notices,
        count,
        *place_lines(found),
    ]
