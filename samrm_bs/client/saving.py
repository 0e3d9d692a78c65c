"""Save a revision of a project: all that later jobs need when their user has long logged out."""

import json
import os
import resource
import shlex
import sys

from samrm_bs import places, wire
from samrm_bs.batch.interface import Context
from samrm_bs.client import job_socket
from samrm_bs.config import Config
from samrm_bs.jobspec.request import Request
from samrm_bs.launch import library_line, python_command
from samrm_bs.plan import ENVIRONMENT_FD, ArrayPlan, Plan
from samrm_bs.shell_code import with_placeholders_as_variables
from samrm_bs.spool import ProjectSpool, Recipe


def present_context() -> Context:
    umask = os.umask(0o077)
    os.umask(umask)
    limits = {getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")}
    return Context(os.getcwd(), dict(os.environ), umask, {limit: resource.getrlimit(limit)[0] for limit in limits})


def wrapper_start(spool: ProjectSpool, revision: int) -> str:
    # /bin/sh drops exported functions such as `module`, so the environment travels beside it, untouched.
    command = shlex.join([*python_command("samrm_bs.wrappers.job"), spool.revision(revision)])
    environment = f"exec {ENVIRONMENT_FD}<<END\n$(command -p base64 </proc/$$/environ)\nEND\n"
    return f"{environment}{library_line()}exec {command}"


def save_revision(spool: ProjectSpool, revision: int, recipe: Recipe, config: Config, job_variable: str | None) -> None:
    request, options = recipe.request, recipe.request.options
    os.makedirs(spool.revision(revision), 0o700, exist_ok=True)
    command = request.program.words
    if script := request.program.script:
        command = [spool.revision(revision, "script"), *command]
        places.write_whole(command[0], script.text, 0o700)
    elif request.kind in ("each", "array"):
        command = with_placeholders_as_variables(command, {"{}": "SAM_FILE"})
    plan = Plan(
        kind=request.kind,
        command=command,
        name=request.name,
        done_at_release=options.done_at == "release",
        lists_files=recipe.has_groups or request.kind == "whole",
        repeatable=options.in_parts,
        shared=list(zip(options.shared, recipe.shared_depths, strict=True)),
        prologues=[hook for hook in (config.hooks.prologue, options.prologue) if hook],
        epilogues=[hook for hook in (options.epilogue, config.hooks.epilogue) if hook],
        array=_array_plan(request),
        job_id_variable=job_variable,
        address_files=[
            os.path.join(f, places.ADDRESS) for f in (config.station.state_dir, os.path.dirname(spool.folder))
        ],
    )
    places.write_whole(spool.revision(revision, "plan.json"), json.dumps(plan))
    places.write_whole(spool.revision(revision, "samrm"), _client_script(), 0o700)
    places.write_whole(spool.revision(revision, "recipe.json"), wire.encode(recipe))


def _array_plan(request: Request) -> ArrayPlan | None:
    spec = request.spec
    if spec.array is None:
        return None
    steps = {later - earlier for earlier, later in zip(spec.array, spec.array[1:], strict=False)}
    facts = {"COUNT": len(spec.array), "MIN": spec.array[0], "MAX": spec.array[-1], "STEP": min(steps, default=1)}
    return ArrayPlan(
        index_variable="SLURM_ARRAY_TASK_ID",
        job_variable="SLURM_ARRAY_JOB_ID",
        variables={f"SLURM_ARRAY_TASK_{name}": str(value) for name, value in facts.items()},
        stdout=spec.stdout or "slurm-%A_%a.out",
        stderr=None if spec.join_output else spec.stderr,
        append=spec.append_output,
    )


def _client_script() -> str:
    quick = shlex.join([sys.executable, "-I", "-S", job_socket.__file__])
    full = shlex.join(python_command("samrm_bs.cli"))
    return f'#!/bin/sh\n{library_line()}case $1 in next|release) exec {quick} "$@";; esac\nexec {full} "$@"\n'
