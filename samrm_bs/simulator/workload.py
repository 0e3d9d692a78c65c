"""The description of a site and its work. docs/simulating.md gives the format."""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from samrm_bs.config import GroupSettings, ModeSettings, quantity
from samrm_bs.errors import SamError, cause, shown
from samrm_bs.protocol import MOST_JOBS, Natural

Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Amount = Annotated[float, Meta(ge=1e-6, le=1e20)]
Count = Annotated[int, Meta(ge=1, le=10**7)]


class Library(Struct, kw_only=True, forbid_unknown_fields=True):
    drives: Annotated[int, Meta(ge=1, le=10**5)]
    bytes_per_s: Annotated[float, Meta(ge=1, le=1e20)]
    mount_s: Seconds
    unmount_s: Seconds
    seek_min_s: Seconds
    seek_full_s: Seconds
    positions: Annotated[int, Meta(ge=1, le=2**62)]
    failure_rate: Annotated[float, Meta(ge=0, le=0.9)] = 0.0  # of reads, which are then tried again
    outages: list[tuple[Seconds, Seconds]] = []  # from, until


class Outsiders(Struct, forbid_unknown_fields=True):
    """Other people's jobs in the same batch system. Each that ends is replaced by a new one in the queue."""

    jobs: Count
    seconds: Annotated[float, Meta(ge=1, le=1e10)]


class Batch(Struct, kw_only=True, forbid_unknown_fields=True):
    slots: Count
    dispatch_s: Seconds
    startup_s: Seconds
    speeds: Annotated[list[Amount], Meta(min_length=1)] = msgspec.field(default_factory=lambda: [1.0])
    outsiders: Outsiders | None = None


class File(Struct, gc=False, forbid_unknown_fields=True):
    name: str
    bytes: Natural
    volume: str | None  # None: it lies on ordinary disk
    position: Natural = 0


class Project(Struct, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    name: str
    group: str
    arrival_s: Seconds
    files: Annotated[list[str], Meta(min_length=1)]
    cpu_s: list[Seconds]
    user: str = ""
    mode: str = "default"
    jobs: Annotated[int, Meta(ge=1, le=MOST_JOBS)] = MOST_JOBS
    unit_files: Count = 1  # how many consecutive files are staged and handed out together


class Workload(Struct, kw_only=True, forbid_unknown_fields=True):
    library: Library
    batch: Batch
    cache_bytes: Natural
    shares: dict[str, Amount]
    volumes_known: bool = True
    files: list[File]
    projects: Annotated[list[Project], Meta(min_length=1)]
    groups: dict[str, GroupSettings] = {}
    modes: dict[str, ModeSettings] = {}


def read_workload(path: str) -> Workload:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=Workload, dec_hook=quantity)
    except OSError as error:
        raise SamError(f"cannot read the workload {cause(error)}") from None
    except (ValueError, RecursionError) as error:
        raise SamError(f"workload {shown(path)}: {str(error).replace('`$.', '`')}") from None


def check(work: Workload) -> None:
    """Refuse what could never finish, or has two meanings."""
    sizes = {file.name: file.bytes if file.volume else 0 for file in work.files}
    _require(len(sizes) == len(work.files), "files", "two have the same name")
    _require(len({p.name for p in work.projects}) == len(work.projects), "projects", "two have the same name")
    for number, project in enumerate(work.projects):
        at, names = f"projects[{number}]", project.files
        _require(len(project.cpu_s) == len(names), f"{at}.cpu_s", "it needs one number for each file")
        _require(project.group in work.shares, f"{at}.group", f"{project.group!r} is not in `shares`")
        _require(project.mode in ("default", *work.modes), f"{at}.mode", f"{project.mode!r} is not in `modes`")
        _require(len(set(names)) == len(names), f"{at}.files", "a file is listed twice")
        unknown = next((name for name in names if name not in sizes), None)
        _require(unknown is None, f"{at}.files", f"{unknown!r} is not in `files`")
        step = project.unit_files
        largest = max(sum(map(sizes.__getitem__, names[first : first + step])) for first in range(0, len(names), step))
        _require(largest <= work.cache_bytes, "cache_bytes", f"{at} needs {largest} bytes at once")


def _require(holds: bool, field: str, problem: str) -> None:
    if not holds:
        raise SamError(f"the workload's `{field}` is wrong: {problem}")
