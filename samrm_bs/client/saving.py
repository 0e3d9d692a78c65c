"""Save a revision of a project: all that later jobs need when their user has long logged out."""

import json
import os
import resource
import shlex
import shutil
import sys

from samrm_bs import places, wire
from samrm_bs.batch.interface import Abilities, Context
from samrm_bs.client import arranging, job_socket, packing
from samrm_bs.config import Config
from samrm_bs.launch import library_line, python_command
from samrm_bs.plan import CLIENT_FILE, ENVIRONMENT_FD, PLAN_FILE, SCRIPT_FILE, Plan
from samrm_bs.spool import ProjectSpool, Recipe

JOIN_PATIENCE = 300.0


def present_context() -> Context:
    umask = os.umask(0o077)
    os.umask(umask)
    limits = {getattr(resource, name) for name in dir(resource) if name.startswith("RLIMIT_")}
    return Context(os.getcwd(), dict(os.environ), umask, {limit: resource.getrlimit(limit)[0] for limit in limits})


def save_revision(
    spool: ProjectSpool, revision: int, recipe: Recipe, config: Config, abilities: Abilities, station: str | None = None
) -> None:
    """Complete the recipe, and write it with all that the wrapper needs."""
    request, options, folder = recipe.request, recipe.request.options, spool.revision(revision)
    arranged = arranging.arrange(request, abilities, recipe.context, is_one_of_several=station is not None)
    arranging.make_log_folders(arranged.logs)
    os.makedirs(folder, 0o700, exist_ok=True)
    if script := request.program.script:
        places.write_whole(os.path.join(folder, SCRIPT_FILE), script.text, 0o700)
    plan = Plan(
        kind=request.kind,
        dataset=options.dataset,
        group=options.group,
        launch=arranged.launch,
        by_index=arranged.by_index,
        environment=arranged.environment,
        single_job_variables=dict(abilities.single_job_variables),
        reserved_exit_codes=list(abilities.reserved_exit_codes),
        cpus=request.spec.cpus or request.spec.nodes or 1,
        list_hosts=abilities.list_hosts if (request.spec.nodes or request.spec.tasks or 1) > 1 else None,
        is_only_job=options.dataset is None and request.kind != "array",
        join_patience=0 if request.is_trial else JOIN_PATIENCE,
        done_at_release=options.done_at == "release",
        lists_files=recipe.has_groups or request.kind == "whole",
        repeatable=options.in_parts,
        shared=list(zip(options.shared, recipe.shared_depths, strict=True)),
        prologues=[hook for hook in (config.hooks.prologue, options.prologue) if hook],
        epilogues=[hook for hook in (options.epilogue, config.hooks.epilogue) if hook],
        address_files=[
            os.path.join(f, places.ADDRESS) for f in (config.station.state_dir, os.path.dirname(spool.folder))
        ],
        folders=recipe.folders,
    )
    places.write_whole(os.path.join(folder, PLAN_FILE), json.dumps(plan))
    shutil.copyfile(job_socket.__file__, os.path.join(folder, "job_socket.py"))
    if abilities.worker_python:
        word = arranged.launch["command"][0]
        is_path = "/" in word and "{" not in word
        recipe.luggage = packing.pack(folder, os.path.join(recipe.context.directory, word) if is_path else None)
    places.write_whole(os.path.join(folder, CLIENT_FILE), _client_script(folder, station), 0o700)
    recipe.start_wrapper = _wrapper_start(folder, abilities)
    recipe.output = os.path.dirname(arranged.logs[0]) if arranged.logs else recipe.context.directory
    recipe.wrapper_opens_logs, recipe.shares_logs = "stdout" in arranged.launch, arranged.shares_logs
    recipe.reads_job_id = arranging.reads_job_id(request)
    places.write_whole(os.path.join(folder, "recipe.json"), wire.encode(recipe))


def _wrapper_start(folder: str, abilities: Abilities) -> str:
    # /bin/sh drops exported functions such as `module`, so the environment travels beside it, untouched.
    environment = f"exec {ENVIRONMENT_FD}<<END\n$(command -p base64 </proc/$$/environ)\nEND\n"
    arrival = packing.arrival_lines(abilities.worker_python) if abilities.worker_python else ""
    command = shlex.join([*python_command("samrm_bs.wrappers.job"), folder])
    return f'{environment}{arrival}{library_line()}exec {command} "$samrm_job" "$samrm_id"\n'


def _client_script(folder: str, station: str | None) -> str:
    """A container may lack our Python, or have another at its path. Any Python 3 can ask for a file."""
    quick = shlex.join(["-I", "-S", os.path.join(folder, "job_socket.py")])
    python, full = shlex.quote(sys.executable), shlex.join(python_command("samrm_bs.cli"))
    contained = f'[ -z "$APPTAINER_CONTAINER$SINGULARITY_CONTAINER" ] && [ -x {python} ] || exec python3 {quick} "$@"'
    asking = f'case $1 in next|release) exec {python} {quick} "$@";; esac'
    home = f"export SAMRM_STATION={shlex.quote(station)}\n" if station else ""  # $SAM_PROJECT does not name it
    return f'#!/bin/sh\n{contained}\n{library_line()}{asking}\n{home}exec {full} "$@"\n'
