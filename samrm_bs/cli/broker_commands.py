"""The subcommands of `samrm broker`. Each imports late, so that others start quickly."""

import os
from typing import TYPE_CHECKING, Any

import click

from samrm_bs import places
from samrm_bs.cli.answers import answer_with, json_option
from samrm_bs.cli.site_commands import wait_for_lock
from samrm_bs.client.transport import Connection
from samrm_bs.errors import SamError, StationDown
from samrm_bs.quantities import counted, format_size

if TYPE_CHECKING:
    from samrm_bs.broker.settings import BrokerConfig


def _loaded(_context: click.Context, _option: click.Parameter, path: str) -> "BrokerConfig":
    from samrm_bs.broker.settings import load_broker_config

    return load_broker_config(os.path.abspath(path))


config_option = click.option("--config", required=True, callback=_loaded, metavar="FILE", help="The broker's file.")


@click.group()
def broker() -> None:
    """Share drives and links among stations."""


@broker.command("run")
@config_option
def run_broker(config: "BrokerConfig") -> None:
    """Run a broker in the foreground."""
    from samrm_bs.broker import service

    service.run_broker(config)


@broker.command()
@config_option
def stop(config: "BrokerConfig") -> None:
    """Stop the broker. Its stations go on at a reduced rate."""
    try:
        _call(config, "POST", "/v1/broker/stop")
    except StationDown:
        print("The broker is not running.")
        return
    wait_for_lock(os.path.join(config.broker.state_dir, places.BROKER_LOCK), "broker")


@broker.command()
@config_option
@json_option
def status(config: "BrokerConfig", as_json: bool) -> None:
    """Show the broker's children, and the use of each resource since it started."""
    found = _call(config, "GET", "/v1/broker")
    lines = [f"Broker {found['name']}, with {', '.join(found['children']) or 'no children'}"]
    if found["parent"] and found["parent"]["trouble"]:
        lines.append(f"Without its parent: {found['parent']['trouble']}")
    answer_with(as_json, found, lines + [f"{name}: {_use(**use)}" for name, use in found["resources"].items()])


@broker.command()
@click.argument("name")
@click.argument("ticket")
@click.option("--broker", "is_broker", is_flag=True, help="The child is a broker, not a station.")
@config_option
def invite(name: str, ticket: str, is_broker: bool, config: "BrokerConfig") -> None:
    """Write the file TICKET, with which a child joins as NAME. An older ticket for that name ends.

    Example: samrm broker invite north north.ticket --config site.toml
    """
    from samrm_bs import wire
    from samrm_bs.broker.tickets import Register

    if os.path.lexists(ticket) or not os.access(os.path.dirname(ticket) or ".", os.W_OK):
        raise SamError(f"cannot write {ticket}: it exists, or its folder cannot be written")
    places.write_whole(ticket, wire.encode(Register(config.broker.state_dir).invite(name, is_broker)))
    print(f"Wrote {ticket}. It is a secret: copy it to {name}, and name it there as ticket.")


@broker.command()
@click.argument("name")
@config_option
def revoke(name: str, config: "BrokerConfig") -> None:
    """End the ticket of a child."""
    from samrm_bs.broker.tickets import Register

    Register(config.broker.state_dir).revoke(name)


def _call(config: "BrokerConfig", method: str, path: str) -> Any:
    try:
        return Connection([], None, os.path.join(config.broker.state_dir, places.BROKER_SOCKET)).call(method, path)
    except StationDown:
        raise StationDown(f"no broker runs; start it with: samrm broker run --config {config.path}") from None


def _use(kind: str, limit: float, total: int, volumes: list[str]) -> str:
    if kind == "rate":
        return f"{format_size(limit)}/s; {format_size(total)} granted"
    if kind == "mounts":
        return f"{limit * 3600:g} mounts an hour; {counted(total, 'mount')} granted"
    return f"{len(volumes)} of {counted(int(limit), 'drive')} in use{': ' * bool(volumes)}{', '.join(volumes)}"
