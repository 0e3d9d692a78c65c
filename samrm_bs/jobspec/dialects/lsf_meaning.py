"""What bsub's options mean, as far as we need to know."""

import contextlib
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from typing import TypeVar

from samrm_bs.jobspec.dialects.lsf_resources import Resources, parse_gpus, parse_limit, unit_for_limits
from samrm_bs.jobspec.dialects.lsf_syntax import INTERACTIVE
from samrm_bs.jobspec.dialects.values import divided, indexes_of, parsed
from samrm_bs.jobspec.model import Condition, Dependency, JobSpec, MailEvent, NativeOption

T = TypeVar("T")
OPTION_FOR = {
    "queue": ("-q",),
    "account": ("-P",),
    "cpus": ("-n",),
    "tasks": ("-n",),
    "nodes": ("-R", "-nnodes"),
    "memory_mib": ("-M", "-R"),
    "walltime_s": ("-W",),
    "gpus": ("-gpu", "-R"),
    "exclusive": ("-x",),
    "begin_at": ("-b",),
    "dependencies": ("-w",),
    "mail_to": ("-u",),
    "mail_events": ("-B", "-N", "-Ne"),
}
DEPENDENCY: dict[Condition, str] = {"start": "started", "end": "ended", "success": "done", "failure": "exit"}
MAIL: dict[str, list[MailEvent]] = {"-B": ["begin"], "-N": ["end", "fail"], "-Ne": ["fail"]}
# sam-submit and the job wrapper do what these ask for, on any batch system. A lost job is always replaced.
_DONE_BY_US = ("-J", "-H", "-K", "-i", "-o", "-oo", "-e", "-eo", "-outdir", "-cwd", "-env", "-r", "-rn", "-Zs")
_ONLY_INFORM = ("-Jd", "-We")
_PORTABLE = {*_DONE_BY_US, *_ONLY_INFORM, *(flag for flags in OPTION_FOR.values() for flag in flags)}
_NOT_FOR_PROJECTS = (*INTERACTIVE, "-pack", "-jsdl", "-jsdl_strict", "-json", "-yaml")
_SAME_AS = {"-oo": "-o", "-eo": "-e", "-is": "-i", "-rn": "-r"}
_ADD_UP = {"-R", "-f", "-data", "-a"}
_FIRST_STANDS = {"-n", "-b", "-t", "-c", "-W", "-F", "-D", "-S", "-C", "-M", "-p", "-v"}


def overridden(earlier: list[NativeOption], later: list[NativeOption]) -> list[NativeOption]:
    replaced = {_SAME_AS.get(option.flag, option.flag) for option in later}
    return [*(option for option in earlier if _SAME_AS.get(option.flag, option.flag) not in replaced), *later]


def in_force(directives: list[NativeOption], arguments: list[NativeOption]) -> list[NativeOption]:
    """The command line beats the script. In either, a repeated limit keeps its first value, and others their last."""
    kept: dict[object, NativeOption] = {}
    for place, option in enumerate(overridden(directives, arguments)):
        key = place if option.flag in _ADD_UP else _SAME_AS.get(option.flag, option.flag)
        if key not in kept or key not in _FIRST_STANDS:
            kept[key] = option
    return list(kept.values())


def values_of(options: list[NativeOption]) -> dict[str, str]:
    return {option.flag: option.value or "" for option in options}


def words(option: NativeOption) -> list[str]:
    return [option.flag] if option.value is None else [option.flag, option.value]


def describe(directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]) -> JobSpec:
    options = in_force(directives, arguments)
    values = values_of(options)

    def read(flag: str, parse: Callable[[str], T]) -> T | None:
        return parsed(flag, values.get(flag), parse)

    name, array, array_limit = read("-J", _name) or (None, None, None)
    stdout, stderr = values.get("-o", values.get("-oo")), values.get("-e", values.get("-eo"))
    spec = JobSpec(
        dialect="lsf",
        name=name,
        queue=values.get("-q"),
        account=values.get("-P"),
        nodes=read("-nnodes", _slots),
        walltime_s=read("-W", _run_limit),
        exclusive="-x" in values,
        array=array,
        array_limit=array_limit,
        hold="-H" in values,
        begin_at=read("-b", _moment),
        dependencies=_dependencies(values.get("-w", "")) or [],
        is_dependent="-w" in values,
        mail_to=values.get("-u"),
        mail_events=sorted({event for flag in MAIL.keys() & values.keys() for event in MAIL[flag]}),
        stdout=stdout,
        stderr=stderr,
        join_output=stderr in (None, stdout),
        directory=values.get("-cwd"),
        wait="-K" in values,
        ignored_elsewhere=[" ".join(words(option)) for option in options if option.flag in _ONLY_INFORM],
        not_for_projects=[flag for flag in values if flag in _NOT_FOR_PROJECTS],
        directives=directives,
        arguments=arguments,
    )
    read("-env", exported)
    read("-t", _moment)
    unclear = _add_resources(spec, options, read("-n", _slots), env)
    spec.unportable = [" ".join(words(option)) for option in options if option in unclear or not _is_portable(option)]
    if array and re.search("%E?I", spec.directory or ""):
        spec.not_for_projects.append(f"-cwd {spec.directory}")
    return spec


