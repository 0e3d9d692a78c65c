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
from samrm_bs.errors import NotFound, SamError, cause
from samrm_bs.plan import CLIENT_FILE, ENVIRONMENT_FD, PLAN_FILE, TOKEN_FILE, Plan

from .feed import Feed, Unit
from .launching import Facts, Launcher, environment_in
from .loop import Loop
from .parts import Part
from .per_unit import run_units
from .runner import Runner
from .sam_port import SamPort
from .setting import Setting
from .signals import Signals

# A loop may have hours of unsaved work. The other kinds lose nothing by giving up their slot.
LOOP_PATIENCE, PATIENCE = 12 * 3600.0, 600.0


def main() -> None:
    run(sys.argv[1], int(sys.argv[2]), sys.argv[3])


def run(revision: str, job: int, native_id: str, scratch: str | None = None) -> None:
    """`scratch` is given on a worker with no shared file system, and holds all that has come with the job."""
    spool = os.path.dirname(revision)
    env = _original_environment()
    with open(os.path.join(revision, PLAN_FILE)) as saved, open(os.path.join(spool, TOKEN_FILE)) as token:
        plan: Plan = json.load(saved)
        addresses = [os.path.join(scratch, places.ADDRESS)] if scratch else plan["address_files"]
        connection = Connection(addresses, token.read())
    signals, folder = Signals(), places.job_dir(spool, job)
    patience = LOOP_PATIENCE if plan["kind"] == "loop" or scratch else PATIENCE
    launcher = Launcher(plan, Facts(plan, folder, job=native_id, array_job=native_id, saved=revision))
    if scratch:
        from .journey import Journey

        journey = Journey(connection, job, folder, signals, patience, scratch)
        journey.arrange(plan, launcher)
    feed = journey if scratch else Feed(connection, job, folder, signals, patience)
    exit_code = 0
    try:
        own_logs = [] if scratch else _logs()
        logs = [*([] if launcher.is_array else launcher.logs()), *own_logs]
        facts = {"native_id": native_id, "host": os.uname().nodename, "logs": logs, "age_s": _age()}
        welcome = feed.join(facts, plan["join_patience"])
    except NotFound:
        pass  # it was cancelled as it started
    except SamError as error:
        print(f"samrm: {error}", file=sys.stderr)
        feed.record_failure(f"on {os.uname().nodename}, {error}")
        exit_code = os.EX_TEMPFAIL
    else:
        if not welcome["refusal"]:
            launcher.facts["array_job"] = welcome["array_job"]
            if plan["is_only_job"]:
                launcher.facts["job"] = welcome["array_job"]
                feed.name_logs([*launcher.logs(), *own_logs])
            setting = Setting(plan, launcher, launcher.environment(env), welcome, folder)
            setting.introduce(os.path.join(revision, CLIENT_FILE), welcome["project"], native_id)
            ending = _work(feed, Runner(signals), setting)
            feed.leave(ending)
            exit_code = ending["exit_code"]
    feed.close()
    signals.close()
    _exit_as(exit_code, plan)


def _work(feed: Feed, runner: Runner, setting: Setting) -> dict[str, Any]:
    # The first unit is taken before anything of the user's starts, so that nothing starts in vain.
    first = feed.take()
    if first is None:
        return {"exit_code": 0}
    try:
        setting.enter()
    except OSError as error:
        return {"exit_code": 1, "fruitless": True, "error": f"on {os.uname().nodename}, cannot use {cause(error)}"}
    if setting.plan["repeatable"]:
        setting.env = setting.with_variables({"SAM_PART": str(first.number)})
    for hook in setting.plan["prologues"]:
        ran = runner.run(hook, setting.env)
        if ran.exit_code or ran.interrupted:
            words = f"the prologue {hook[0]} exited with {ran.exit_code}: {ran.error[-300:]}"
            ending = {"exit_code": ran.exit_code, "fruitless": not ran.interrupted, "error": words}
            break
    else:
        ending = _run_program(first, feed, runner, setting)
    code = ending["exit_code"]
    assert isinstance(code, int)
    for hook in setting.plan["epilogues"]:
        ran = runner.run(hook, setting.with_variables({"SAM_EXIT_CODE": str(code if code >= 0 else 128 - code)}))
        if ran.exit_code:
            print(f"samrm: the epilogue {hook[0]} exited with {ran.exit_code}", file=sys.stderr)
    if feed.trouble:
        print(f"samrm: {feed.trouble}", file=sys.stderr)
    return ending


def _run_program(first: Unit, feed: Feed, runner: Runner, setting: Setting) -> dict[str, Any]:
    part = Part(first, feed, os.path.dirname(feed.folder)) if setting.plan["repeatable"] else None
    if part:
        first = part.take() or first
    if setting.plan["kind"] == "loop":
        ending = Loop(first, part or feed, runner, setting).run(SamPort(feed, setting))
    else:
        ending = run_units(first, part or feed, runner, setting)
    if part:
        part.close(ending)
    return ending


def _original_environment() -> dict[bytes, bytes]:
    with open(ENVIRONMENT_FD, "rb") as file:
        return environment_in(base64.b64decode(file.read()))


def _logs() -> list[str]:
    paths = dict.fromkeys(os.path.realpath(f"/proc/self/fd/{stream}") for stream in (1, 2))
    return [path for path in paths if os.path.isfile(path)]


def _age() -> float:
    with open("/proc/self/stat", "rb") as file:
        start_ticks = int(file.read().rpartition(b")")[2].split()[19])
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - start_ticks / os.sysconf("SC_CLK_TCK"))


def _exit_as(code: int, plan: Plan) -> None:
    """End as the program did, so that the batch system records the same."""
    if code < 0:
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # ours would overwrite the program's core file
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(1 if code in plan["reserved_exit_codes"] else code & 255)
