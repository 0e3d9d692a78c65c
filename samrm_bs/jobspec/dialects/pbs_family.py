"""What the dialects of PBS and Torque have in common."""

import re
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from samrm_bs.jobspec.dialects import pbs_syntax
from samrm_bs.jobspec.dialects.base import Dialect, Untranslatable
from samrm_bs.jobspec.dialects.pbs_resources import amounts_of, seconds
from samrm_bs.jobspec.dialects.pbs_syntax import PREFIX, as_typed, settings_of
from samrm_bs.jobspec.dialects.values import clock_time, parse_stamp, parsed, stamp
from samrm_bs.jobspec.model import Condition, Dependency, JobSpec, MailEvent, NativeOption, Program, Script
from samrm_bs.jobspec.options import directive_options, split_words

JOB_ID = r"[0-9]+(?:\[[0-9]*\])?(?:\.[\w.-]+)?"
DEPENDENCY: dict[Condition, str] = {"start": "after", "end": "afterany", "success": "afterok", "failure": "afternotok"}
_MAIL: dict[MailEvent, str] = {"fail": "af", "begin": "b", "end": "e"}
# Their meaning is in the JobSpec or the Surroundings. A lost job is always replaced, whatever -r says.
_PORTABLE = {*pbs_syntax.flags_of("aACehjkmMNorSvVz"), "-l walltime"}
_CHECKPOINT = r"(?:(?:[nsuwc]|none|enabled|shutdown|periodic|(?:[cw]|interval|depth|dir)=[^,]+)(?:,|$))+"
_AS_BY_DEFAULT = {("-p", "0"), ("-c", "n"), ("-c", "none")}
# A directive that only one qsub takes. A mere resource may be one that a site has defined.
_ONLY_FOR = {
    "pbs": r"\s-l\s*(\S*,)?(select|place)=|\s-W\s*(max_run_subjobs|block|sandbox)=|\s-J\s*[0-9]+-|\s-R|\^array_index",
    "torque": r"\s-[bdDFKLtTw]|\s-n\b|\s-W\s*x=|walltime=([0-9]+:){3}",
}
_BY_INDEX_VARIABLE = {"PBS_ARRAY_INDEX": "pbs", "PBS_ARRAYID": "torque"}


