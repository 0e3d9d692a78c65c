"""Divide what a script expects around it between the batch system and the job wrapper."""

import contextlib
import getpass
import os
import re
import socket
from typing import Any, NamedTuple

from samrm_bs.batch.interface import Abilities, Context
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.request import Request
from samrm_bs.plan import SCRIPT_FILE, Launch, literal
from samrm_bs.shell_code import with_placeholders_as_variables

_STREAMS = ("stdin", "stdout", "stderr", "append")


class Arrangement(NamedTuple):
    launch: Launch
    by_index: dict[str, dict[str, Any]]
    environment: dict[str, str]
    logs: list[str]  # templates, whoever opens them
    shares_logs: bool


def arrange(request: Request, abilities: Abilities, context: Context, is_one_of_several: bool = False) -> Arrangement:
    """In its own dialect the batch system does all that it can. Otherwise the wrapper does everything."""
    spec, around = request.spec, _surroundings(request, context)
    full: dict[str, Any] = dict(around.launch)
    if abilities.dialect is None and spec.stdout is None:
        full["append"] = True  # ids may begin anew, so an older log may have the same name
        if not spec.options and full["stdout"]:  # nothing speaks for Slurm but that it is the default dialect
            full["stdout"] = re.sub("/slurm-(?=[^/]*$)", "/samrm-", full["stdout"])
    logs = [log for log in (full.get("stdout"), full.get("stderr")) if log]
    shares_logs = any("{job" not in log and log != os.devnull for log in logs)
    # Another station's cluster may give out the same id, and its log must not be erased.
    ids_repeat = is_one_of_several and any("{job" in log for log in logs)
    full |= {"append": True} if ids_repeat else {}
    is_own_dialect = abilities.dialect == spec.dialect and request.written is None
    is_native = (is_own_dialect and not around.needs_wrapper) or bool(spec.own_lines)
    wanted = ["interpreter", "command", *(() if is_native else ("directory", "variables", "login_shell"))]
    fails_logs = abilities.spools_logs or (shares_logs and not abilities.appends_logs)
    if not is_native or request.kind == "array" or fails_logs or ids_repeat:
        wanted += _STREAMS
    launch = {key: full[key] for key in wanted if key in full}
    if spec.directory is None and (request.program.script is None or request.kind == "each"):
        launch["directory"] = literal(context.directory)
    if request.kind == "array":
        launch["variables"] = launch.get("variables", {}) | around.array_variables
    launch["command"] = launch.get("command") or _command(request, launch.pop("interpreter", None), around.in_arguments)
    by_index = {str(index): dict(own) for index, own in around.by_index.items()}
    for own in (launch, *by_index.values()) if request.kind in ("each", "array") else ():
        if "command" in own:
            own["command"] = with_placeholders_as_variables(own["command"], {literal("{}"): "{SAM_FILE}"})
    exports = around.exports_all and not (is_native and around.exports_natively)
    # What the job is given by name goes before the environment of the submission.
    env = {name: value for name, value in context.env.items() if exports and name not in full.get("variables", {})}
    return Arrangement(Launch(**launch), by_index, env, logs, shares_logs)  # type: ignore[typeddict-item]


def make_log_folders(logs: list[str]) -> None:
    """As Slurm does by itself since 23.02."""
    for folder in map(os.path.dirname, logs):
        if not re.search(r"[{}]", folder):
            with contextlib.suppress(OSError):
                os.makedirs(folder, exist_ok=True)


def reads_job_id(request: Request) -> bool:
    """The tasks of an array have one id under most systems, so array scripts are ready for that."""
    script, spec = request.program.script, request.spec
    words = [script.text if script else "", *request.program.words, *(o.value or "" for o in spec.arguments)]
    return request.kind != "array" and bool(re.search(r"(?i)job_?id|pbs_jobname|\$\(cluster", " ".join(words)))


def _surroundings(request: Request, context: Context) -> Surroundings:
    origin = Origin(context.directory, context.env, _user(), socket.gethostname(), request.name)
    typed = request.dialect.surroundings(request.spec, request.program, origin)
    if request.written is None:
        return typed
    around = dialects.named(request.written.dialect).surroundings(request.written, request.program, origin)
    given: dict[str, Any] = dict(typed.launch)
    spec = request.spec
    keys = [*["stdout"] * bool(spec.stdout), *["stderr"] * bool(spec.stderr), *["directory"] * bool(spec.directory)]
    if spec.array != request.written.array:
        keys += ["stdout", "stderr"] * (request.written.stdout is None)
        if index_variable := dialects.named(request.written.dialect).index_variable:
            around.array_variables[index_variable] = "{index}"
    variables = given.get("variables", {}) | around.launch.get("variables", {})
    around.launch.update(Launch(**{key: given.get(key) for key in keys}, variables=variables))  # type: ignore[typeddict-item]
    around.array_variables = typed.array_variables | around.array_variables
    return around


def _command(request: Request, interpreter: str | None, variables: dict[str, str]) -> list[str]:
    def template(match: re.Match[str]) -> str:
        return variables.get(match[1] or match[2]) or literal(match[0])

    script = request.program.script
    words = [re.sub(r"\$(\w+)|\$\{(\w+)\}|[{}]", template, word) for word in request.program.words]
    if script is None:
        return words
    interpreter = interpreter or (None if script.names_interpreter else "/bin/sh")
    return [*([literal(interpreter)] if interpreter else []), f"{{saved}}/{SCRIPT_FILE}", *words]


def _user() -> str:
    with contextlib.suppress(KeyError, OSError):
        return getpass.getuser()
    return str(os.getuid())
