"""The station's settings, checked. docs/configuration.md describes each."""

import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from samrm_bs import places, plugins, scratch, urls
from samrm_bs.choice_settings import CandidateSettings
from samrm_bs.config_file import read_tables
from samrm_bs.errors import SamError, shown, suggestion
from samrm_bs.policy.rules import Bounds, GroupRule, ModeRule, Rules
from samrm_bs.quantities import Duration, Rate, Size, parse_duration, parse_rate, parse_size

Positive = Annotated[int, Meta(ge=1)]
Weight = Annotated[float, Meta(ge=1e-6, le=1e20)]
Command = Annotated[list[str], Meta(min_length=1)]
PERSONAL_PART, UNSIZED_PART = 0.9, 0.5
S = TypeVar("S", bound=Struct)
_QUANTITIES: dict[type, Callable[[str], object]] = {Size: parse_size, Rate: parse_rate, Duration: parse_duration}


class StationSettings(Struct, kw_only=True):
    state_dir: str = ""
    listen: str | None = None
    name: Annotated[str, Meta(pattern=r"\A\w[\w-]{0,63}\Z")] | None = None
    broker: str | None = None
    ticket: str | None = None
    lease: Duration = Duration(600)
    idle_stop: Duration = Duration(3600)

    def __post_init__(self) -> None:
        if not (self.lease and self.idle_stop):
            raise ValueError("lease and idle_stop must be above zero")


