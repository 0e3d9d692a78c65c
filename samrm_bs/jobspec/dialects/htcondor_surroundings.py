"""What HTCondor does around a program: its arguments, directory, streams and variables."""

import os
import re
from fnmatch import fnmatchcase
from typing import Any

from samrm_bs.errors import SamError, shown
from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.dialects.htcondor_queue import CLUSTER, PROCESS, processes, read_batches
from samrm_bs.jobspec.dialects.htcondor_syntax import is_submit_file, split_arguments, split_environment
from samrm_bs.jobspec.dialects.values import parsed
from samrm_bs.jobspec.model import JobSpec, Program
from samrm_bs.plan import Launch, literal

_THREAD_COUNTS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "GOMAXPROCS")


def surroundings(spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
    is_described = program.script is not None and is_submit_file(program.script)
    if is_described and program.words:
        raise SamError(f"{program.words[0]!r} follows a submit file, which takes no arguments; use arguments = ...")
    script = program.script
    batches = read_batches(spec.directives, spec.arguments, (script.path or script.name) if script else "")
    first = next((batch for batch in batches if batch.size), batches[0])
    number = 0 if spec.array is None else PROCESS
    values = first.commands(number, number, first.rows[0] if first.rows else (0, {}))
    _check_program(values, is_described, origin)
    launch = _launch(values, spec, origin, is_described)
    by_index = {}
    if spec.array is not None and not (len(batches) == 1 and first.is_regular):
        launches = [_launch(own, spec, origin, is_described) for own in processes(batches)]
        # An index can add variables, but cannot take one away.
        launch["variables"] = {
            n: v for n, v in launch["variables"].items() if all(n in w["variables"] for w in launches)
        }
        for index, whole in enumerate(launches):
            if own := {k: v for k, v in whole.items() if _at_index(v, index) != _at_index(launch.get(k), index)}:
                by_index[index] = own
    exports_all = values.get("getenv", "false" if is_described else "true").lower() in ("true", "yes", "1", "*")
    return Surroundings(launch=Launch(**launch), exports_all=exports_all, by_index=by_index, needs_wrapper=True)  # type: ignore[typeddict-item]


def executable_of(spec: JobSpec) -> tuple[str | None, str]:
    """Return the first process's executable, and what it is told."""
    values = next(processes(read_batches(spec.directives, spec.arguments)), {})
    return values.get("executable"), " ".join(values.get(key, "") for key in ("arguments", "shell"))


def _check_program(values: dict[str, str], is_described: bool, origin: Origin) -> None:
    given = [key for key in ("executable", "shell", "arguments") if key in values]
    if given and not is_described:
        raise SamError(f"{given[0]} cannot be given together with a script or a command")
    if is_described and given in ([], ["arguments"]):
        raise SamError("the submit file has no executable")
    if "executable" in values and _is_from_here(values, origin):
        path = os.path.join(origin.directory, values["executable"])
        if not os.path.isfile(path):
            raise SamError(f"the executable {shown(values['executable'])} does not exist")


def _is_from_here(values: dict[str, str], origin: Origin) -> bool:
    """An executable may also lie on the workers alone, or in a container's image."""
    path = values["executable"]
    may_be_remote = values.keys() & {"docker_image", "container_image"}
    if may_be_remote or values.get("transfer_executable", "t")[0] in "fFnN0":
        return os.path.isfile(os.path.join(origin.directory, path))
    return True


def _launch(values: dict[str, str], spec: JobSpec, origin: Origin, is_described: bool) -> dict[str, Any]:
    def template(text: str) -> str:
        return (
            literal(text).replace(CLUSTER, "{job}" if spec.array is None else "{array_job}").replace(PROCESS, "{index}")
        )

    directory = os.path.normpath(os.path.join(origin.directory, values.get("initialdir", "")))
    kept_log = f"condor-{CLUSTER}.out" if spec.array is None else f"condor-{CLUSTER}.{PROCESS}.out"
    output = values.get("output", os.devnull if is_described else kept_log)
    error = values.get("error", os.devnull if is_described else output)
    variables = dict.fromkeys(_THREAD_COUNTS, str(spec.cpus)) if spec.cpus else {}
    variables |= _imported(values.get("getenv", ""), origin)
    variables |= parsed("environment", values.get("environment"), split_environment) or {}
    launch: dict[str, Any] = {
        "directory": template(directory),
        "stdin": template(os.path.join(directory, values["input"])) if "input" in values else None,
        "stdout": template(os.path.join(directory, output)),
        "stderr": None if error == output else template(os.path.join(directory, error)),
        "variables": {"_CONDOR_SCRATCH_DIR": "{scratch}"} | {name: template(v) for name, v in variables.items()},
    }
    if "shell" in values:
        launch["command"] = ["/bin/sh", "-c", template(values["shell"])]
    elif "executable" in values:
        folder = origin.directory if _is_from_here(values, origin) else ""
        words = parsed("arguments", values.get("arguments"), split_arguments) or []
        launch["command"] = list(map(template, [os.path.join(folder, values["executable"]), *words]))
    return launch


def _imported(patterns: str, origin: Origin) -> dict[str, str]:
    """Return the variables that a list in getenv picks."""
    if patterns.lower() in ("", "true", "false", "yes", "no", "0", "1", "*"):
        return {}
    listed = re.findall(r"[^\s,;]+", patterns.upper())
    wanted, barred = [p for p in listed if p[0] != "!"] or ["*"], [p[1:] for p in listed if p[0] == "!"]

    def is_among(name: str, some: list[str]) -> bool:
        return any(fnmatchcase(name.upper(), pattern) for pattern in some)

    return {name: value for name, value in origin.env.items() if is_among(name, wanted) and not is_among(name, barred)}


def _at_index(value: Any, index: int) -> Any:
    if isinstance(value, dict):
        return {name: _at_index(text, index) for name, text in value.items()}
    if isinstance(value, list):
        return [_at_index(text, index) for text in value]
    return value and value.replace("{index}", str(index))
