"""A broker's file, checked. docs/broker.md describes each key."""

from typing import Annotated, Any

from msgspec import Meta, Struct

from samrm_bs import places
from samrm_bs.broker.messages import Limit
from samrm_bs.config import (
    GroupSettings,
    ModeSettings,
    Positive,
    broker_place,
    named,
    reject_unknown,
    section,
    split_address,
)
from samrm_bs.config_file import read_tables
from samrm_bs.errors import SamError, shown
from samrm_bs.quantities import Rate

KEPT_BACK_IN_AN_OUTAGE = 0.5  # the broker may be up for the others


class BrokerSettings(Struct, kw_only=True):
    state_dir: str
    name: Annotated[str, Meta(pattern=r"\A\w[\w-]{0,63}\Z")] | None = None
    listen: str | None = None
    parent: str | None = None
    ticket: str | None = None


class ResourceSettings(Struct, kw_only=True):
    rate: Rate | None = None
    drives: Positive | None = None
    mounts_per_hour: Annotated[float, Meta(gt=0, le=1e9)] | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in (self.rate, self.drives, self.mounts_per_hour)) != 1:
            raise ValueError("give one of rate, drives and mounts_per_hour")
        if self.rate is not None and self.rate < 1000:
            raise ValueError("rate must be at least 1kB/s")

    def limit(self) -> Limit:
        if self.rate:
            return Limit("rate", float(self.rate), self.rate * KEPT_BACK_IN_AN_OUTAGE)
        if self.drives:
            return Limit("drives", self.drives, self.drives)
        rate = (self.mounts_per_hour or 0.0) / 3600
        return Limit("mounts", rate, rate * KEPT_BACK_IN_AN_OUTAGE)


class BrokerConfig(Struct, kw_only=True):
    path: str
    broker: BrokerSettings
    resources: dict[str, ResourceSettings]
    groups: dict[str, GroupSettings]
    modes: dict[str, ModeSettings]


def load_broker_config(path: str) -> BrokerConfig:
    tables = read_tables(path)
    try:
        return _checked(path, tables)
    except SamError as error:
        raise SamError(f"{shown(path)}: {error}") from None


def _checked(path: str, tables: dict[str, Any]) -> BrokerConfig:
    if "broker" not in tables:
        raise SamError("this is not a broker's file: it has no [broker]")
    reject_unknown(tables, ["broker", "resources", "groups", "modes"], "at the top")
    broker = section(tables["broker"], BrokerSettings, "broker")
    broker.state_dir = places.beside(path, broker.state_dir)
    if broker.listen is not None:
        split_address(broker.listen)
    broker.parent, broker.ticket = broker_place(path, broker.parent, broker.ticket, "[broker] parent")
    return BrokerConfig(
        path=path,
        broker=broker,
        resources={n: section(t, ResourceSettings, f"resources.{n}") for n, t in named(tables, "resources").items()},
        groups={n: section(table, GroupSettings, f"groups.{n}") for n, table in named(tables, "groups").items()},
        modes={n: section(table, ModeSettings, f"modes.{n}") for n, table in named(tables, "modes").items()},
    )
