"""The neutral description of a job."""

from typing import Literal

from msgspec import Struct

Condition = Literal["start", "end", "success", "failure"]
MailEvent = Literal["begin", "end", "fail"]


class NativeOption(Struct, frozen=True, array_like=True):
    flag: str  # in its usual spelling, with its dashes
    value: str | None = None


class Dependency(Struct, frozen=True):
    after: Condition
    job: str

    @property
    def number(self) -> str:
        """The id without the server's name that PBS adds."""
        return self.job.partition(".")[0]


class JobSpec(Struct, kw_only=True):
    """What we understand of a job's options. CPUs and memory are totals for one job or array task."""

    dialect: str
    name: str | None = None
    queue: str | None = None
    account: str | None = None
    cpus: int | None = None
    tasks: int | None = None  # processes of a parallel program, among which the CPUs are divided
    nodes: int | None = None
    memory_mib: int | None = None
    walltime_s: int | None = None
    gpus: int | None = None
    exclusive: bool = False
    array: list[int] | None = None
    array_limit: int | None = None
    hold: bool = False
    begin_at: int | None = None  # seconds since the epoch
    dependencies: list[Dependency] = []
    is_dependent: bool = False  # on other jobs, also in ways that `dependencies` cannot express
    mail_to: str | None = None
    mail_events: list[MailEvent] = []
    # As typed, with the dialect's own patterns.
    stdout: str | None = None
    stderr: str | None = None
    join_output: bool = False
    directory: str | None = None
    # What the submit command itself is to do.
    wait: bool = False
    terse: bool = False  # print the id alone
    quiet: bool = False
    test_only: bool = False
    # Options, as typed, whose meaning neither the fields above nor the dialect's Launch holds.
    unportable: list[str] = []
    # Options, as typed, that only keep records or guide the dialect's own system. A translation tells of them.
    ignored_elsewhere: list[str] = []
    # Options, as typed, that cannot be given to a project's many jobs.
    not_for_projects: list[str] = []
    own_lines: list[str] = []  # the directives of a batch system whose dialect we do not read
    # Every native option, understood or not, for the batch system of the same dialect.
    directives: list[NativeOption] = []
    arguments: list[NativeOption] = []

    @property
    def options(self) -> list[NativeOption]:
        return [*self.directives, *self.arguments]

    def has(self, *flags: str) -> bool:
        return any(option.flag in flags for option in self.options)


class Script(Struct):
    name: str
    text: str  # with LF line ends
    path: str | None = None  # if a file holds exactly this text
    first_line: int = 1  # the number, in the user's file, of the text's first line
    from_stdin: bool = False

    @property
    def names_interpreter(self) -> bool:
        return self.text.startswith("#!")


class Program(Struct):
    """A script with its arguments or, with no script, a command."""

    script: Script | None
    words: list[str]

    @property
    def name(self) -> str:
        return self.script.name if self.script else self.words[0].rpartition("/")[2]
