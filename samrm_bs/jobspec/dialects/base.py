"""What each dialect provides: reading its options, and writing another dialect's job in them."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from samrm_bs.errors import SamError
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program, Script
from samrm_bs.plan import Launch


@dataclass(frozen=True)
class Origin:
    """Where and by whom a job was submitted."""

    directory: str
    env: Mapping[str, str]
    user: str
    host: str
    name: str  # of the job: the one that was asked for, or else the program's


@dataclass(kw_only=True)
class Surroundings:
    """What the dialect's own batch system does around a script, so that the job wrapper can do it instead."""

    launch: Launch  # with the system's defaults filled in, and every path absolute
    exports_all: bool  # the job gets the whole environment of the submission
    exports_natively: bool = True  # its own system sees to that, given the options
    needs_wrapper: bool = False  # for all of the launch, also on the dialect's own system
    # Templates for the variables that make a plain job look like one task of an array.
    array_variables: dict[str, str] = field(default_factory=dict)
    # Templates for the variables that its system's shell would expand in the program's arguments.
    in_arguments: dict[str, str] = field(default_factory=dict)
    # Keys of `launch` that an index has for itself, where a template cannot tell them.
    by_index: dict[int, dict[str, Any]] = field(default_factory=dict)


class Untranslatable(SamError):
    """The dialect that is being written has no way to ask for this field of the JobSpec."""

    def __init__(self, field: str, reason: str) -> None:
        super().__init__(reason)
        self.field = field


class Dialect(ABC):
    name: ClassVar[str]
    command: ClassVar[str]
    flags: ClassVar[Collection[str] | None] = None  # those of its manual, if others are taken to be a site's own
    option_for: ClassVar[Mapping[str, tuple[str, ...]]]  # by field of the JobSpec: the flags that set it
    index_variable: ClassVar[str | None]
    refusal_exit_code: ClassVar[int] = 1
    stdin_name: ClassVar[str] = "STDIN"  # of a job whose script came on standard input
    script_on_stdin: ClassVar[bool] = False  # the command reads directives only from there
    options_follow_script: ClassVar[bool] = False
    # Beneath the options of `-- COMMAND`, so that it leaves its output where it was submitted.
    command_defaults: ClassVar[tuple[NativeOption, ...]] = ()

    def evidence(self, script: Script) -> int:
        """Weigh a script that has this dialect's kind of line: 0 not ours, 1 may be, 2 likely, 4 only ours."""
        return 1

    def options_follow(self, script: str) -> bool:
        """Whether options may come after the script of this name."""
        return self.options_follow_script

    def is_option(self, word: str) -> bool:
        return word.startswith("-") and word != "-"

    def dashes(self, name: str) -> str:
        """Return the dashes that a word processor has mangled before an option's name."""
        return "-"

    @abstractmethod
    def take_options(self, words: deque[str]) -> list[NativeOption]:
        """Take the first word, which is an option, and its values."""

    def given(self, arguments: list[NativeOption]) -> "Dialect":
        """Return the dialect as it reads a script after these typed options, which may change the prefix."""
        return self

    @abstractmethod
    def directive_lines(self, script: Script) -> Iterator[tuple[int, str]]:
        """Yield each line that the batch system would read, without its prefix, and its number."""

    @abstractmethod
    def read_directive(self, text: str) -> list[NativeOption]: ...

    def program(self, options: list[NativeOption], rest: list[str]) -> Program | None:
        """Return what to run, unless `rest` is a script and its arguments or, if empty, means standard input."""
        return None

    @abstractmethod
    def describe(
        self, directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]
    ) -> JobSpec:
        """Raise a SamError that quotes any value with no plain meaning."""

    @abstractmethod
    def surroundings(self, spec: JobSpec, program: Program, origin: Origin) -> Surroundings: ...

    def code(self, spec: JobSpec, program: Program) -> str:
        """Return the text in which the program might name its file."""
        return program.script.text if program.script else ""

    @abstractmethod
    def write(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        """Ask for what another dialect's job does, or raise Untranslatable.

        That is its queue, account, cpus, tasks, nodes, memory_mib, walltime_s, gpus, exclusive, begin_at,
        dependencies and mail. The wrapper sees to the rest. `site` has the adapter's own settings, if given.
        """

    @abstractmethod
    def words(self, option: NativeOption) -> list[str]:
        """Return the option as the command line takes it."""

    def overridden(self, earlier: list[NativeOption], later: list[NativeOption]) -> list[NativeOption]:
        """Join two command lines so that the later one wins."""
        return [*earlier, *later]

    @abstractmethod
    def native_command(self, spec: JobSpec, program: Program, path: str, wait: bool) -> list[str] | None:
        """Return the command that submits the program, saved at `path`, as it is. None: it has no way to."""

    @abstractmethod
    def job_id(self, output: str) -> str | None:
        """Find the new job's id in what the submit command printed, whatever a site adds to that."""

    @abstractmethod
    def announce(self, native_id: str, spec: JobSpec, name: str) -> str:
        """Return what the submit command prints for a new job, without the last line end."""

    def shown(self, option: NativeOption) -> str:
        return " ".join(self.words(option))


def value_of(option: str, words: deque[str]) -> str:
    if not words:
        raise SamError(f"{option} needs a value")
    return words.popleft()


def header_lines(script: Script) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines above the script's first command."""
    for number, line in numbered_lines(script):
        if line.strip() and not line.lstrip().startswith("#"):
            return
        yield number, line


def numbered_lines(script: Script) -> Iterator[tuple[int, str]]:
    return enumerate(script.text.split("\n"), start=script.first_line)
