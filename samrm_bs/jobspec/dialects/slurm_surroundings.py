"""What Slurm does around a script: its directory, logs and variables."""

import os
import re

from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.dialects.slurm_meaning import settled
from samrm_bs.jobspec.dialects.values import divided, step_of
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.plan import Launch, literal

_SYMBOL = re.compile(r"%([0-9]*)(.)|[^%]+|%", re.DOTALL)


def surroundings(spec: JobSpec, origin: Origin) -> Surroundings:
    values = settled(spec.directives, spec.arguments, origin.env)
    directory = os.path.join(origin.directory, spec.directory or "")
    is_array = spec.array is not None

    def path(pattern: str) -> str:
        return os.path.join(literal(directory), template(pattern, origin, is_array))

    exported = [word for word in values.get("--export", "ALL").split(",") if word]
    variables = {name: literal(value) for name, value in _facts(spec, origin).items()}
    variables |= dict.fromkeys(("SLURM_JOB_ID", "SLURM_JOBID"), "{job}") | {"SLURMD_NODENAME": "{host}"}
    variables |= dict.fromkeys(("SLURM_JOB_NODELIST", "SLURM_NODELIST"), "{hosts}")
    for name, equals, value in (word.partition("=") for word in exported):
        if equals or name in origin.env:
            variables[name] = literal(value if equals else origin.env[name])
    launch = Launch(
        directory=literal(directory),
        stdin=path(values["--input"]) if values.get("--input") else None,
        stdout=path(spec.stdout or ("slurm-%A_%a.out" if is_array else "slurm-%j.out")),
        stderr=None if spec.join_output else path(spec.stderr or ""),
        append=values.get("--open-mode", "").startswith("a"),
        variables=variables,
    )
    exports_all = any(word.upper() == "ALL" for word in exported)
    return Surroundings(launch=launch, exports_all=exports_all, array_variables=_array_variables(spec.array))


def template(pattern: str, origin: Origin, is_array: bool) -> str:
    if "\\" in pattern:
        return literal(pattern.replace("\\", ""))
    has_index = any(match[2] == "a" for match in _SYMBOL.finditer(pattern))
    job = "task" if is_array and not has_index else "job"  # under sbatch each index has its own job id
    facts = {"j": job, "J": job, "N": "host", "A": "array_job" if is_array else "job"}
    facts |= {"a": "index", "b": "index_digit"} if is_array else {}
    fixed = {"%": "%", "a": "4294967294", "b": "4", "s": "batch", "u": origin.user, "x": origin.name}
    fixed |= dict.fromkeys("nrt", "0")

    def replacement(match: re.Match[str]) -> str:
        width = min(int((match[1] or "")[:9] or 0), 10)
        if match[2] in facts:
            return f"{{{facts[match[2]]}:0>{width}}}" if width and match[2] != "N" else f"{{{facts[match[2]]}}}"
        text = fixed.get(match[2], match[0])
        return literal(text.zfill(width) if text.isdigit() else text)

    return _SYMBOL.sub(replacement, pattern)


def _facts(spec: JobSpec, origin: Origin) -> dict[str, str]:
    nodes = spec.nodes or 1
    cpus = spec.cpus or nodes
    facts = {
        "JOB_NAME": origin.name,
        "JOB_USER": origin.user,
        "JOB_PARTITION": spec.queue,
        "JOB_ACCOUNT": spec.account,
        "SUBMIT_DIR": origin.directory,
        "SUBMIT_HOST": origin.host,
        "JOB_NUM_NODES": nodes,
        "NNODES": nodes,
        "NTASKS": spec.tasks,
        "NPROCS": spec.tasks,
        "CPUS_PER_TASK": spec.has("--cpus-per-task") and cpus // (spec.tasks or nodes),
        "CPUS_ON_NODE": divided(cpus, nodes),
        "JOB_CPUS_PER_NODE": divided(cpus, nodes),
        "MEM_PER_NODE": spec.memory_mib and spec.has("--mem") and spec.memory_mib // nodes,
        "MEM_PER_CPU": spec.memory_mib and spec.has("--mem-per-cpu") and spec.memory_mib // cpus,
        "GPUS_ON_NODE": spec.gpus and divided(spec.gpus, nodes),
    }
    return {f"SLURM_{name}": str(value) for name, value in facts.items() if value}


def _array_variables(array: list[int] | None) -> dict[str, str]:
    if array is None:
        return {}
    facts = {"COUNT": len(array), "MIN": array[0], "MAX": array[-1], "STEP": step_of(array), "ID": "{index}"}
    return {"SLURM_ARRAY_JOB_ID": "{array_job}"} | {f"SLURM_ARRAY_TASK_{name}": str(v) for name, v in facts.items()}
