"""All that the policy can be told, and all that it can ask for."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class FileFacts:
    """A file that needs cache space. Files on ordinary disk are never shown to the policy."""

    key: str
    size: int
    store: str
    volume: str | None = None
    position: int = 0


@dataclass(frozen=True, slots=True)
class UnitFacts:
    index: int
    files: Sequence[FileFacts] = ()


@dataclass(frozen=True, slots=True)
class CopyFound:
    """The file is already in the cache, as after a restart."""

    file: FileFacts


@dataclass(frozen=True, slots=True)
class ProjectAdded:
    project: int
    max_jobs: int
    shared: Sequence[FileFacts] = ()
    proven: bool = False


@dataclass(frozen=True, slots=True)
class UnitsAdded:
    project: int
    units: Sequence[UnitFacts]


@dataclass(frozen=True, slots=True)
class ProjectChanged:
    project: int
    max_jobs: int
    paused: bool


@dataclass(frozen=True, slots=True)
class ProjectRemoved:
    """Sent only once the project has no running job."""

    project: int


@dataclass(frozen=True, slots=True)
class FileStaged:
    key: str


@dataclass(frozen=True, slots=True)
class FileFailed:
    """The store has given up on a requested file."""

    key: str


@dataclass(frozen=True, slots=True)
class FileLost:
    """A staged file has vanished from the disk."""

    key: str


@dataclass(frozen=True, slots=True)
class JobStarted:
    job: int
    project: int
    queue_wait: float | None = None
    holding: Sequence[int] = ()


@dataclass(frozen=True, slots=True)
class JobAsked:
    job: int
    seconds_left: float | None = None


@dataclass(frozen=True, slots=True)
class UnitEnded:
    """A job has let go of a unit. `seconds` is given only if the work succeeded."""

    job: int
    index: int
    again: bool
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class JobEnded:
    """Units that the job still holds are handed out again."""

    job: int


Event = (
    CopyFound
    | ProjectAdded
    | UnitsAdded
    | ProjectChanged
    | ProjectRemoved
    | FileStaged
    | FileFailed
    | FileLost
    | JobStarted
    | JobAsked
    | UnitEnded
    | JobEnded
)


@dataclass(frozen=True, slots=True)
class Fetch:
    """Request these files of one volume, in this order. Earlier evictions must be finished first."""

    store: str
    keys: Sequence[str]


@dataclass(frozen=True, slots=True)
class Evict:
    key: str


@dataclass(frozen=True, slots=True)
class Forget:
    """The file is neither wanted nor on disk, so its key is free for another."""

    key: str


@dataclass(frozen=True, slots=True)
class Allow:
    """The project can feed this many jobs, counting those that run already."""

    project: int
    jobs: int


@dataclass(frozen=True, slots=True)
class Assign:
    job: int
    indexes: Sequence[int]


@dataclass(frozen=True, slots=True)
class Dismiss:
    """The job gets no more files, and should give up its slot."""

    job: int
    reason: str


@dataclass(frozen=True, slots=True)
class Abandon:
    """The unit is dropped because its file failed. With no index, it was an input of every job."""

    project: int
    index: int | None
    key: str


Action = Fetch | Evict | Forget | Allow | Assign | Dismiss | Abandon
