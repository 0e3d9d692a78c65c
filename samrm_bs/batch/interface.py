"""What the agent and the station ask of an adapter."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Literal

from samrm_bs.config import BatchSettings
from samrm_bs.errors import SamError
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.jobspec.request import Program


class BatchError(SamError):
    """The batch system did not do as asked. The message gives its own words."""


class Refused(BatchError):
    """It will never accept this."""


class Busy(BatchError):
    """Its queue is full, or a submit limit is reached."""


class Down(BatchError):
    """It could not be reached, so nothing happened."""


class Unclear(Down):
    """No answer came, so the request may have been carried out."""


@dataclass(frozen=True)
class Abilities:
    default_jobs: int
    runs_elsewhere: bool = True  # jobs reach the station over the network
    models: tuple[str, ...] = ("i",)
    job_id_variable: str | None = None


@dataclass(frozen=True)
class Context:
    """The process that the user submitted from, which a job inherits."""

    directory: str
    env: Mapping[str, str]
    umask: int = -1
    limits: Mapping[int, int] = field(default_factory=dict)  # soft resource limits


@dataclass(frozen=True, kw_only=True)
class Submission:
    tag: str  # how the job is recognised, since ids can be lost or used again
    script_path: str  # where the adapter is to write the job's script; its file name is the tag
    body: str  # the lines of /bin/sh that the job runs
    name: str
    spec: JobSpec
    context: Context
    held: bool
    stdout: str | None
    stderr: str | None
    append_output: bool
    project_has_run: bool = False  # so conditions on its start have been met
    gate: str | None = None
    cache_bytes: int = 0


@dataclass(frozen=True)
class JobStatus:
    tag: str
    native_id: str
    state: Literal["held", "queued", "running", "ended"]
    detail: str = ""
    time_limit_s: int | None = None
    failed_by_itself: bool = False  # as against being cancelled, pre-empted or lost with its node
    can_never_start: bool = False


class Adapter(ABC):
    """One user's view of one batch system. `release` and `hold` may run beside the other methods."""

    abilities: ClassVar[Abilities]

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        self.settings = settings
        self.env = env
        self.state_dir = state_dir

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        """Whether this host is set up for the batch system, be it up or down."""
        return False

    @classmethod
    def connection(cls, spec: JobSpec, env: Mapping[str, str]) -> dict[str, str]:
        """Return the environment for asking after such a job. Projects that agree in it share one poll."""
        return {}

    def review(self, spec: JobSpec) -> list[str]:
        """Refuse options that cannot work, and return notices about those that will have no effect."""
        return []

    def try_out(self, submission: Submission) -> None:  # noqa: B027
        """Raise what submitting this job unheld would, but leave no job."""

    def submit_as_is(self, program: Program, spec: JobSpec, wait: bool) -> tuple[str, int] | None:
        """Hand over a job with no dataset; return its id and exit code. None: run it as a project."""
        return None

    @abstractmethod
    def submit(self, submission: Submission) -> str:
        """Return the new job's native id."""

    @abstractmethod
    def poll(self) -> list[JobStatus]:
        """List all of this user's tagged jobs, with those that have lately ended."""

    @abstractmethod
    def release(self, native_ids: Sequence[str]) -> None: ...

    @abstractmethod
    def hold(self, native_ids: Sequence[str]) -> None: ...

    @abstractmethod
    def cancel(self, native_ids: Sequence[str]) -> None:
        """Called again at each poll until the jobs have ended."""


class Gates(ABC):
    """The station's side of model ii: counted resources that a project's jobs require."""

    @abstractmethod
    def list_gates(self) -> tuple[dict[str, int], bool]:
        """Return each gate with the most jobs it can pass, and whether cache space is a resource too."""

    @abstractmethod
    def set_gate(self, gate: str, total: int, jobs: int) -> None:
        """Let `jobs` jobs run at once. With `jobs` at `total`, nothing of ours is left behind."""
