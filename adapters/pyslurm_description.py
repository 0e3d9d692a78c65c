"""Express sbatch's options as a pyslurm.JobSubmitDescription, where that has exactly their meaning."""

import os
import re
import resource
import socket
from collections.abc import Callable, Mapping
from typing import Any

from samrm_bs.batch.interface import Context, Submission
from samrm_bs.jobspec.dialects.slurm_meaning import parse_time, settled

from .slurm import job_options

_TEXTS = {
    "--account": "account",
    "--array": "array",
    "--comment": "comment",
    "--constraint": "constraints",
    "--dependency": "dependencies",
    "--error": "standard_error",
    "--input": "standard_in",
    "--job-name": "name",
    "--licenses": "licenses",
    "--output": "standard_output",
    "--partition": "partitions",
    "--qos": "qos",
    "--reservation": "reservations",
    "--wckey": "wckey",
}
_TOLD_TO_THE_JOB = {"name": "JOB_NAME", "cpus_per_task": "CPUS_PER_TASK", "dependencies": "JOB_DEPENDENCY"}
_COUNT, _MEMORY = "[1-9][0-9]{0,3}", "[1-9][0-9]{0,8}[MG]?"


def _mebibytes(text: str) -> int:
    return int(text.rstrip("MG")) * (1024 if text.endswith("G") else 1)


# For each option: the values that we can vouch for, the library's field, and its value.
_FIELDS: dict[str, tuple[str, str, Callable[[str], object]]] = {
    "--chdir": (".+", "working_directory", str),
    "--cpus-per-task": (_COUNT, "cpus_per_task", int),
    "--hold": ("", "priority", lambda _: 0),
    "--mem": (_MEMORY, "memory_per_node", _mebibytes),
    "--mem-per-cpu": (_MEMORY, "memory_per_cpu", _mebibytes),
    "--nice": (_COUNT, "nice", int),
    "--no-requeue": ("", "is_requeueable", lambda _: False),
    "--nodes": (_COUNT, "nodes", int),
    "--ntasks": (_COUNT, "ntasks", int),
    "--open-mode": ("append|truncate", "log_files_open_mode", str),
    "--time": ("(?=.*[1-9])[-:0-9]+", "time_limit", lambda text: (parse_time(text) or 0) // 60),
    **{flag: (".+", field, str) for flag, field in _TEXTS.items()},
}


def description(submission: Submission) -> dict[str, Any] | None:
    """Return None for a job that needs sbatch."""
    context = submission.context
    if any(name.startswith(("SBATCH_", "SLURM_HINT", "SLURM_HOSTFILE")) for name in context.env):
        return None
    fields: dict[str, Any] = {"script": submission.script_path, "script_args": [submission.script_path]}
    for flag, value in settled(*job_options(submission), {}).items():
        if flag not in _FIELDS or not re.fullmatch(_FIELDS[flag][0], value):
            return None
        fields[_FIELDS[flag][1]] = _FIELDS[flag][2](value)
    fields["working_directory"] = (
        os.path.join(context.directory, fields.get("working_directory", "")).rstrip("/") or "/"
    )
    # The library takes one node and one task where sbatch derives either from the other.
    tasks = fields.setdefault("ntasks", fields.get("nodes", 1))
    is_derived = tasks < fields["nodes"] if "nodes" in fields else tasks > 1
    is_text = all(str(value).isprintable() for value in fields.values())  # it takes UTF-8 only
    return fields if is_text and not is_derived else None


def environment(fields: Mapping[str, Any], context: Context, config: Mapping[str, str]) -> dict[str, str]:
    """Add what sbatch does, for the job's program, and for Slurm to give it its user's umask and limits."""
    added = {"SUBMIT_DIR": context.directory, "SUBMIT_HOST": socket.gethostname(), "PRIO_PROCESS": str(os.nice(0))}
    added |= {name: str(fields[field]) for field, name in _TOLD_TO_THE_JOB.items() if field in fields}
    if context.umask >= 0:
        added["UMASK"] = f"0{context.umask:03o}"
    wanted, spared = (config.get(f"PropagateResourceLimits{end}", "(null)").split(",") for end in ("", "Except"))
    for name in ("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "NOFILE", "NPROC", "RSS", "STACK"):
        if {name, "ALL"} & set(wanted) if spared == ["(null)"] else not {name, "ALL"} & set(spared):
            limit = getattr(resource, f"RLIMIT_{name}")
            added[f"RLIMIT_{name}"] = str(context.limits.get(limit, resource.getrlimit(limit)[0]) % 2**64)
    return {**context.env, **{f"SLURM_{name}": value for name, value in added.items()}}
