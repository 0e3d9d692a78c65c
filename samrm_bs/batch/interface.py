"""What the agent, the station and the doctor ask of an adapter."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from msgspec import Struct

from samrm_bs.batch import tags
from samrm_bs.config import BatchSettings
from samrm_bs.errors import SamError
from samrm_bs.jobspec.model import JobSpec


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


@dataclass(frozen=True, kw_only=True)
class Abilities:
    dialect: str | None  # whose options it takes as they are. With None it reads the JobSpec's fields
    own_lines: str | None = None  # with no dialect: the pattern of its own directives, for JobSpec.own_lines
    default_jobs: int = 100
    models: tuple[str, ...] = ("i",)
    commands: tuple[str, ...] = ()  # that must be on the PATH; the first submits
    connection_variables: tuple[str, ...] = ()  # of the user's, which say where the batch system is
    runs_elsewhere: bool = True  # jobs reach the station over the network
    appends_logs: bool = False  # it heeds Submission.append_output
    spools_logs: bool = False  # it delivers output only after the job's end, so the wrapper writes the logs
    lowers_priority: bool = False  # it heeds Submission.steps_down, and tells JobStatus.priority
    holds_again: bool = True  # a released job that still waits can be held
    tells_endings: bool = True  # by poll or history, for a job that ran
    forgets_cancelled: bool = False  # a job that is cancelled as it waits may leave no record
    worker_python: str | None = None  # given if it takes Submission.luggage to workers with no shared file system
    bulk_shares_id: bool = False  # the jobs of a bulk submission have one id, and are told apart by an index
    # What makes such a job look like a plain one: for each variable a template, or None to remove it.
    single_job_variables: Mapping[str, str | None] = field(default_factory=dict)
    reserved_exit_codes: tuple[int, ...] = ()  # that would make it run a job again, or keep it
    hold_itself: str | None = None  # shell code with which a stand-in that has started goes back to being held
    list_hosts: str | None = None  # shell code that prints the hosts of the job in which it runs, one a line


@dataclass(frozen=True)
class Context:
    """The process that the user submitted from, which a job inherits."""

    directory: str
    env: Mapping[str, str]
    umask: int = -1
    limits: Mapping[int, int] = field(default_factory=dict)  # soft resource limits


@dataclass(frozen=True, kw_only=True)
class Submission:
    """One job of a project, or `count` that differ only in their tags, which follow one another.

    The options for arrays, holds, waiting and what to print apply to the project, and must not reach its jobs.
    """

    script_path: str  # where the adapter may write the script; its file name is the first tag
    body: str  # lines of /bin/sh, which read $samrm_job and $samrm_id
    name: str  # if the options give none. It may be any text
    spec: JobSpec  # in the adapter's dialect
    context: Context
    held: bool
    count: int = 1
    # A folder for the job's own output, in a file named by its id. It replaces the user's input, output and
    # error options, which the wrapper then sees to.
    log_folder: str | None = None
    append_output: bool = False
    project_has_run: bool = False  # so its dependencies and start time have been met, and are left out
    steps_down: int = 0  # how many access modes come before this job's. A priority of the user's own stands
    gate: str | None = None
    cache_bytes: int = 0
    # Files to bring to a worker that cannot see them. The script's header sets $samrm_luggage to their folder
    # there, from which plan.RETURN_FILE must go home to places.returned(the script's folder, job number).
    luggage: Sequence[str] = ()
    stands_in: bool = False  # it only waits for a project's end, and needs to see `log_folder`
    stands_for: JobSpec | None = None  # of the jobs of that project

    @property
    def tag(self) -> str:
        return os.path.basename(self.script_path)

    @property
    def tags(self) -> list[str]:
        return [tags.following(self.tag, offset) for offset in range(self.count)]

    def script(self, job_id: str, offset: str = "0", header: str = "") -> str:
        """`job_id` and `offset` are shell code for the job's id, and its place from 0 in a bulk submission."""
        facts = f'samrm_job=$(({tags.number_of(self.tag)} + {offset}))\nsamrm_id="{job_id}"\n'
        return f"#!/bin/sh\n{header}{facts}{self.body}"


@dataclass(frozen=True)
class JobStatus:
    """ "held" is our own hold. "stuck" is an error that lasts until the job is removed. Lost contact is "running"."""

    tag: str
    native_id: str
    state: Literal["held", "queued", "running", "stuck", "ended"]
    detail: str = ""  # why it waits, is stuck or ended, with its "exit code N" or "signal N"
    time_limit_s: int | None = None
    by_itself: bool = False  # it ended so, well or not, as against being cancelled, pre-empted or lost with its node
    can_never_start: bool = False  # nor could a replacement, as when a dependency has failed
    priority: int | None = None  # higher goes first