class PbsFamily(Dialect):
    command = "qsub"
    refusal_exit_code = 2
    option_for: ClassVar[Mapping[str, tuple[str, ...]]] = {
        **dict.fromkeys(("cpus", "tasks", "nodes", "memory_mib", "walltime_s", "gpus"), ("-l",)),
        "exclusive": ("-l", "-n"),
        "queue": ("-q",),
        "account": ("-A",),
        "begin_at": ("-a",),
        "dependencies": ("-W",),
        "mail_to": ("-M",),
        "mail_events": ("-m",),
    }
    takes_value: ClassVar[dict[str, bool]]
    portable: ClassVar[set[str]]  # beside those of both
    first_resource_stands: ClassVar[bool] = False  # of one that directives repeat
    counts_days: ClassVar[bool] = False  # in DD:HH:MM:SS
    usually_ours: ClassVar[str]  # a pattern for a line of a script that is usually written for this qsub

    def __init__(self, prefix: str = PREFIX) -> None:
        self._prefix = prefix

    def given(self, arguments: list[NativeOption]) -> Dialect:
        return type(self)(self.settled([], arguments).get("-C", PREFIX))

    def evidence(self, script: Script) -> int:
        lines = [re.sub(r"\s#.*", "", text) for _, text in self.directive_lines(script)]
        if not any(re.match(r"\s*[-\u2013\u2014\u2212]", text) for text in lines):
            return 0
        code = re.sub(r"(?m)(^|\s)#.*", "", script.text)
        by_option = {name for name, pattern in _ONLY_FOR.items() if any(re.search(pattern, text) for text in lines)}
        if certain := by_option or {name for variable, name in _BY_INDEX_VARIABLE.items() if variable in code}:
            return 4 if self.name in certain else 1
        return 2 if re.search(self.usually_ours, script.text) else 1

    def take_options(self, words: deque[str]) -> list[NativeOption]:
        return pbs_syntax.take_options(words, self.takes_value)

    def directive_lines(self, script: Script) -> Iterator[tuple[int, str]]:
        return pbs_syntax.directive_lines(script, self._prefix)

    def read_directive(self, text: str) -> list[NativeOption]:
        words: list[str] = []
        for word in pbs_syntax.split_directive(text, reads_comments=self.options_follow_script):
            goes_on = bool(words) and words[-1].endswith(",") and re.match(r"\w+=", word)  # a blank in a list
            words.append(words.pop() + word if goes_on else word)
        line = split_words(words, self)
        # The qsub that looks for options behind the script also passes over stray words.
        return line.native if self.options_follow_script and not line.ours else directive_options(words, self)

    def settled(self, directives: list[NativeOption], arguments: list[NativeOption]) -> dict[str, str]:
        """Return the value that stands for each setting. The command line beats the script."""
        values: dict[str, str] = {}
        for option in directives:
            stays = option.flag == "-l" and self.first_resource_stands
            values.update({key: text for key, text in settings_of(option).items() if not (stays and key in values)})
        for option in arguments:
            values |= settings_of(option)
        return values

    def describe(
        self, directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]
    ) -> JobSpec:
        has_unread_lines = env.get("PBS_DPREFIX", PREFIX) != PREFIX and "-C" not in self.settled([], arguments)
        values = self.settled(directives, arguments)
        amounts, mail = amounts_of(values), parsed("-m", values.get("-m"), _mail_events)
        parsed("-p", values.get("-p"), _matching(r"[-+]?[0-9]{1,9}", "a priority"))
        parsed("-c", values.get("-c"), _matching(_CHECKPOINT, "a choice of checkpoints"))
        dependencies = dependencies_in(values.get("-W depend", ""))
        understood = {*_PORTABLE, *self.portable, *amounts.understood}
        understood |= {"-W depend"} if dependencies is not None else set()
        understood |= {"-q"} if "@" not in values.get("-q", "") else set()
        is_interactive = "-I" in values or values.get("-W interactive", "").lower() == "true"
        unread = ["a directive prefix in PBS_DPREFIX, in place of -C,"] * has_unread_lines
        spec = JobSpec(
            dialect=self.name,
            name=values.get("-N"),
            queue=values.get("-q"),
            account=values.get("-A"),
            cpus=amounts.cpus,
            tasks=amounts.tasks,
            nodes=amounts.nodes,
            memory_mib=amounts.memory_mib,
            walltime_s=parsed("-l walltime", values.get("-l walltime"), lambda t: seconds(t, self.counts_days)) or None,
            gpus=amounts.gpus,
            exclusive=amounts.exclusive,
            hold="-h" in values,
            begin_at=parsed("-a", values.get("-a"), parse_stamp),
            dependencies=dependencies or [],
            is_dependent="-W depend" in values,
            mail_to=values.get("-M"),
            mail_events=mail or [],
            stdout=values.get("-o"),
            stderr=values.get("-e"),
            join_output=parsed("-j", values.get("-j"), _joins) or False,
            quiet="-z" in values,
            unportable=[as_typed(*item) for item in values.items() if item[0] not in understood and _matters(item)],
            not_for_projects=["an interactive job (-I)"] * is_interactive + unread,
            directives=directives,
            arguments=arguments,
        )
        self.complete(spec, values)
        return spec

    @abstractmethod
    def complete(self, spec: JobSpec, values: Mapping[str, str]) -> None:
        """Fill in what only this dialect has options for."""

    @abstractmethod
    def write_resources(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        """Ask for the job's CPUs, nodes, memory and GPUs."""

    def write(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        if not all(re.fullmatch(JOB_ID, dependency.job) for dependency in spec.dependencies):
            raise Untranslatable("dependencies", "a job can wait only for others that are given by their ids")
        depend = ",".join(f"{DEPENDENCY[dependency.after]}:{dependency.job}" for dependency in spec.dependencies)
        values = [
            ("-q", spec.queue),
            ("-A", spec.account),
            ("-l", spec.walltime_s and f"walltime={clock_time(spec.walltime_s)}"),
            ("-a", spec.begin_at and stamp(spec.begin_at)),
            ("-W", depend and f"depend={depend}"),
            ("-M", spec.mail_to),
            ("-m", "".join(letters[0] for event, letters in _MAIL.items() if event in spec.mail_events)),
        ]
        return [NativeOption(flag, str(value)) for flag, value in values if value] + self.write_resources(spec, site)

    def words(self, option: NativeOption) -> list[str]:
        return [option.flag] if option.value is None else [option.flag, option.value]

    def overridden(self, earlier: list[NativeOption], later: list[NativeOption]) -> list[NativeOption]:
        return [*pbs_syntax.without(earlier, set(self.settled([], later)) - {"-v"}), *later]

    def native_command(self, spec: JobSpec, program: Program, path: str, wait: bool) -> list[str] | None:
        # qsub gives a script no arguments, and would start a command at home and without its environment.
        if program.words or (wait and not spec.wait):
            return None
        return ["qsub", *(word for option in spec.arguments for word in self.words(option)), path]

    def job_id(self, output: str) -> str | None:
        found = re.findall(rf"(?m)^\s*({JOB_ID})\s*$", output)
        return max(reversed(found), key=lambda job: "." in job, default=None)

    def announce(self, native_id: str, spec: JobSpec, name: str) -> str:
        return native_id


def dependencies_in(text: str) -> list[Dependency] | None:
    """Return None for the kinds that other systems lack."""
    found = []
    for kind, *jobs in (part.strip().split(":") for part in text.split(",") if part):
        after = next((after for after, name in DEPENDENCY.items() if name == kind), None)
        if after is None or not jobs or not all(re.fullmatch(JOB_ID, job) for job in jobs):
            return None
        found += [Dependency(after, job) for job in jobs]
    return found


def _matching(pattern: str, what: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(what)
        return text

    return checked


def _matters(setting: tuple[str, str]) -> bool:
    return setting not in _AS_BY_DEFAULT


def _mail_events(text: str) -> list[MailEvent]:
    if not re.fullmatch(r"\s*[abefjnp,]+", text):
        raise ValueError("a choice of mail; write n, or some of a, b and e")
    return sorted(event for event, letters in _MAIL.items() if set(letters) & set(text))


def _joins(text: str) -> bool:
    if text not in ("oe", "eo", "n"):
        raise ValueError("one of oe, eo and n")
    return text != "n"
