"""The kinds of job in which the wrapper starts the program for each unit: each, array and whole."""

from __future__ import annotations

import contextlib
import getpass
import os
from typing import Any

from samrm_bs.errors import cause
from samrm_bs.jobspec import log_names
from samrm_bs.plan import ArrayPlan

from .feed import Feed, Unit
from .parts import Part
from .runner import Run, Runner
from .setting import Setting


def run_units(first: Unit, feed: Feed | Part, runner: Runner, setting: Setting) -> dict[str, Any]:
    """Return the job's ending. Its exit code is that of the last run that failed."""
    unit: Unit | None = first
    exit_code = 0
    while unit is not None:
        feed.report(unit, "started")
        with contextlib.suppress(OSError):
            os.lseek(0, 0, os.SEEK_SET)  # each run gets the whole of --input
        run, log = _run_unit(unit, runner, setting)
        facts: dict[str, Any] = {"seconds": run.seconds, "log": log}
        if run.interrupted:
            feed.report(unit, "interrupted", error=f"its job was told to end. {run.error}".strip(), **facts)
        elif run.exit_code:
            feed.report(unit, "failed", exit_code=run.exit_code, error=run.error, **facts)
        else:
            feed.report(unit, "done", **facts)
        exit_code = run.exit_code or exit_code
        unit = None if setting.plan["kind"] == "whole" else feed.take()
    return {"exit_code": exit_code}


def _run_unit(unit: Unit, runner: Runner, setting: Setting) -> tuple[Run, str | None]:
    plan, command, variables = setting.plan, setting.command, {}
    try:
        if plan["lists_files"] and unit.paths:
            variables["SAM_FILES"] = setting.list_of(unit.paths)
        if plan["kind"] != "whole" and unit.paths:
            variables |= {"SAM_FILE": unit.paths[0], "SAM_INDEX": str(unit.number)}
            command = [word.replace("{}", unit.paths[0]) for word in command]
        if (array := plan["array"]) is None:
            return runner.run(command, setting.with_variables(variables)), None
        variables |= {array["index_variable"]: str(unit.number), array["job_variable"]: setting.array_job}
        with contextlib.ExitStack() as logs:
            path, stdout = _open_log(array["stdout"], array, unit, setting, logs)
            stderr = _open_log(array["stderr"], array, unit, setting, logs)[1] if array["stderr"] else stdout
            return runner.run(command, setting.with_variables(variables | array["variables"]), stdout, stderr), path
    except OSError as error:
        return Run(1, False, 0.0, f"samrm: cannot write {cause(error)}"), None


def _open_log(
    pattern: str, array: ArrayPlan, unit: Unit, setting: Setting, logs: contextlib.ExitStack
) -> tuple[str, int]:
    name = log_names.expand(
        pattern,
        job=os.fsdecode(setting.env[b"SAM_JOB"]),
        name=setting.plan["name"],
        user=getpass.getuser() if "u" in log_names.symbols(pattern) else "",
        host=os.uname().nodename.partition(".")[0],
        array=(setting.array_job, unit.number),
    )
    path = os.path.abspath(name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    keeps = array["append"] or unit.has_log or not log_names.symbols(pattern) & {"a", "j", "J"}
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if keeps else os.O_TRUNC), 0o666)
    logs.callback(os.close, log)
    return path, log
