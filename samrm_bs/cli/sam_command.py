"""The subcommand that serves SAM's web API to a command."""

import importlib

import click

from samrm_bs.cli.answers import station_option
from samrm_bs.cli.finding import use_station


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED, metavar="-- COMMAND [ARGS]")
@click.option(
    "--done-at",
    type=click.Choice(["release", "exit"]),
    default="exit",
    help="When a consumed file is done: at once, or when its process has ended well (the default).",
)
@click.option("--attempts", type=click.IntRange(1, 1000), default=1, help="Tries for each file of a new project (1).")
@click.option("--mode", help="The access mode of a new project.")
@station_option
def sam(named: str | None, command: tuple[str, ...], done_at: str, attempts: int, mode: str | None) -> int:
    """Run a command that uses samweb or ifdh to start, consume and end projects.

    Example: samrm sam -- samweb run-project --defname run2024 --parallel 3 './process %fileurl'
    """
    use_station(named)
    gateway = importlib.import_module("samrm_bs.wrappers.gateway.running")  # late, so that other commands start quickly
    return int(gateway.run(list(command), done_at == "release", attempts, mode))
