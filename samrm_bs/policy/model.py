"""The things that the policy keeps track of."""

from __future__ import annotations

from collections import OrderedDict
from dataclasses import dataclass, field
from enum import Enum, auto

SHARED = -1  # the index of the unit that holds the inputs which every job of a project needs


class FileState(Enum):
    ABSENT = auto()
    RESERVED = auto()  # it has its space, and waits for a drive
    REQUESTED = auto()
    PRESENT = auto()


class UnitState(Enum):
    ASIDE = auto()  # it asks for nothing, as in a paused project
    WANTED = auto()  # some file has no space yet
    COMING = auto()
    READY = auto()
    LEASED = auto()


@dataclass(slots=True)
class Average:
    """A mean that follows recent values."""

    value: float | None = None

    def add(self, sample: float) -> None:
        self.value = sample if self.value is None else 0.8 * self.value + 0.2 * sample


@dataclass(eq=False, slots=True)
class Store:
    name: str
    drives: int
    volumes: dict[str | None, Volume] = field(default_factory=dict)
    open: list[Volume] = field(default_factory=list)  # those that we keep a drive for, first served first
    needing_drive: dict[Volume, None] = field(default_factory=dict)
    mount_seconds: Average = field(default_factory=Average)
    file_seconds: Average = field(default_factory=Average)


@dataclass(eq=False, slots=True)
class Volume:
    """One tape, or all the files of a store whose tape is unknown."""

    store: Store
    name: str | None
    backlog: dict[Project, list[tuple[int, str, int, Unit]]] = field(default_factory=dict)
    reserved: list[File] = field(default_factory=list)
    pending_files: int = 0  # reserved or requested
    pending_bytes: int = 0
    delivering: bool = False
    waiting_since: float = 0.0


@dataclass(eq=False, slots=True)
class File:
    key: str
    size: int
    volume: Volume
    position: int
    state: FileState = FileState.ABSENT
    units: list[Unit] = field(default_factory=list)
    claims: int = 0  # units that are coming, ready or leased; only a file with none may be evicted


@dataclass(eq=False, slots=True)
class Unit:
    project: Project
    index: int
    files: tuple[File, ...]
    state: UnitState = UnitState.ASIDE
    absent: int = 0
    missing: int = 0
    volume: Volume | None = None  # under which it is counted while wanted or coming

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


@dataclass(eq=False, slots=True)
class Job:
    id: int
    project: Project
    units: dict[int, Unit] = field(default_factory=dict)
    has_worked: bool = False
    seconds_left: float | None = None
    asked_at: float = 0.0


@dataclass(eq=False, slots=True)
class Project:
    id: int
    max_jobs: int
    proven: bool  # its program has succeeded on some file
    waiting_since: float  # since when none of its units has been claimed, or none has been taken
    paused: bool = False
    entered: bool = False  # its shared inputs and its largest unit are sure to fit beside the others'
    queued: bool = False  # its units ask for space
    yielded: bool = False  # it lost cache because its jobs do not start
    shared: Unit | None = None
    shared_bytes: int = 0
    largest_unit: int = 0
    units: dict[int, Unit] = field(default_factory=dict)
    wanted: dict[Volume, int] = field(default_factory=dict)
    coming: dict[Volume, int] = field(default_factory=dict)
    ready: OrderedDict[int, Unit] = field(default_factory=OrderedDict)
    claimed: int = 0
    claimed_bytes: int = 0
    jobs: dict[int, Job] = field(default_factory=dict)  # running and not dismissed
    asking: list[Job] = field(default_factory=list)
    running: int = 0  # with the dismissed ones, which may still read the shared inputs
    allowed: int = 0
    review_at: float | None = None  # when the passing of time alone may change what its jobs do
    unit_seconds: Average = field(default_factory=Average)
    slowest_seconds: float = 0.0
    queue_wait: Average = field(default_factory=Average)
    shortest_queue_wait: float | None = None
