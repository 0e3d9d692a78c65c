"""What sbatch's options mean, as far as we need to know."""

import math
import re
from collections.abc import Callable, Mapping
from typing import TypeVar

from samrm_bs.errors import SamError
from samrm_bs.jobspec.model import JobSpec, NativeOption
from samrm_bs.protocol import MOST_FILES

T = TypeVar("T")
_VARIABLES = {
    "SBATCH_ACCOUNT": "--account",
    "SBATCH_ARRAY_INX": "--array",
    "SBATCH_CLUSTERS": "--clusters",
    "SBATCH_ERROR": "--error",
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
        try:
            return parse(values[flag]) if flag in values else None
        except ValueError as error:
            raise SamError(f"{flag}: {values[flag]!r} is not {error}") from None

    nodes, cpus_per_task = read("--nodes", _count), read("--cpus-per-task", _count)
    tasks_per_node = read("--ntasks-per-node", _count)
    tasks = read("--ntasks", _count) or (tasks_per_node and tasks_per_node * (nodes or 1))
    task_count = tasks or nodes or 1
    cpus = task_count * (cpus_per_task or 1) if tasks or cpus_per_task else None
    memory = _times(read("--mem", _mebibytes), nodes or 1) or _times(
        read("--mem-per-cpu", _mebibytes), cpus or task_count
    )
    gpus = (
        read("--gpus", _gpus)
        or _times(read("--gpus-per-task", _gpus), task_count)
        or _times(read("--gpus-per-node", _gpus) or read("--gres", _gres_gpus), nodes or 1)
    )
    array, array_limit = read("--array", parse_array) or (None, None)
    return JobSpec(
        dialect="slurm",
        name=values.get("--job-name"),
        queue=values.get("--partition"),
        account=values.get("--account"),
        cpus=cpus,
        nodes=nodes,
        memory_mib=memory,
        walltime_s=read("--time", parse_time),
        gpus=gpus,
        array=array,
        array_limit=array_limit,
        hold="--hold" in values,
        stdout=values.get("--output"),
        stderr=values.get("--error"),
        join_output=values.get("--error") in (None, values.get("--output")),
        append_output=values.get("--open-mode", "").startswith("a"),
        directory=values.get("--chdir"),
        directives=directives,
        arguments=arguments,
    )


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
    indexes: set[int] = set()
    listed = 0
    for part in ranges.strip("[]").split(","):
        match = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)) if match else None
        if not span or (percent and not re.fullmatch("[0-9]{1,9}", limit)):
            raise ValueError("an array; write one like 1-100, 0,3,10-20:5 or 1-100%8")
        listed += len(span)
        if listed > MOST_FILES:
            raise ValueError(f"within the limit of {MOST_FILES:,} indexes")
        indexes.update(span)
    return sorted(indexes), int(limit or 0) or None


def _times(amount: int | None, factor: int) -> int | None:
    return amount * factor if amount else None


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
