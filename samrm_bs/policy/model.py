"""The things that the policy keeps track of."""

from __future__ import annotations

from collections import Counter, OrderedDict, deque
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from samrm_bs.policy.messages import Owner

DECISIONS_KEPT = 8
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
    """The mean of the first samples, and later of the recent ones. Until there is one, `value` is a guess."""

    value: float = 0.0
    memory: int = 20
    count: int = 0

    def add(self, sample: float) -> None:
        self.count += 1
        self.value += (sample - self.value) / min(self.count, self.memory)


@dataclass(eq=False, slots=True)
class Disk:
    """The station's own cache, or the space that a staging store lets us pin."""

    name: str | None  # of the staging store
    capacity: int
    stores: list[Store] = field(default_factory=list)
    used: int = 0
    spare: OrderedDict[File, None] = field(default_factory=OrderedDict)  # on disk and unclaimed, oldest first
    spare_but_wanted: OrderedDict[File, None] = field(default_factory=OrderedDict)  # as by a paused project
    spare_bytes: int = 0

    @property
    def room(self) -> int:
        return self.capacity - self.used + self.spare_bytes


class Shortage(NamedTuple):
    disk: Disk
    needed_room: int


@dataclass(eq=False, slots=True)
class Store:
    name: str
    drives: int
    disk: Disk
    volumes: dict[str | None, Volume] = field(default_factory=dict)
    wanted: dict[Volume, None] = field(default_factory=dict)  # those with a backlog
    open: list[Volume] = field(default_factory=list)  # those that we keep a drive for, first served first
    needing_drive: dict[Volume, None] = field(default_factory=dict)
    is_brokered: bool = False
    permitted: frozenset[str | None] | None = None  # by a broker; None if there is none
    is_peer: bool = False  # another station's cache, whose one "drive" is the link to it
    # The guesses are those of a current tape drive.
    mount_seconds: Average = field(default_factory=lambda: Average(150.0))
    file_seconds: Average = field(default_factory=lambda: Average(10.0, 200))
    file_bytes: Average = field(default_factory=lambda: Average(3e9, 200))

    def reading_seconds(self, size: float, files: int) -> float:
        """Estimate a read on a mounted tape. A tenth of the measured time is put down to each file's seek."""
        return self.file_seconds.value * (0.9 * size / max(self.file_bytes.value, 1.0) + 0.1 * files)


@dataclass(eq=False, slots=True)
class Backlog:
    """What one project still wants from one volume."""

    heap: list[tuple[int, str, int, Unit]] = field(default_factory=list)  # by position; may hold stale entries
    units: int = 0
    size: int = 0


@dataclass(eq=False, slots=True)
class Volume:
    """One tape, or all the files of a store whose tape is unknown."""

    store: Store
    name: str | None
    backlog: dict[Project, Backlog] = field(default_factory=dict)
    wanted_files: int = 0  # each counted once, however many projects want it
    wanted_bytes: int = 0
    is_open: bool = False
    opened: float = 0.0
    serving: list[Project] = field(default_factory=list)  # whose files this visit reads; the first chose it
    reason: str = ""
    group: str | None = None  # for which its requests were made
    budget: float = 0.0  # seconds of reading until the drive's use is decided anew
    reserved: list[File] = field(default_factory=list)
    pending_files: int = 0  # reserved or requested
    pending_bytes: int = 0
    delivering: bool = False
    waiting_since: float = 0.0

    @property
    def is_permitted(self) -> bool:
        return self.store.permitted is None or self.name in self.store.permitted

    @property
    def is_free(self) -> bool:
        """Whether a new visit can begin."""
        return (not self.is_open or (self.is_at_rest and not self.serving)) and self.is_permitted

    @property
    def is_at_rest(self) -> bool:
        """Files of unknown tapes need not wait for each other: the library finds them drives."""
        return not self.pending_files or self.name is None

    @property
    def width(self) -> int:
        """By how much all drives together are faster than what is measured for one volume."""
        return 1 if self.name is None else self.store.drives


@dataclass(eq=False, slots=True)
class File:
    key: str
    size: int
    volume: Volume
    position: int
    disk: Disk
    state: FileState = FileState.ABSENT
    units: list[Unit] = field(default_factory=list)
    claims: int = 0  # units that are coming, ready or leased; only a file with none may be evicted
    wants: int = 0