class BatchSettings(Struct, kw_only=True):
    adapter: str
    model: Literal["i", "ii"] = "i"
    default_jobs: Positive | None = None
    poll: Duration = Duration(5)
    timeout: Duration = Duration(60)
    gate_prefix: Annotated[str, Meta(pattern=r"^[A-Za-z_]+$")] = "ds"
    env: dict[str, str] = {}
    own: dict[str, Any] = {}  # the adapter's own keys, checked, as the file gave them

    def own_as(self, shape: type[S]) -> S:
        return msgspec.convert(self.own, shape, dec_hook=quantity)

    def over(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the environment with this section's variables. Its PATH comes before the user's."""
        path = {"PATH": f"{self.env['PATH']}:{env['PATH']}"} if "PATH" in self.env and "PATH" in env else {}
        return {**env, **self.env, **path}

    def __post_init__(self) -> None:
        if not (self.poll and self.timeout):
            raise ValueError("poll and timeout must be above zero")


class CacheSettings(Struct, kw_only=True):
    size: Size = Size(0)
    path: str | None = None


class HookSettings(Struct, kw_only=True):
    prologue: Command | None = None
    epilogue: Command | None = None


class GroupSettings(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    share: Weight = 1.0
    members: list[str] | None = None
    min_slots: Positive | None = None
    max_slots: Positive | None = None
    min_cache: Size | None = None
    max_cache: Size | None = None
    min_drives: Positive | None = None
    max_drives: Positive | None = None

    def __post_init__(self) -> None:
        for resource, bounds in self.rule().bounds.items():
            if bounds.least > bounds.most:
                raise ValueError(f"min_{resource} is above max_{resource}")

    def with_share(self, share: float) -> "GroupSettings":
        return msgspec.structs.replace(self, share=share)

    def rule(self) -> GroupRule:
        bounds = {
            resource: Bounds(getattr(self, f"min_{resource}") or 0, getattr(self, f"max_{resource}") or math.inf)
            for resource in ("slots", "cache", "drives")
        }
        return GroupRule(self.share, bounds)


class ModeSettings(Struct, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    priority: Positive | None = None
    weight: Weight = 1.0
    members: list[str] | None = None


def policy_rules(
    cache_bytes: int,
    drives: dict[str, int],
    groups: dict[str, GroupSettings],
    modes: dict[str, ModeSettings],
    own_bytes: dict[str, int] | None = None,
) -> Rules:
    mode_rules = {name: ModeRule(mode.priority or 0, mode.weight) for name, mode in modes.items()}
    return Rules(
        cache_bytes, drives, {name: group.rule() for name, group in groups.items()}, mode_rules, own_bytes or {}
    )


class StoreSettings(Struct, kw_only=True):
    """What every store is told. Each kind adds its own keys in a subclass."""

    paths: ClassVar[tuple[str, ...]] = ("hints",)  # the keys whose values start at the configuration file
    kind: str
    root: str
    hints: str | None = None
    drives: Positive = 1
    readers: list[str] = []
    uses: list[str] = []
    capacity: Size | None = None
    cost: Annotated[float, Meta(ge=0)] = 1.0
    priorities: dict[str, int | str] = {}  # by access mode
    transfer_queue: str | None = None
    transfer_batch: str | None = None
    transfer_jobs: Positive = 4
    transfer_options: list[str] = []
    transfer_idle: Duration = Duration(60)
    transfer_wait: Duration = Duration(300)

    @property
    def in_place(self) -> bool:
        """Whether files come online under their own names, and are not copied into the cache."""
        return False

    def owns(self, real_path: str) -> bool:
        return real_path.startswith(self.root.rstrip("/") + "/")


class PeerSettings(Struct, kw_only=True):
    stores: Annotated[list[str], Meta(min_length=1)]
    uses: list[str] = []
    cost: Annotated[float, Meta(ge=0)] = 1.0


class Config(Struct, kw_only=True):
    path: str | None
    station: StationSettings
    batch: dict[str, BatchSettings]
    cache: CacheSettings
    hooks: HookSettings
    groups: dict[str, GroupSettings]
    modes: dict[str, ModeSettings]
    stores: dict[str, StoreSettings]
    stations: dict[str, CandidateSettings] = {}
    peers: dict[str, PeerSettings] = {}
    cache_part: float = 1.0  # of its own bytes and its disk's free ones; the rest is left for outputs

    def capacity(self, staging_store: str | None) -> int:
        """Return how much may be pinned in a staging store or, with None, copied into the cache."""
        return (staging_store and self.stores[staging_store].capacity) or self.cache.size

    def store_of(self, real_path: str) -> str | None:
        for name, store in self.stores.items():
            if store.owns(real_path):
                return name
        return None


def load_config(path: str | None) -> Config:
    tables = read_tables(path)
    try:
        return _checked(path, tables)
    except SamError as error:
        raise SamError(f"{shown(path)}: {error}") from None


def _checked(path: str | None, tables: dict[str, Any]) -> Config:
    reject_unknown(
        tables, ["station", "batch", "cache", "hooks", "stores", "groups", "modes", "stations", "peers"], "at the top"
    )
    station = section(tables.get("station", {}), StationSettings, "station")
    station.state_dir = places.state_dir(path, station.state_dir)
    if station.listen is not None:
        split_address(station.listen)
    station.broker, station.ticket = broker_place(path or "", station.broker, station.ticket, "[station] broker")
    cache = section(tables.get("cache", {}), CacheSettings, "cache")
    if path and cache.path:
        cache.path = places.beside(path, cache.path)
    batch = {name: _batch(name, table) for name, table in named(tables, "batch").items()}
    stores = {name: _store(path or "", name, table) for name, table in named(tables, "stores").items()}
    is_personal = places.is_personal(path)
    if is_personal and not cache.path and not all(store.in_place for store in stores.values()):
        cache.path = scratch.default_cache()
    for name, store in stores.items():
        _require_space(name, store, cache, is_personal)
    return Config(
        path=path,
        station=station,
        batch=batch,
        cache=cache,
        hooks=section(tables.get("hooks", {}), HookSettings, "hooks"),
        groups={n: section(table, GroupSettings, f"groups.{n}") for n, table in named(tables, "groups").items()},
        modes={n: section(table, ModeSettings, f"modes.{n}") for n, table in named(tables, "modes").items()},
        stores=dict(sorted(stores.items(), key=lambda item: -len(item[1].root))),  # the innermost root owns
        stations={n: section(t, CandidateSettings, f"stations.{n}") for n, t in named(tables, "stations").items()},
        peers={name: _peer(name, table, station, stores) for name, table in named(tables, "peers").items()},
        cache_part=(PERSONAL_PART if cache.size else UNSIZED_PART) if is_personal else 1.0,
    )


def _require_space(name: str, store: StoreSettings, cache: CacheSettings, is_personal: bool) -> None:
    if store.in_place and not (store.capacity or cache.size):
        raise SamError(f"[stores.{name}] needs a capacity: how much of its disk may be pinned at once")
    if not store.in_place and store.capacity is not None:
        raise SamError(f"[stores.{name}] copies into the cache, so [cache] size is its capacity")
    if not store.in_place and not (cache.path and (cache.size or is_personal)):
        raise SamError(f"[stores.{name}] needs a [cache] with a size and a path")
    if cache.path and store.owns(os.path.realpath(cache.path) + "/"):
        raise SamError(f"the cache lies inside the root of [stores.{name}]")


def split_address(address: str) -> tuple[str, int]:
    match = re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", address)
    if not match or int(match[2]) > 65535:
        raise SamError(f"listen must be HOST:PORT, not {address!r}")
    return match[1], int(match[2])


def broker_place(path: str, address: str | None, ticket: str | None, key: str) -> tuple[str | None, str | None]:
    """Return a broker's HOST:PORT or absolute folder, and the ticket's path."""
    ticket = ticket and places.beside(path, ticket)
    if address is None or "/" in address or ":" not in address:
        return address and places.beside(path, address), ticket
    if not re.fullmatch(r"(\[[0-9a-fA-F:]+\]|[\w.-]+):[0-9]{1,5}", address) or int(address.rpartition(":")[2]) > 65535:
        raise SamError(f"{key} must be HOST:PORT or a broker's state_dir, not {address!r}")
    if not ticket:
        raise SamError(f"{key} is on the network, so it needs a ticket; samrm broker invite writes one")
    return address, ticket


def named(tables: dict[str, Any], group: str) -> dict[str, dict[str, Any]]:
    sections = tables.get(group, {})
    if not isinstance(sections, dict) or not all(isinstance(table, dict) for table in sections.values()):
        raise SamError(f"[{group}] needs a name, as in [{group}.main]")
    for name in sections:
        if not re.fullmatch(r"\w[\w-]*", name):
            raise SamError(f"the name of [{group}.{shown(name)}] may hold only letters, digits, _ and -")
    return sections


def _batch(name: str, table: dict[str, Any]) -> BatchSettings:
    common = [key for key in BatchSettings.__struct_fields__ if key != "own"]
    if "adapter" not in table:
        reject_unknown(table, common, f"in [batch.{name}]")
    settings = section({key: table[key] for key in common if key in table}, BatchSettings, f"batch.{name}")
    adapter = plugins.load(plugins.ADAPTERS, settings.adapter)
    reject_unknown(table, [*common, *adapter.Settings.__struct_fields__], f"in [batch.{name}]")
    settings.own = {key: value for key, value in table.items() if key not in common}
    section(settings.own, adapter.Settings, f"batch.{name}")
    if settings.model not in adapter.abilities_with(settings).models:
        raise SamError(f"[batch.{name}]: the {settings.adapter} adapter has no model {settings.model}")
    return settings


def _store(path: str, name: str, table: dict[str, Any]) -> StoreSettings:
    if "kind" not in table:
        raise SamError(f"[stores.{name}] needs a kind: {', '.join(plugins.names(plugins.STORES))}")
    shape: type[StoreSettings] = plugins.load(plugins.STORES, str(table["kind"])).Settings
    settings = section(table, shape, f"stores.{name}")
    root = settings.root
    settings.root = urls.canonical(root) if urls.is_url(root) else os.path.realpath(places.beside(path, root))
    for key in settings.paths:
        setattr(settings, key, getattr(settings, key) and places.beside(path, getattr(settings, key)))
    return settings


def _peer(name: str, table: dict[str, Any], station: StationSettings, stores: dict[str, StoreSettings]) -> PeerSettings:
    peer = section(table, PeerSettings, f"peers.{name}")
    if not (station.broker and station.listen):
        raise SamError(f"[peers.{name}] needs [station] broker, which vouches for peers, and listen, where they call")
    for store in peer.stores:
        if store not in stores:
            raise SamError(f"[peers.{name}] shares {store!r}, which is no store{suggestion(store, list(stores))}")
        if stores[store].in_place:
            raise SamError(f"[peers.{name}] shares {store!r}, which copies nothing into the cache")
    return peer


def section(table: object, shape: type[S], name: str) -> S:
    if not isinstance(table, dict):
        raise SamError(f"{name} must be a section, [{name}]")
    reject_unknown(table, list(shape.__struct_fields__), f"in [{name}]")
    try:
        return msgspec.convert(table, shape, dec_hook=quantity)
    except msgspec.ValidationError as error:
        raise SamError(f"[{name}]: {str(error).replace('`$.', '`')}") from None


def reject_unknown(table: dict[str, Any], valid: list[str], where: str) -> None:
    for key in table:
        if key not in valid:
            raise SamError(f"unknown key {key!r} {where}{suggestion(key, valid)}")


def quantity(shape: type, value: object) -> object:
    try:
        return _QUANTITIES[shape](str(value))
    except SamError as error:
        raise ValueError(str(error)) from None
