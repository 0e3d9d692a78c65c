"""What a broker and its children say to each other. Nothing here grows with the number of files."""

from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from samrm_bs import wire

TICK, HEARTBEAT, EXPIRY = 0.05, 1.0, 4.0
VERSION = 1
LARGEST_CARD = 1 << 14
T = TypeVar("T")
Amount = Annotated[float, Meta(ge=0, le=1e30)]
Weight = Annotated[float, Meta(ge=1e-6, le=1e20)]
Route = tuple[str, ...]  # the resources that one transfer draws on
Tape = tuple[str, str]  # a library, by the name of its first resource, and a volume
Card = dict[str, Any]  # how a station's peers reach it and know it; brokers only pass it on


class Claimant(Struct, frozen=True, order=True, array_like=True):
    """The numbers are the station's own, and count only where the broker's file gives none."""

    mode: str = "default"
    group: str = "default"
    priority: Annotated[int, Meta(ge=0)] = 0
    weight: Weight = 1.0
    share: Weight = 1.0


# What is left on a drive that has been taken back goes first, or the drive would wait for the link.
LEAVING = Claimant("(leaving a drive)", priority=2**62)


class Flow(Struct, frozen=True, array_like=True):
    route: Route
    claimant: Claimant


class TapeWant(Struct, frozen=True, array_like=True):
    volume: str
    claimant: Claimant
    is_hungry: bool  # there is room for its files now
    is_busy: bool  # the library has requests for it
    seconds: Amount  # until those are served if it is busy, and otherwise to read all that is wanted


class TapeWants(Struct, frozen=True):
    route: Annotated[Route, Meta(min_length=1)]
    most: Annotated[int, Meta(ge=0)]  # volumes that the child can read at once
    mount_seconds: Amount
    wants: list[TapeWant]  # the most pressing first


class Limit(Struct, frozen=True):
    kind: Literal["rate", "drives", "mounts"]
    amount: Amount  # bytes a second, drives, or mounts a second
    reduced: Amount  # for a child that has lost its broker
    rivals: tuple[tuple[Claimant, int], ...] = ()  # with the number of children that want it for each now
    height: int = 0  # how many brokers above the child's own it is kept


class Hello(Struct):
    version: int
    name: Annotated[str, Meta(pattern=r"\A\w[\w-]{0,63}\Z")]
    id: str
    is_broker: bool


class Report(Struct, omit_defaults=True):
    seen: int  # the serial of the last grant
    up_to: list[tuple[Flow, Amount]] = []  # the bytes that it would like to have been granted since it connected
    tapes: list[TapeWants] | None = None  # None if they have not changed
    cards: dict[str, Card] | None = None


class Federation(Struct):
    limits: dict[str, Limit]  # of this broker and all above it
    lineage: list[tuple[str, str]]  # their ids and names, the nearest first
    is_complete: bool  # none of them has yet to hear from its parent


class Grant(Struct, omit_defaults=True):
    serial: int = 0
    bytes: list[tuple[Flow, Amount]] = []
    permitted: list[Tape] | None = None  # None if unchanged, as below
    mounted: list[Tape] | None = None  # for anyone; a child that wants one of these says so, and rides along
    federation: Federation | None = None
    directory: dict[str, Card | None] | None = None  # all at first, and then the changes; None if one has left
    refusal: str | None = None


def decode(text: str, shape: type[T]) -> T:
    try:
        return wire.decode(text, shape)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def library_of(route: Route, limits: dict[str, Limit]) -> Route:
    """Return the drives and the robot on a route, drives first."""
    names = [name for name in dict.fromkeys(route) if name in limits and limits[name].kind != "rate"]
    return tuple(sorted(names, key=lambda name: limits[name].kind))


def links_of(route: Route, limits: dict[str, Limit]) -> Route:
    return tuple(name for name in dict.fromkeys(route) if name not in limits or limits[name].kind == "rate")