def _add_resources(
    spec: JobSpec, options: list[NativeOption], slots: int | None, env: Mapping[str, str]
) -> list[NativeOption]:
    """Fill in CPUs, nodes, memory and GPUs. Return the options that say more, or whose unit is not known."""
    asked, values = Resources(), values_of(options)
    for option in options:
        parsed("-R", option.value if option.flag == "-R" else None, asked.read)
    unclear = [NativeOption("-R", text) for text in asked.only_for_lsf]
    tasks = slots or 1
    if asked.on_one_host or asked.tasks_per_host:
        spec.nodes = 1 if asked.on_one_host else divided(tasks, asked.tasks_per_host or 1)
    hosts = spec.nodes or 1
    spec.cpus = tasks * asked.cores_per_task if slots or asked.cores_per_task > 1 else None
    spec.tasks = slots if hosts > 1 or asked.cores_per_task > 1 else None

    gpus, is_plain = parsed("-gpu", values.get("-gpu"), parse_gpus) or (asked.gpus, True)
    spec.gpus = (int(gpus.number) * gpus.times(tasks, hosts) or None) if gpus else None
    unclear += [] if is_plain else [NativeOption("-gpu", values["-gpu"])]

    limit = parsed("-M", values.get("-M"), parse_limit)
    unit = unit_for_limits(env) if limit or asked.memory or asked.free_memory else None
    # A bare number is megabytes in -R. In -M it is kilobytes by the manual, and megabytes at many sites.
    if limit and not (limit.unit or unit):
        is_repeated = asked.memory and (asked.memory.number, asked.memory.unit) == (limit.number, None)
        unclear += [] if is_repeated else [NativeOption("-M", values["-M"])]
        limit = None
    amounts = [a.mebibytes(unit or "M") * a.times(tasks, hosts) for a in (asked.memory, asked.free_memory) if a]
    spec.memory_mib = max([*amounts, limit.mebibytes(unit or "M") if limit else 0]) or None
    return unclear


def _is_portable(option: NativeOption) -> bool:
    value = option.value or ""
    checks: dict[str, Callable[[], bool]] = {
        "-q": lambda: len(value.split()) == 1,
        "-W": lambda: "/" not in value,  # scaled by a host's speed
        "-w": lambda: _dependencies(value) is not None,
        "-cwd": lambda: not re.search("%(E?[JI]|H)", value),  # which LSF creates
        "-env": lambda: not any(name.startswith("~") for name in exported(value)),
    }
    return checks[option.flag]() if option.flag in checks else option.flag in _PORTABLE


def exported(text: str) -> dict[str, str | None]:
    """Read -env: names, among them "all", "none" and ~NAME, each with its value if it has one."""
    lexer = shlex.shlex(text, posix=True)
    lexer.whitespace, lexer.whitespace_split, lexer.quotes, lexer.escape, lexer.commenters = ",", True, "'", "", ""
    try:
        entries = [entry.strip().partition("=") for entry in lexer]
    except ValueError:
        raise ValueError("a list of variables; a quote is not closed") from None
    return {name: value if equals else None for name, equals, value in entries if name}


def _name(text: str) -> tuple[str | None, list[int] | None, int | None]:
    if "[" not in text:
        return text or None, None, None
    match = re.fullmatch(r"([^\[]*)\[([^\]]*)\]\s*(?:%([0-9]{1,9}))?\s*", text)
    spans = []
    for part in re.sub(r"\s", "", match[2] if match else "").split(","):
        ends = re.fullmatch(r"0*([1-9][0-9]{0,8})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?", part)
        spans.append(range(int(ends[1]), int(ends[2] or ends[1]) + 1, int(ends[3] or 1)) if ends else range(0))
    if not (match and all(spans)):
        raise ValueError("a name with indexes from 1; write one like name[1-100], name[2,10-20:5] or name[1-100]%8")
    return match[1] or None, indexes_of(spans), int(match[3] or 0) or None


def _slots(text: str) -> int:
    """Of MIN,MAX the least."""
    match = re.fullmatch(r"([0-9]{1,9})?(?:,([0-9]{1,9})?)?", re.sub(r"\s*,\s*", ",", text.strip()))
    if not match or not any(match.groups()) or not 0 < int(match[1] or 1) <= int(match[2] or match[1]):
        raise ValueError("a number of slots; write one like 8, or 4,16")
    return int(match[1] or 1)


def _run_limit(text: str) -> int | None:
    match = re.fullmatch(r"(?:([0-9]{1,9}):)?([0-9]{1,9})(?:/\S+)?", text.strip())
    if not match:
        raise ValueError("a run limit; write minutes or HOURS:MINUTES")
    return (int(match[1] or 0) * 60 + int(match[2])) * 60 or None


def _moment(text: str) -> int:
    """What is left out of [[[year:]month:]day:]hour:minute is that of the next such moment."""
    given = list(map(int, text.split(":"))) if re.fullmatch("[0-9]{1,4}(:[0-9]{1,2}){1,4}", text) else []
    now = datetime.now().replace(second=0, microsecond=0)
    step = timedelta(days={2: 1, 3: 28, 4: 365}.get(len(given), 0))
    for base in (now + step * ahead for ahead in range(6 if given else 0)):
        with contextlib.suppress(ValueError, OverflowError, OSError):
            year, month, day, hour, minute = [*base.timetuple()[: 5 - len(given)], *given]
            if (moment := datetime(year, month, day, hour, minute)) >= now or not step:
                return int(moment.timestamp())
    raise ValueError("a time; write [[[YEAR:]MONTH:]DAY:]HOUR:MINUTE")


def _dependencies(text: str) -> list[Dependency] | None:
    """Return None for the kinds that only LSF has, such as alternatives and names."""
    conditions = {name: after for after, name in DEPENDENCY.items()}
    found = []
    for part in re.sub(r"\s", "", text).split("&&"):
        match = re.fullmatch(r"([0-9]+)|(\w+)\(([0-9]+)\)", part)
        if not match or (match[2] or "done") not in conditions:
            return None
        found.append(Dependency(conditions[match[2] or "done"], match[1] or match[3]))
    return found