@dataclass(eq=False, slots=True)
class Unit:
    project: Project
    index: int
    files: tuple[File, ...]
    size: int = 0
    state: UnitState = UnitState.ASIDE
    absent: int = 0
    missing: int = 0
    first: File | None = None  # under whose volume it is counted while wanted or coming
    charge: float = 0.0  # its part of the cache that it claims, where others share its files


@dataclass(eq=False, slots=True)
class CacheCap:
    """What all projects of one capped group hold together."""

    most: float
    held: float = 0.0
    units: int = 0


@dataclass(eq=False, slots=True)
class Job:
    id: int
    project: Project
    started_at: float
    node: str | None = None
    units: dict[int, Unit] = field(default_factory=dict)
    has_worked: bool = False
    seconds_left: float | None = None
    asked_at: float = 0.0
    assigned_at: float = 0.0
    unit_seconds: Average = field(default_factory=Average)


@dataclass(eq=False, slots=True)
class Project:
    id: int
    max_jobs: int
    proven: bool  # its program has succeeded on some file
    owner: Owner
    priority: int
    batch: str
    arrived_at: float
    waiting_since: float  # since when none of its units has been claimed, or none has been taken
    paused: bool = False
    one_unit_per_job: bool = False
    is_patient: bool = False
    only_pins: bool = False
    decisions: deque[tuple[float, str]] = field(default_factory=lambda: deque(maxlen=DECISIONS_KEPT))

    # Its units, and the cache
    entered: bool = False  # its shared inputs and its largest unit are sure to fit beside the others'
    queued: bool = False  # its units ask for space
    yielded: bool = False  # it gave up cache that it could not use soon, and asks for none until it runs low
    is_crowded_out: bool = False  # its largest unit does not fit beside the pins, or on a disk that has shrunk
    over_cache_share: bool = False
    cache_cap: CacheCap | None = None
    shared: Unit | None = None
    standing: Counter[Disk] = field(default_factory=Counter)  # what stays to its end: shared inputs, or pins
    largest: Counter[Disk] = field(default_factory=Counter)  # the most that one unit takes beside that
    largest_unit: int = 0
    units: dict[int, Unit] = field(default_factory=dict)
    wanted: dict[Volume, Backlog] = field(default_factory=dict)
    wanted_units: int = 0
    wanted_bytes: int = 0
    coming: dict[Volume, int] = field(default_factory=dict)
    ready: OrderedDict[int, Unit] = field(default_factory=OrderedDict)
    ready_bytes: int = 0
    claimed: int = 0
    charged: dict[Disk, float] = field(default_factory=dict)  # bytes; a unit counts on the disk of its first file
    drive_seconds: dict[Store, float] = field(default_factory=dict)  # since the last review
    arrivals: int = 0  # the same
    inflow: float = 0.0  # units a second, lately
    planned: float = 0.0  # units that the drives at work will bring soon

    # Its jobs
    jobs: dict[int, Job] = field(default_factory=dict)  # running and not dismissed
    asking: list[Job] = field(default_factory=list)
    running: int = 0  # with the dismissed ones, which may still read the shared inputs
    busy: int = 0
    admissions: deque[float] = field(default_factory=deque)  # when each job that has yet to start was allowed
    allowed: int = 0
    want: int = 0
    fair_jobs: int = 0  # its part of the slots that we have
    most_jobs: float = float("inf")  # that, and its part of the queue
    is_suspect: bool = False  # the batch system has started later jobs, but not these
    passed_over_at: float | None = None  # when that was last seen, unless it is time to test again
    slot_rank: float = 0.0  # the lowest is served first
    stretch: float = 1.0  # how much longer than usual its jobs are planned to be
    tail_until: float = 0.0  # the running jobs were expected to finish everything by then
    review_at: float | None = None  # when the passing of time alone may change what its jobs do
    unit_seconds: Average = field(default_factory=lambda: Average(memory=100))
    slowest_seconds: float = 0.0
    startup: Average = field(default_factory=Average)
    node_seconds: dict[str, Average] = field(default_factory=dict)

    def record(self, now: float, decision: str) -> None:
        if self.decisions and self.decisions[-1][1] == decision:
            self.decisions.pop()
        self.decisions.append((now, decision))
