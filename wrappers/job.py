"""The job wrapper: what the batch system really runs. It joins the project, runs the program, and reports."""

from __future__ import annotations

import base64
import contextlib
import json
import os
import signal
import sys
import time
from typing import Any

from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.errors import NotFound, SamError
from samrm_bs.plan import ENVIRONMENT_FD, Plan

from .feed import Feed, Unit
from .loop import Loop
from .parts import Part
from .per_unit import run_units
from .runner import Runner
from .setting import Setting
from .signals import Signals

# A loop may have hours of unsaved work. The other kinds lose nothing by giving up their slot.
LOOP_PATIENCE, PATIENCE = 12 * 3600.0, 600.0


def main() -> None:
    revision, job = sys.argv[1], int(sys.argv[2])
    spool = os.path.dirname(revision)
    env = _original_environment()
    with open(os.path.join(revision, "plan.json")) as saved, open(os.path.join(spool, "token")) as token:
        plan: Plan = json.load(saved)
        connection = Connection(plan["address_files"], token.read())
    signals = Signals()
    patience = LOOP_PATIENCE if plan["kind"] == "loop" else PATIENCE
    feed = Feed(connection, job, places.job_dir(spool, job), signals, patience)
    native_id = os.environ.get(plan["job_id_variable"] or "", str(job))
    exit_code = 0
    try:
        facts = {"native_id": native_id, "host": os.uname().nodename, "logs": _logs(), "age_s": _age()}
        welcome = feed.join(facts)
    except NotFound:
        pass  # it was cancelled as it started
    except SamError as error:
        print(f"samrm: {error}", file=sys.stderr)
        feed.record_failure(f"on {os.uname().nodename}, {error}")
        exit_code = os.EX_TEMPFAIL
    else:
        if not welcome["refusal"]:
            ours = {"SAMRM": os.path.join(revision, "samrm"), "SAM_PROJECT": welcome["project"], "SAM_JOB": native_id}
            setting = Setting(plan, env, welcome, feed.folder)
            setting.env = setting.with_variables(ours)
            ending = _work(feed, Runner(signals), setting)
            feed.leave(ending)
            exit_code = ending["exit_code"]
    signals.close()
    _exit_as(exit_code)


def _work(feed: Feed, runner: Runner, setting: Setting) -> dict[str, Any]:
    # The first unit is taken before anything of the user's starts, so that nothing starts in vain.
    first = feed.take()
    if first is None:
        return {"exit_code": 0}
    if setting.plan["repeatable"]:
        setting.env = setting.with_variables({"SAM_PART": str(first.number)})
    for hook in setting.plan["prologues"]:
        run = runner.run(hook, setting.env)
        if run.exit_code or run.interrupted:
            error = f"the prologue {hook[0]} exited with {run.exit_code}: {run.error[-300:]}"
            ending = {"exit_code": run.exit_code, "fruitless": not run.interrupted, "error": error}
            break
    else:
        ending = _run_program(first, feed, runner, setting)
    code = ending["exit_code"]
    assert isinstance(code, int)
    for hook in setting.plan["epilogues"]:
        run = runner.run(hook, setting.with_variables({"SAM_EXIT_CODE": str(code if code >= 0 else 128 - code)}))
        if run.exit_code:
            print(f"samrm: the epilogue {hook[0]} exited with {run.exit_code}", file=sys.stderr)
    if feed.trouble:
        print(f"samrm: {feed.trouble}", file=sys.stderr)
    return ending


def _run_program(first: Unit, feed: Feed, runner: Runner, setting: Setting) -> dict[str, Any]:
    part = Part(first, feed, os.path.dirname(feed.folder)) if setting.plan["repeatable"] else None
    if part:
        first = part.take() or first
    if setting.plan["kind"] == "loop":
        ending = Loop(first, part or feed, runner, setting).run()
    else:
        ending = run_units(first, part or feed, runner, setting)
    if part:
        part.close(ending)
    return ending


def _original_environment() -> dict[bytes, bytes]:
    with open(ENVIRONMENT_FD, "rb") as file:
        entries = base64.b64decode(file.read()).split(b"\0")
    return {name: value for name, _, value in (entry.partition(b"=") for entry in entries) if name}


def _logs() -> list[str]:
    paths = dict.fromkeys(os.path.realpath(f"/proc/self/fd/{stream}") for stream in (1, 2))
    return [path for path in paths if os.path.isfile(path)]


def _age() -> float:
    with open("/proc/self/stat", "rb") as file:
        start_ticks = int(file.read().rpartition(b")")[2].split()[19])
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK"))


def _exit_as(code: int) -> None:
    """End as the program did, so that the batch system records the same."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's core file
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code & 255)
