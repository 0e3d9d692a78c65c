"""The subcommands of `samrm dataset`. Each imports late, so that others start quickly."""

import click

from samrm_bs.cli.answers import answer_with, json_option
from samrm_bs.client.station import StationClient
from samrm_bs.errors import SamError
from samrm_bs.quantities import counted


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
    from urllib.parse import quote

    from samrm_bs import wire
    from samrm_bs.config import load_config
    from samrm_bs.jobspec.dataset import DatasetReader
    from samrm_bs.protocol import DatasetDefinition

    station = StationClient()
    notices: list[str] = []
    reader = DatasetReader(load_config(station.config_path), notices)
    if source is not None and command is None:
        units = reader.units(source)
    elif command is not None and source is None:
        units = reader.printed_units(command)
    else:
        raise SamError("give either a SOURCE or a --command")
    path = f"/v1/datasets/{quote(name, '', errors='replace')}"
    found = station.connect().call("PUT", path, wire.encode(DatasetDefinition(units)))
    answer_with(as_json, found, [*notices, f"{name}: {counted(found['files'], 'file')}"])


@dataset.command("list")
@json_option
def list_datasets(as_json: bool) -> None:
    """List your named datasets."""
    found = StationClient().connect().call("GET", "/v1/datasets")
    answer_with(as_json, found, [f"{entry['name']}: {counted(entry['files'], 'file')}" for entry in found["datasets"]])


@dataset.command()
@click.argument("source")
@json_option
def describe(source: str, as_json: bool) -> None:
    """Count the files, bytes and tapes of anything that --dataset takes, by where they lie. Nothing is recalled."""
    from samrm_bs import wire
    from samrm_bs.client.describing import inventory, place_lines, totals
    from samrm_bs.client.gathering import dataset_units
    from samrm_bs.config import load_config
    from samrm_bs.jobspec.dataset import DatasetReader
    from samrm_bs.protocol import Inquiry

    station = StationClient()
    config = load_config(station.config_path)
    lines: list[str] = []
    units = dataset_units(source, DatasetReader(config, lines), station)
    found = inventory(station, Inquiry(units))
    sums = totals(found)
    lines += found.notices
    lines.append(counted(sums["files"], "file") + f" in {counted(len(units), 'unit')}" * (len(units) < sums["files"]))
    answer_with(as_json, sums | {"units": len(units), "places": wire.plain(found.places)}, lines + place_lines(found))
