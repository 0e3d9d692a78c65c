"""The kinds of job in which the wrapper starts the program for each unit: each, array and whole."""

from __future__ import annotations

import contextlib
import os
from typing import Any

from samrm_bs.errors import cause

from .feed import Feed, Unit
from .launching import Streams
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
    plan, launcher = setting.plan, setting.launcher
    variables: dict[str, str] = {}

    def run(streams: Streams) -> Run:
        command = setting.command
        if "SAM_FILE" in variables:
            command = [word.replace("{}", unit.paths[0]) for word in command]
        return runner.run(command, setting.with_variables(variables), streams)

    try:
        if plan["lists_files"] and unit.paths:
            variables["SAM_FILES"] = setting.list_of(unit.paths)
        if plan["kind"] != "whole" and unit.paths:
            variables |= {"SAM_FILE": unit.paths[0], "SAM_INDEX": str(unit.number)}
        if not launcher.is_array:
            return run(Streams()), None
        with launcher.index(unit.number, unit.has_log) as streams:
            variables |= launcher.variables()
            return run(streams), next(iter(launcher.logs()), None)
    except OSError as error:
        return Run(1, False, 0.0, f"samrm: cannot use {cause(error)}"), None
