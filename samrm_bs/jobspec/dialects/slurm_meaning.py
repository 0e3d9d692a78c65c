"""What sbatch's options mean, as far as we need to know."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

from samrm_bs.jobspec.dialects.slurm_syntax import word
from samrm_bs.jobspec.dialects.values import divided, indexes_of, parse_stamp, parsed, times
from samrm_bs.jobspec.model import Condition, Dependency, JobSpec, MailEvent, NativeOption

T = TypeVar("T")
OPTION_FOR = {
    "queue": ("--partition",),
    "account": ("--account",),
    "cpus": ("--cpus-per-task", "--cpus-per-gpu", "--ntasks", "--ntasks-per-node"),
    "tasks": ("--ntasks", "--ntasks-per-node"),
    "nodes": ("--nodes",),
    "memory_mib": ("--mem", "--mem-per-cpu", "--mem-per-gpu"),
    "walltime_s": ("--time",),
    "gpus": ("--gpus", "--gpus-per-task", "--gpus-per-node", "--gres"),
    "exclusive": ("--exclusive",),
    "begin_at": ("--begin",),
    "dependencies": ("--dependency",),
    "mail_to": ("--mail-user",),
    "mail_events": ("--mail-type",),
}
DEPENDENCY: dict[Condition, str] = {"start": "after", "end": "afterany", "success": "afterok", "failure": "afternotok"}
_MAIL: dict[str, list[MailEvent]] = {
    "NONE": [],
    "BEGIN": ["begin"],
    "END": ["end"],
    "FAIL": ["fail"],
    "ALL": ["begin", "end", "fail"],
}
# sam-submit and the job wrapper do what these ask for, on any batch system. A lost job is always replaced.
_DONE_BY_US = """--array --chdir --error --export --hold --input --job-name --no-requeue --open-mode --output
    --parsable --quiet --requeue --test-only --verbose --wait"""
_PORTABLE = {*_DONE_BY_US.split(), *(flag for flags in OPTION_FOR.values() for flag in flags)}
_VARIABLES = {
    "SBATCH_ACCOUNT": "--account",
    "SBATCH_ARRAY_INX": "--array",
    "SBATCH_CLUSTERS": "--clusters",
    "SBATCH_ERROR": "--error",
    "SBATCH_EXPORT": "--export",
    "SBATCH_JOB_NAME": "--job-name",
    "SBATCH_OPEN_MODE": "--open-mode",
    "SBATCH_OUTPUT": "--output",
    "SBATCH_PARTITION": "--partition",
    "SBATCH_TIMELIMIT": "--time",
}
_MIB = {"k": 1 / 1024, "": 1, "m": 1, "g": 1024, "t": 1024**2}


def settled(directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]) -> dict[str, str]:
    """Return each option's last value: the command line beats the environment, which beats the script."""
    from_env = [NativeOption(flag, env[name]) for name, flag in _VARIABLES.items() if env.get(name)]
    values: dict[str, str] = {}
    for option in (*directives, *from_env, *arguments):
        if option.flag in ("--mem", "--mem-per-cpu"):
            values.pop("--mem", None)
            values.pop("--mem-per-cpu", None)
        values[option.flag] = option.value or ""
    return values


def describe(directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]) -> JobSpec:
    values = settled(directives, arguments, env)

    def read(flag: str, parse: Callable[[str], T]) -> T | None:
        return parsed(flag, values.get(flag), parse)

    nodes, cpus_per_task = read("--nodes", _count), read("--cpus-per-task", _count)
    tasks_per_node = read("--ntasks-per-node", _count)
    tasks = read("--ntasks", _count) or (tasks_per_node and tasks_per_node * (nodes or 1))
    nodes = nodes or (divided(tasks, tasks_per_node) if tasks and tasks_per_node and tasks > tasks_per_node else None)
    task_count = tasks or nodes or 1
    cpus = task_count * (cpus_per_task or 1) if tasks or cpus_per_task else None
    memory = times(read("--mem", _mebibytes), nodes or 1) or times(
        read("--mem-per-cpu", _mebibytes), cpus or task_count
    )
    gpus = (
        read("--gpus", _gpus)
        or times(read("--gpus-per-task", _gpus), task_count)
        or times(read("--gpus-per-node", _gpus) or read("--gres", _gres_gpus), nodes or 1)
    )
    cpus = times(read("--cpus-per-gpu", _count), gpus or 0) or cpus
    memory = memory or times(read("--mem-per-gpu", _mebibytes), gpus or 0) or None
    array, array_limit = read("--array", parse_array) or (None, None)
    return JobSpec(
        dialect="slurm",
        name=values.get("--job-name"),
        queue=values.get("--partition"),
        account=values.get("--account"),
        cpus=cpus,
        tasks=tasks,
        nodes=nodes,
        memory_mib=memory,
        walltime_s=read("--time", parse_time),
        gpus=gpus,
        exclusive="--exclusive" in values,
        array=array,
        array_limit=array_limit,
        hold="--hold" in values,
        begin_at=_moment(values.get("--begin", "")),
        dependencies=_dependencies(values.get("--dependency", "")) or [],
        is_dependent="--dependency" in values,
        mail_to=values.get("--mail-user"),
        mail_events=sorted(
            {e for kind in values.get("--mail-type", "").split(",") for e in _MAIL.get(kind.upper(), [])}
        ),
        stdout=values.get("--output"),
        stderr=values.get("--error"),
        join_output=values.get("--error") in (None, values.get("--output")),
        directory=values.get("--chdir"),
        wait="--wait" in values,
        terse="--parsable" in values,
        quiet="--quiet" in values,
        test_only="--test-only" in values,
        unportable=[word(NativeOption(f, v or None)) for f, v in values.items() if not _is_portable(f, v)],
        not_for_projects=["a heterogeneous job (hetjob)"] * ("hetjob" in values),
        directives=directives,
        arguments=arguments,
    )


