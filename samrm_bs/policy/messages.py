"""All that the policy can be told, and all that it can ask for."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Owner(NamedTuple):
    """Whom a project's use is charged to."""

    mode: str = "default"
    group: str = "default"
    user: str = ""


@dataclass(slots=True)
class FileFacts:
    """A file that needs cache space. Files on ordinary disk are never shown to the policy."""

    key: str
    size: int
    store: str
    volume: str | None = None
    position: int = 0


@dataclass(slots=True)
class UnitFacts:
    index: int
    files: Sequence[FileFacts] = ()


@dataclass(slots=True)
class CopyFound:
    """The file is already in the cache, as after a restart."""

    file: FileFacts


@dataclass(slots=True)
class ProjectAdded:
    project: int
    max_jobs: int
    shared: Sequence[FileFacts] = ()
    proven: bool = False
    owner: Owner = Owner()  # noqa: RUF009
    batch: str = ""  # projects of one batch system compete for its slots
    one_unit_per_job: bool = False
    is_patient: bool = False  # nobody would replace its jobs, so they stay until no file is left
    only_pins: bool = False  # it has no jobs, and its files stay until it is removed


@dataclass(slots=True)
class UnitsAdded:
    project: int
    units: Sequence[UnitFacts]


@dataclass(slots=True)
class UnitsWithdrawn:
    """No job has them. They may be added again with other files."""

    project: int
    indexes: Sequence[int]


@dataclass(slots=True)
class CacheResized:
    """Spare files are evicted to meet it. Others stay until they have been used."""

    capacity: int


@dataclass(slots=True)
class DrivesPermitted:
    """A broker allows requests for these volumes alone or, with None, leaves the choice to us."""

    store: str
    volumes: frozenset[str | None] | None
    drives: int


@dataclass(slots=True)
class ProjectChanged:
    project: int
    max_jobs: int
    paused: bool


@dataclass(slots=True)
class ProjectRemoved:
    """Sent only once the project has no running job."""

    project: int


@dataclass(slots=True)
class FileStaged:
    key: str


@dataclass(slots=True)
class FileFailed:
    """The store has given up on a requested file."""

    key: str


@dataclass(slots=True)
class FileLost:
    """A staged file has vanished from the disk."""

    key: str


@dataclass(slots=True)
class FilesMoved:
    """These files now come from another store on the same disk. A request for one has been given up, at no cost."""

    files: Sequence[FileFacts]


@dataclass(slots=True)
class JobStarted:
    job: int
    project: int
    holding: Sequence[int] = ()
    node: str | None = None


@dataclass(slots=True)
class JobAsked:
    job: int
    seconds_left: float | None = None
    startup: float | None = None  # given once: how long it had its slot before it could work


@dataclass(slots=True)
class UnitEnded:
    """A job has let go of a unit. `seconds` is given only if the work succeeded."""

    job: int
    index: int
    again: bool
    seconds: float | None = None


@dataclass(slots=True)
class JobEnded:
    """Units that the job still holds are handed out again."""

    job: int


Event = (
    CopyFound
    | ProjectAdded
    | UnitsAdded
    | UnitsWithdrawn
    | CacheResized
    | DrivesPermitted
    | ProjectChanged
    | ProjectRemoved
    | FileStaged
    | FileFailed
    | FileLost
    | FilesMoved
    | JobStarted
    | JobAsked
    | UnitEnded
    | JobEnded
)


@dataclass(slots=True)
class Fetch:
    """Request these files of one volume, in this order. Earlier evictions must be finished first."""

    store: str
    keys: Sequence[str]
    reason: str = field(default="", compare=False)


@dataclass(slots=True)
class Evict:
    key: str
    reason: str = field(default="", compare=False)


@dataclass(slots=True)
class Forget:
    """The file is neither wanted nor on disk, so its key is free for another."""

    key: str


@dataclass(slots=True)
class Allow:
    """The project can feed this many jobs, counting those that run already."""

    project: int
    jobs: int
    reason: str = field(default="", compare=False)


@dataclass(slots=True)
class Assign:
    job: int
    indexes: Sequence[int]


@dataclass(slots=True)
class Dismiss:
    """The job gets no more files, and should give up its slot."""

    job: int
    reason: str


@dataclass(slots=True)
class Abandon:
    """The unit is dropped because its file failed. With no index, it was an input of every job."""

    project: int
    index: int | None
    key: str


Action = Fetch | Evict | Forget | Allow | Assign | Dismiss | Abandon
