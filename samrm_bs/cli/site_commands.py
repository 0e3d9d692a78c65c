"""The subcommands for the station, the agent and the demo. Each imports late, so that others start quickly."""

import os
import time

import click

from samrm_bs import places
from samrm_bs.cli.answers import json_option, station_option
from samrm_bs.cli.finding import use_station
from samrm_bs.client.station import StationClient
from samrm_bs.errors import SamError, StationDown


@click.group()
def station() -> None:
    """Run or stop a station."""


def _use_config(_context: click.Context, _option: click.Parameter, path: str | None) -> None:
    if path:
        os.environ["SAMRM_CONFIG"] = os.path.abspath(path)


config_option = click.option(
    "--config", callback=_use_config, expose_value=False, metavar="FILE", help="The default is $SAMRM_CONFIG."
)


@station.command("run")
@config_option
@station_option
def run_station(named: str | None) -> None:
    """Run a station in the foreground."""
    from samrm_bs.config import load_config
    from samrm_bs.station import service

    if named is not None:
        use_station(named)
    service.run_station(load_config(places.find_config()))


@station.command()
@config_option
@station_option
def stop(named: str | None) -> None:
    """Stop the station. Its projects carry on when it starts again."""
    if named is not None:
        use_station(named)
    client = StationClient()
    try:
        client.call("POST", "/v1/station/stop")
    except StationDown:
        print("The station is not running.")
        return
    wait_for_lock(os.path.join(client.state_dir, places.STATION_LOCK), "station")


def wait_for_lock(path: str, owner: str) -> None:
    deadline = time.monotonic() + 30
    while not (lock := places.try_lock(path)):
        if time.monotonic() > deadline:
            raise SamError(f"the {owner} is still stopping")
        time.sleep(0.02)
    lock.close()


@click.command()
def agent() -> None:
    """Run your agent in the foreground. Other commands start it for you."""
    from samrm_bs.agent.service import run_agent

    run_agent()


@click.command()
@json_option
def demo(as_json: bool) -> None:
    """Run the same work from an emulated tape library twice: plainly, then co-allocated."""
    from samrm_bs.demo.show import run_demo

    run_demo(as_json)


COMMANDS = [station, agent, demo]
