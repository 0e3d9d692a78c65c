"""What clients, agents and jobs say to the station, and what it answers."""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

MOST_FILES = 5_000_000
MOST_JOBS = 100_000
MOST_ATTEMPTS = 1000
MOST_REPLICAS = 20
LONGEST_PIN = 30 * 86400
CHECKING_SECONDS = 3600  # for a store to be asked about millions of files
DATASET_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}"

Natural = Annotated[int, Meta(ge=0, le=2**62)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Kind = Literal["each", "array", "loop", "whole", "pin"]
Outcome = Literal["started", "done", "finished", "failed", "interrupted", "returned", "unreadable"]


class ListedFile(Struct, omit_defaults=True, gc=False):
    path: str  # absolute, as the user knows it
    source: str | None = None  # if a store owns it: the path with links resolved
    size: Natural | None = None
    volume: str | None = None
    position: Natural | None = None
    checksum: str | None = None
    replicas: Annotated[tuple["ListedFile", ...], Meta(max_length=MOST_REPLICAS)] = ()


class ListedUnit(Struct, gc=False):
    index: Natural
    files: list[ListedFile]


class Terms(Struct, kw_only=True):
    """What the user may change while a project runs."""

    revision: Natural = 1
    max_jobs: Annotated[int, Meta(ge=1, le=MOST_JOBS)]
    attempts: Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)]
    complete_at: Annotated[float, Meta(gt=0, le=100)] = 100
    walltime_s: Natural | None = None


class Registration(Struct, kw_only=True):
    title: str
    kind: Kind
    terms: Terms
    units: list[ListedUnit]
    shared: list[ListedFile] = []
    batch: str
    needs_network: bool
    spool: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    token_hash: str
    group: str | None = None
    mode: str | None = None
    paused: bool = False
    in_parts: bool = False
    wants_stand_in: bool = False
    is_dependent: bool = False  # on other batch jobs
    quote: str | None = None  # of the offer on which this station was chosen


class Revision(Struct):
    terms: Terms
    retry_failed: bool
    resume: bool


class DatasetDefinition(Struct):
    units: list[ListedUnit]


class Pinning(Struct):
    units: list[ListedUnit]
    seconds: Annotated[float, Meta(ge=0, le=LONGEST_PIN)]
    group: str | None = None
    mode: str | None = None
    quote: str | None = None


class CacheChoice(Struct):
    paths: list[str]  # of sources, or of folders above them; none for all


class Prospect(Struct):
    """A project that might be submitted."""

    title: str
    batch: str  # empty for a pin
    jobs: Annotated[int, Meta(ge=1, le=MOST_JOBS)]
    group: str | None = None
    mode: str | None = None
    in_parts: bool = False


class Inquiry(Struct):
    units: list[ListedUnit]
    shared: list[ListedFile] = []
    prospect: Prospect | None = None


class Holding(Struct):
    store: str | None  # None for ordinary disk
    files: int
    bytes: int
    files_on_disk: int  # in the cache, or on the store's own disk
    bytes_on_disk: int
    bytes_cached: int
    tapes: int  # that the rest lie on
    files_on_unknown_tapes: int
    bytes_on_peers: int = 0  # and not in the cache


class Forecast(Struct):
    start_s: float
    end_s: float
    caveats: list[str]
    # The parts overlap, and are given before the correction.
    queue_s: float = 0.0  # until the batch system starts a job
    reading_s: float = 0.0  # until the last file is on disk
    work_s: float = 0.0  # of the program, if no other project wanted slots
    sharing_s: float = 0.0  # more, because they do
    rivals: int = 0  # projects that want the same slots or drives
    correction: float = 1.0


class Inventory(Struct):
    places: list[Holding]
    on_disk: list[int]  # the indexes of the units that need no tape
    notices: list[str]
    forecast: Forecast = field(
        default_factory=lambda: Forecast(
            0, 0, ["no wait in the queue and no time for the program is included, since no station runs"]
        )
    )


class Pace(Struct):
    """How fast a program is."""

    file_seconds: Seconds
    project: str | None = None  # in which it was measured; None for a guess
    submitted: float = 0.0


class Offer(Struct, tag=True):
    """A station's answer to a user who is choosing one."""

    quote: str
    inventory: Inventory
    pace: Pace | None
    trouble: str = ""  # that no forecast can put a time on


class Refusal(Struct, tag=True):
    requirement: str
    reason: str


class Bid(Struct):
    """Ask for an offer's forecast again. If it ends by `claim_by_s`, the station counts on the project."""

    pace: Pace
    claim_by_s: Annotated[float, Meta(ge=0)] | None = None


class Joining(Struct):
    nonce: str  # tells a repeated request from a second copy of the job
    native_id: str
    host: str
    logs: list[str]
    age_s: Seconds = 0.0  # how long it has had its slot


class Result(Struct, omit_defaults=True):
    """What became of one lease. "finished" counts as done once the job has ended well."""

    index: Natural
    lease: Natural
    outcome: Outcome
    seconds: Seconds = 0.0
    exit_code: int | None = None  # negative for a signal
    error: str = ""
    log: str | None = None


class Exchange(Struct):
    """Report on earlier leases and, with a sequence number, ask for the next."""

    results: list[Result] = []
    lease: Natural | None = None
    startup_s: Seconds | None = None  # given once: from getting its slot to its first work
    logs: list[str] = []  # in place of those that it joined with
    is_last: bool = False  # the job ends now, and its ending comes home with its outputs


class Download(Struct):
    path: str  # as a lease gave it


class Ending(Struct, kw_only=True):
    results: list[Result] = []
    exit_code: int | None = None
    interrupted: bool = False  # ended from outside, through no fault of the program
    fruitless: bool = False  # the program could not begin, or never asked for a file
    awaits_outputs: bool = False  # it ran with no shared file system, so the batch system has yet to bring them home
    lost_outputs: bool = False  # the batch system tried to, and failed
    keeps_finished: bool = False  # its finished files are done, whatever its exit code
    error: str = ""


class Order(Struct, kw_only=True):
    """The state that the station wants one batch job to be in."""

    job: Natural
    project: str
    spool: Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
    revision: Natural
    want: Literal["held", "released", "cancelled", "gone"]
    admitted: bool
    native_id: str | None
    first: bool  # sam-submit waits to hear how this one fares
    project_has_run: bool
    watch: bool  # its state is about to change, and somebody waits for that
    has_begun: bool = False  # it has joined its project, and may have files
    gate: str | None = None
    cache_bytes: Natural = 0
    steps_down: Natural = 0  # how many levels of access modes come before its own
    # A stand-in is a job that other jobs can depend on. It is held until its project ends, and exits with the verdict.
    stands_in: bool = False
    verdict: Natural | None = None


class Orders(Struct):
    version: str
    orders: list[Order]
    has_live_project: bool


class JobReport(Struct, kw_only=True, omit_defaults=True):
    job: Natural
    event: Literal["submitted", "deferred", "down", "unclear", "refused", "seen", "ended", "released", "released_early"]
    native_id: str | None = None
    detail: str = ""
    time_limit_s: Natural | None = None
    missing_s: Seconds | None = None  # for a job that has vanished from the batch system's list
    ending: Ending | None = None


class AgentReport(Struct):
    jobs: list[JobReport] = []
    trouble: dict[str, str] = {}  # by project: why its batch system cannot be asked, or "" once it can


class HookCall(Struct):
    """The site's prologue or epilogue has run for a batch job, which may or may not be ours."""

    event: Literal["prologue", "epilogue"]
    native_id: str
    uid: Natural