class Finding(NamedTuple):
    """One line of `samrm doctor`."""

    verdict: Literal["ok", "note", "fault"]
    text: str
    remedy: str = ""  # the exact lines to add or run


@dataclass(frozen=True)
class SiteHooks:
    """How a site's prologue and epilogue learn of their job, and where they are installed."""

    job_id: str  # shell code
    user: str  # shell code for the job owner's name or uid
    instructions: str  # with {prologue} and {epilogue} for the scripts' paths
    runs_as_user: bool = False  # so their token is readable by all; it can only prompt a poll
    epilogue_waits: bool = False  # for its call, since the batch system kills whatever it leaves behind


class OwnSettings(Struct, kw_only=True):
    """The keys of a [batch.NAME] section that only one adapter has."""


class Adapter(ABC):
    """One user's view of one batch system. `release` and `hold` may run beside the other methods.

    Several adapters, for different clusters of one kind, may live in one process.
    """

    abilities: ClassVar[Abilities]
    hooks: ClassVar[SiteHooks | None] = None
    Settings: ClassVar[type[Any]] = OwnSettings

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        self.settings = settings
        self.env = env
        self.state_dir = state_dir

    @classmethod
    def abilities_with(cls, settings: BatchSettings) -> Abilities:
        return cls.abilities

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        """Whether this host is set up for the batch system, be it up or down. Every submission may ask."""
        return False

    @classmethod
    def connection(cls, settings: BatchSettings, spec: JobSpec, env: Mapping[str, str]) -> dict[str, str]:
        """Return the environment for asking after such a job. Projects that agree in it share one poll.

        The rest of the user's is left out, since it may change what commands print.
        """
        names = ("PATH", "LD_LIBRARY_PATH", "HOME", *cls.abilities_with(settings).connection_variables, *settings.env)
        return {name: env[name] for name in names if name in env}

    def review(self, spec: JobSpec) -> list[str]:
        """Refuse options that cannot work, and return notices about those that will have no effect."""
        return []

    def try_out(self, submission: Submission) -> None:
        """Raise what submitting this job unheld would, but leave no job."""
        self.cancel(self.submit(submission))

    def most_at_once(self, submission: Submission) -> int:
        """Return how many such jobs one call can submit, each of which can then be released on its own."""
        return 1

    @abstractmethod
    def submit(self, submission: Submission) -> list[str]:
        """Return each new job's native id. A job must not be started again by the batch system, if that can be said."""

    @abstractmethod
    def poll(self) -> list[JobStatus]:
        """List all of this user's tagged jobs, in one call. Those that have ended may be missing."""

    def history(self, missing: Mapping[str, str], since: float) -> list[JobStatus]:
        """Return the ends that are on record for jobs, given as tags by id, that were submitted after `since`."""
        return []

    @abstractmethod
    def release(self, native_ids: Sequence[str]) -> None:
        """Like `hold` and `cancel`, this passes over jobs that are gone, or are in that state already."""

    @abstractmethod
    def hold(self, native_ids: Sequence[str]) -> None:
        """A job that has just started must run on."""

    @abstractmethod
    def cancel(self, native_ids: Sequence[str]) -> None:
        """Called again at each poll until the jobs have ended."""

    def examine(self) -> list[Finding]:
        """Report what is particular to this system: its version, and whether priority has any effect."""
        return []


@dataclass(frozen=True)
class GatePool:
    gates: list[str]
    counts_cache: bool  # cache space is a resource too


@dataclass(frozen=True)
class Opening:
    jobs: int  # how many may run at once, with those that do
    tags: tuple[str, ...] = ()  # for gates that name jobs: the waiting ones that may start


class Gates(ABC):
    """The station's side of model ii: resources that a project's jobs require."""

    names_jobs: ClassVar[bool] = False  # it opens for single jobs, having no count

    @abstractmethod
    def list_gates(self) -> GatePool:
        """Refuse, with the lines to add, unless a job behind a shut gate really waits."""

    @abstractmethod
    def set_gate(self, gate: str, opening: Opening | None) -> None:
        """None gives the gate back. This may be called again with the same, and by a new process."""

    @abstractmethod
    def gate_setup(self, gates: int, cache_gb: int) -> str:
        """Return the exact lines with which an administrator provides this many gates."""