def _is_portable(flag: str, value: str) -> bool:
    if flag in OPTION_FOR["gpus"]:  # a kind of GPU is a name of this site
        return bool(re.fullmatch(r"(gres[:/])?gpu(:[0-9]+)?" if flag == "--gres" else "[0-9]+", value))
    checks: dict[str, Callable[[], object]] = {
        "--begin": lambda: _moment(value),
        "--dependency": lambda: _dependencies(value) is not None,
        "--exclusive": lambda: not value,
        "--mail-type": lambda: set(value.upper().split(",")) <= _MAIL.keys(),
        "--mem": lambda: _mebibytes(value),  # 0 is all of a node's
        "--partition": lambda: "," not in value,
    }
    return bool(checks[flag]()) if flag in checks else flag in _PORTABLE


def _dependencies(text: str) -> list[Dependency] | None:
    """Return None for the kinds that only Slurm has."""
    found = []
    for part in filter(None, text.split(",")):
        kind, *jobs = part.split(":") if ":" in part else ("afterany", part)
        after = next((after for after, name in DEPENDENCY.items() if name == kind), None)
        if after is None or not all(re.fullmatch(r"[0-9]+(\.[\w.-]+)?", job) for job in jobs):
            return None
        found += [Dependency(after, job) for job in jobs]
    return found


def _moment(text: str) -> int | None:
    """Read the plain forms of --begin. Slurm itself reads the others."""
    if match := re.fullmatch(r"now(?:\+([0-9]{1,9})(?:(second|minute|hour|day|week)s?)?)?", text.lower()):
        unit = {"minute": 60, "hour": 3600, "day": 86400, "week": 604800}.get(match[2], 1)
        return int(time.time()) + int(match[1] or 0) * unit
    if match := re.fullmatch(
        r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2}))?", {"midnight": "0:00", "noon": "12:00"}.get(text, text)
    ):
        with contextlib.suppress(ValueError):
            return parse_stamp(f"{match[1]:0>2}{match[2]}.{match[3] or '00'}")
    for shape in ("%Y-%m-%dT%H:%M:%S", "%Y-%m-%dT%H:%M", "%Y-%m-%d") if text else ():
        with contextlib.suppress(ValueError, OverflowError):
            return int(time.mktime(time.strptime(text, shape)))
    return None


def parse_time(text: str) -> int | None:
    """Return seconds, rounded up to whole minutes, or None for no limit."""
    if text.lower() in ("unlimited", "infinite", "-1"):
        return None
    match = re.fullmatch(r"(?:([0-9]{1,9})-)?([0-9]{1,9}(?::[0-9]{1,9}){0,2})", text)
    if not match:
        raise ValueError("a time; write minutes, HH:MM:SS or D-HH:MM")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = int(match[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units, strict=False))
    return math.ceil(seconds / 60) * 60 or None


def parse_array(text: str) -> tuple[list[int], int | None]:
    ranges, percent, limit = text.partition("%")
    spans = []
    for part in ranges.strip("[]").split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)) if match else None
        if not span or (percent and not re.fullmatch("[0-9]{1,9}", limit)):
            raise ValueError("an array; write one like 1-100, 0,3,10-20:5 or 1-100%8")
        spans.append(span)
    return indexes_of(spans), int(limit or 0) or None


def _count(text: str) -> int:
    """Read a number or, of a range or list of node counts, the least."""
    match = re.fullmatch(r"\+?([0-9]{1,9})([kKmM]?)(?:[-,][-,:0-9kKmM]+)?", text)
    if not match:
        raise ValueError("a number")
    return int(match[1]) * {"": 1, "k": 1024, "m": 1024**2}[match[2].lower()]


def _mebibytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15})(?:([kmgt])b?)?", text.lower())
    if not match:
        raise ValueError("an amount of memory; write a whole number like 4000M or 16G")
    return math.ceil(int(match[1]) * _MIB[match[2] or ""])


def _gpus(text: str) -> int:
    lasts = (part.rpartition(":")[2] for part in text.split(","))
    return sum(int(last) if re.fullmatch("[0-9]{1,9}", last) else 1 for last in lasts)


def _gres_gpus(text: str) -> int:
    return sum(_gpus(part) for part in text.split(",") if re.match(r"(gres[:/])?gpu(:|$)", part))
