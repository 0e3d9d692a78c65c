"""The subcommands with which an administrator checks a store. Each imports late."""

import json
import os

import click

from samrm_bs import places, urls
from samrm_bs.cli.answers import json_option
from samrm_bs.cli.site_commands import config_option
from samrm_bs.errors import SamError, shown, suggestion


@click.group()
def store() -> None:
    """Check a store."""


@store.command()
@click.argument("name")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--only", multiple=True, metavar="CHECK", help="Run just this check. It may be repeated.")
@click.option("--patience", type=click.FloatRange(1), default=3600, metavar="SECONDS", help="For each check.")
@click.option("--folder", type=click.Path(exists=True, file_okay=False), help="For the copies; by default $TMPDIR.")
@click.option("--stop", metavar="COMMAND", help="Takes the store down, for the check store-down.")
@click.option("--start", metavar="COMMAND", help="Brings it back.")
@config_option
@json_option
def check(
    name: str,
    files: tuple[str, ...],
    only: tuple[str, ...],
    patience: float,
    folder: str | None,
    stop: str | None,
    start: str | None,
    as_json: bool,
) -> int:
    """Check on a few of its files that the store [stores.NAME] does all that a station asks of it.

    It recalls, copies and releases them several times, so name small ones that no project is using. It needs no
    station, and exits with 1 if a check fails. Example: samrm store check tape /pnfs/experiment/small.dat
    """
    from samrm_bs.config import load_config
    from samrm_bs.contract.store_checks import CHECKS, run_store_check
    from samrm_bs.contract.store_trial import StoreSite

    config = load_config(places.find_config())
    if name not in config.stores:
        raise SamError(f"the station's file has no [stores.{shown(name)}]{suggestion(name, config.stores)}")
    if unknown := [check for check in only if check not in CHECKS]:
        raise SamError(f"there is no check {unknown[0]!r}{suggestion(unknown[0], CHECKS)}")
    settings = config.stores[name]
    sources = list(dict.fromkeys(urls.canonical(f) if urls.is_url(f) else os.path.realpath(f) for f in files))
    if outside := [source for source in sources if not settings.owns(source)]:
        raise SamError(f"{shown(outside[0])} does not lie below {shown(settings.root)}, the root of the store {name}")
    site, verdicts = StoreSite(settings, sources, patience, stop, start), []
    for check in only or CHECKS:
        verdicts.append(verdict := run_store_check(check, site, folder and os.path.abspath(folder)))
        if not as_json:
            print(f"{verdict.outcome:<8}{check:<12}{verdict.seconds:>6} s  {verdict.detail}".rstrip(), flush=True)
    if as_json:
        print(json.dumps({"checks": [verdict._asdict() for verdict in verdicts]}))
    return int(any(verdict.outcome == "failed" for verdict in verdicts))
