"""What the ledger stores. A change here that old records would not fit needs a new format version."""

from typing import Literal

from msgspec import Struct

from samrm_bs.protocol import Kind, ListedUnit, Terms

ProjectState = Literal["submitting", "refused", "running", "paused", "ending", "complete", "failed", "cancelled"]


class FileRecord(Struct, omit_defaults=True, gc=False):
    path: str
    size: int
    store: str | None = None  # None for ordinary disk, where the fields below have no meaning
    source: str = ""
    volume: str | None = None
    position: int = 0
    checksum: str | None = None
    is_stores_checksum: bool = False  # and not the dataset's, so it may change with the source
    stamp: str = ""  # changes when the source is rewritten
    public: bool = False  # every user may read the source
    key: str = ""  # of its copy in the cache
    replicas: tuple["FileRecord", ...] = ()  # the same file elsewhere, the cheapest first
    has_failed: bool = False  # as one replica of several
    brought_for: int | None = None  # a copy's first user
    is_verified: bool = False  # a copy has been found to have this checksum

    def all_replicas(self) -> list["FileRecord"]:
        return [self, *self.replicas]

    def leading(self, replicas: list["FileRecord"]) -> "FileRecord":
        """Make this the one of `replicas` that is read."""
        for replica in replicas:
            replica.replicas = ()
        self.replicas = tuple(replica for replica in replicas if replica is not self)
        return self


class UnitRecord(Struct, omit_defaults=True, gc=False):
    index: int
    files: list[FileRecord]
    state: Literal["pending", "leased", "finished", "done", "failed"] = "pending"
    attempts: int = 0
    interruptions: int = 0
    job: int | None = None
    lease: int = 0
    exit_code: int | None = None
    error: str = ""
    log: str | None = None
    seconds: float | None = None  # that its successful run took

    @property
    def weight(self) -> int:
        """How many files it counts for. A job with no dataset counts for one."""
        return len(self.files) or 1

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


class JobRecord(Struct, omit_defaults=True):
    id: int
    project: int
    revision: int
    # "left": it has said goodbye, but the batch system has yet to confirm the end.
    state: Literal["held", "admitted", "running", "left", "ended"] = "held"
    cancelling: bool = False
    native_id: str | None = None
    nonce: str | None = None
    host: str | None = None
    logs: list[str] = []
    started: float | None = None
    time_limit_s: int | None = None
    dismissal: str | None = None
    exit_code: int | None = None


class Reading(Struct):
    """What a project wants from one store."""

    seconds: float  # of one drive
    drives: int  # that it can use at once
    size: int


class Expectation(Struct):
    """The forecast on which the station was chosen for a project."""

    file_seconds: float
    readings: dict[str, Reading]
    end_s: float
    uncorrected_s: float | None  # None if comparing it with what happens would teach nothing


class ProjectRecord(Struct, kw_only=True, omit_defaults=True):
    id: int
    name: str
    uid: int
    kind: Kind
    terms: Terms
    batch: str
    needs_network: bool
    spool: str
    token_hash: str
    submitted: float
    state: ProjectState
    group: str | None = None
    mode: str | None = None
    shared: list[FileRecord] = []
    note: str = ""
    starts_paused: bool = False
    in_parts: bool = False
    is_dependent: bool = False
    faulted: bool = False  # paused by the station, not by its user
    awaits_room: bool = False  # paused until the cache's disk has some
    has_replicas: bool = False
    pin_s: float | None = None
    pinned_until: float | None = None
    cancelled: bool = False
    proven: bool = False
    first_native_id: str | None = None
    gate: str | None = None
    stand_in: int | None = None  # its job number, until it is released
    stand_in_id: str | None = None
    sam_name: str | None = None  # as SAM's startProject gave it
    sam_dataset: str | None = None
    ended: float | None = None
    files_total: int = 0
    files_done: int = 0
    files_failed: int = 0
    bytes_total: int = 0
    bytes_done: int = 0
    working_set: int = 0  # the most cache that one job uses at a time
    jobs_started: int = 0
    slot_seconds: float = 0.0
    work_seconds: float = 0.0
    expectation: Expectation | None = None

    @property
    def is_over(self) -> bool:
        return self.state in ("complete", "failed", "cancelled")

    @property
    def shown_state(self) -> str:
        return "pinned" if self.pinned_until and self.state == "running" else self.state

    @property
    def has_batch_jobs(self) -> bool:
        """One that has none only pins its files, or has consumers that the user starts."""
        return bool(self.batch)

    @property
    def awaits_others(self) -> bool:
        """Such a project takes no gate, which those that it waits for may need. Its one job is held instead."""
        return self.is_dependent and not self.jobs_started

    @property
    def outcome(self) -> ProjectState:
        return "cancelled" if self.cancelled else "complete" if self.has_enough else "failed"

    @property
    def has_enough(self) -> bool:
        return self.files_done * 100 >= self.terms.complete_at * self.files_total - 1e-6


class CopyRecord(Struct):
    file: FileRecord
    present: bool  # False while it is being fetched
    in_place: bool = False


class PoolRecord(Struct):
    """A batch system as it was last seen."""

    peak: int
    is_limit: bool  # more jobs were allowed, and did not start
    least_wait_s: float
    wait_s: float
    startup_s: float
    at: float


class StationRecord(Struct):
    id: str
    projects: int = 0  # the last numbers given out
    jobs: int = 0
    measured: dict[str, float] = {}  # of the site, for replaying its load
    cache_folder: str = ""
    speeds: dict[str, tuple[float, float]] = {}  # by store, for estimates
    pools: dict[str, PoolRecord] = {}  # by batch system, for the same


class DatasetSummary(Struct, kw_only=True):
    name: str
    files: int
    defined: float = 0.0  # the latest counts, where stations differ


class DatasetRecord(DatasetSummary, kw_only=True):
    units: list[ListedUnit]
