"""`samrm prestage` and `samrm cache`. Each imports late, so that others start quickly."""

import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from samrm_bs.cli import display
from samrm_bs.cli.answers import answer_with, json_option, station_option
from samrm_bs.cli.finding import ask_each, by_station, listed_stations, merged, notify
from samrm_bs.cli.following import follow
from samrm_bs.client.station import StationClient
from samrm_bs.errors import SamError, shown
from samrm_bs.quantities import counted, format_moment, format_size, parse_duration

if TYPE_CHECKING:
    from samrm_bs.client.gathering import Definitions
    from samrm_bs.jobspec.dataset import DatasetReader
    from samrm_bs.protocol import ListedUnit


def pin_options(command: Callable[..., int]) -> Callable[..., int]:
    for option in (
        json_option,
        station_option,
        click.option("--wait", is_flag=True, help="Stay until all is on disk; exit 0 only if no file failed."),
        click.option("--mode", help="The access mode."),
        click.option("--group", help="Whom to charge."),
        click.option("--for", "duration", default="1d", show_default=True, help="How long they stay, once all are in."),
    ):
        command = option(command)
    return command


@click.command()
@click.argument("dataset")
@click.option("--first", metavar="N", help="Only the first N files.")
@click.option("--fraction", metavar="P%", help="Only this share, evenly spread.")
@pin_options
def prestage(dataset: str, first: str | None, fraction: str | None, **terms: Any) -> int:
    """Bring a dataset to disk, and keep it there for a time.

    Example: samrm prestage run7.csv --for 2d --wait
    """
    from samrm_bs.client.gathering import chosen_part, dataset_units
    from samrm_bs.jobspec.options import Options, parsed

    part = Options(
        first=None if first is None else parsed("--first", first),
        fraction=None if fraction is None else parsed("--fraction", fraction),
    )
    return _pin(lambda reader, defined: chosen_part(dataset_units(dataset, reader, defined), part), **terms)


@click.group()
def cache() -> None:
    """List, pin and evict files on disk."""


@cache.command("list")
@click.argument("paths", nargs=-1)
@station_option
@json_option
def list_copies(paths: tuple[str, ...], named: str | None, as_json: bool) -> None:
    """List your files in the cache, or those at or below PATHS."""
    answers, errors = _call("list", paths, named)
    answer_with(as_json, merged(answers, errors, "files"), by_station(answers, _listing_lines))


def _listing_lines(found: dict[str, Any]) -> list[str]:
    return [*map(_entry_line, found["files"]), *display.space_lines(found)] or ["No cache."]


@cache.command()
@click.argument("paths", nargs=-1, required=True)
@pin_options
def pin(paths: tuple[str, ...], **terms: Any) -> int:
    """Keep these files, or those below these folders, on disk. samrm cancel ends a pin early."""
    from samrm_bs.protocol import ListedUnit

    def units(reader: "DatasetReader", _: "Definitions") -> list[ListedUnit]:
        files = {file.source or file.path: file for path in paths for file in reader.files_at(path)}
        return [ListedUnit(index, [file]) for index, file in enumerate(files.values(), start=1)]

    return _pin(units, **terms)


@cache.command()
@click.argument("paths", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Every file of yours that no project wants.")
@station_option
@json_option
def evict(paths: tuple[str, ...], named: str | None, everything: bool, as_json: bool) -> int:
    """Drop the files at or below PATHS from the cache. Their sources are not touched."""
    if bool(paths) == everything:
        raise SamError("give either PATHS or --all")
    answers, errors = _call("evict", paths, named)
    found = merged(answers, errors, "evicted", "kept")
    if paths and not (found["evicted"] or found["kept"]):
        raise SamError(f"no file of yours in the cache is at or below {', '.join(map(shown, paths))}")
    size = format_size(sum(entry["size"] for entry in found["evicted"]))
    lines = [f"Evicted {counted(len(found['evicted']), 'file')}, {size}"]
    lines += [f"Kept {counted(len(found['kept']), 'file')}, pinned or wanted"] * bool(found["kept"])
    answer_with(as_json, found, lines + list(map(_entry_line, found["kept"][: len(paths)])))
    return int(bool(errors or (paths and found["kept"])))


def _call(verb: str, paths: tuple[str, ...], named: str | None) -> tuple[dict[str | None, Any], dict[str, str]]:
    from samrm_bs import urls

    sources = [urls.canonical(path) if urls.is_url(path) else os.path.realpath(path) for path in paths]

    def ask(station: StationClient) -> Any:
        found = station.call("POST", f"/v1/cache/{verb}", json.dumps({"paths": sources}))
        for entry in (*found.get("files", ()), *found.get("kept", ())):
            entry["projects"] = list(map(station.whole_name, entry["projects"]))
        return found

    return ask_each(ask, named)


def _entry_line(entry: dict[str, Any]) -> str:
    until = f" until {format_moment(entry['pinned_until'])}" if entry["pinned_until"] else ""
    users = f"  ({', '.join(entry['projects'])}{until})" if entry["projects"] else ""
    return f"{entry['state']:<7}{format_size(entry['size']):>9}  {shown(entry['path'])}{users}"


def _pin(
    read: Callable[["DatasetReader", "Definitions"], list["ListedUnit"]],
    duration: str,
    group: str | None,
    mode: str | None,
    named: str | None,
    wait: bool,
    as_json: bool,
) -> int:
    from samrm_bs.cli.dataset_commands import reading
    from samrm_bs.client import pinning
    from samrm_bs.protocol import LONGEST_PIN, Pinning

    if (seconds := parse_duration(duration)) > LONGEST_PIN:
        raise SamError(f"a pin lasts at most {LONGEST_PIN // 86400} days; pin again before it ends")
    station, notices = StationClient(), list[str]()
    stations = listed_stations(station, named)
    asked = Pinning(read(*reading(station, stations, notices)), seconds, group, mode)
    if stations:
        station, status = pinning.pin_where_soonest(stations, named, asked, notices)
    else:
        status = pinning.pin(station, asked)
    notify(notices)
    if not as_json:
        amount = f"{counted(status['files']['total'], 'file')}, {format_size(status['bytes']['total'])}"
        print(f"Prestaging as project {status['project']}: {amount}", flush=True)
    return follow(station, status, wait=wait, as_json=as_json)
