"""Start a project."""

import hashlib
import os
import re
import secrets
import shutil
import tempfile
import time
from dataclasses import replace
from functools import partial
from typing import Any

from samrm_bs import places, wire
from samrm_bs.batch.choice import adapter_class, choose_batch, new_adapter
from samrm_bs.batch.interface import Adapter, Context, Submission
from samrm_bs.client import definitions, gathering, saving
from samrm_bs.client.describing import inventory
from samrm_bs.client.handing_over import hand_over
from samrm_bs.client.station import StationClient, private_folder
from samrm_bs.client.waiting import OVER, leave_state, next_status
from samrm_bs.config import BatchSettings, Config, load_config
from samrm_bs.errors import SamError, StationDown, shown
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.jobspec.request import Request
from samrm_bs.jobspec.translation import left_out, translated
from samrm_bs.plan import PARTS_FILE, TOKEN_FILE
from samrm_bs.protocol import CHECKING_SECONDS, Inquiry, Inventory, ListedUnit, Prospect, Registration, Terms
from samrm_bs.spool import ProjectSpool, Recipe

DEFAULT_ATTEMPTS = 3
STAND_IN_PATIENCE = 10.0
_TRIAL_TAG = "samrm-0-0"


def submit(
    request: Request,
    station: StationClient,
    wants_job_id: bool = False,
    inputs: gathering.Inputs | None = None,
    quote: str | None = None,
) -> dict[str, Any]:
    """Return the new project's status, once the batch system has accepted its first job.

    With `wants_job_id`, its key "job" is the id of a batch job that ends when the project does.
    `inputs` and `quote` come from choosing the station.
    """
    config, context = load_config(station.config_path), saving.present_context()
    batch, settings = choose_batch(config, request.options.adapter, context.env)
    context = replace(context, env=settings.over(context.env))
    adapter, spec = adapter_for(request, settings, context)
    abilities = adapter.abilities_with(settings)
    if request.options.dataset is None and (handed_over := hand_over(request, adapter)):
        return {"project": None, **handed_over._asdict()}
    if request.spec.not_for_projects:
        raise SamError(f"{request.spec.not_for_projects[0]} cannot be used here")
    request.notices += left_out(request.written or request.spec, abilities.dialect) + adapter.review(spec)
    if request.spec.test_only:
        gathering.taken_units(request, (inputs or _inputs(request, config, station)).units, station)
        try_out(request, spec, adapter, context)
        request.notices.append("the dataset can be read and the options are accepted; nothing was submitted")
        return {"project": None, "job": None, "exit_code": 0}
    require_runnable(request, context)
    listed, shared, depths = inputs or _inputs(request, config, station)
    units = gathering.taken_units(request, listed, station)
    files = [file for unit in units for file in unit.files]
    has_copies = gathering.uses_copies(files, config)
    gathering.refuse_reading_behind_our_back(request, has_copies)
    station.identify()
    spool, token = ProjectSpool(station.id, secrets.token_hex(8)), secrets.token_hex(32)
    recipe = Recipe(
        request=request,
        spec=spec,
        context=context,
        batch=settings,
        folders=gathering.folders_of([*files, *shared], config),
        uses_copies=has_copies,
        shared_depths=depths,
        has_groups=any(len(unit.files) > 1 for unit in units),
    )
    parts = gathering.into_parts(units, request.options) if request.options.in_parts else []
    units = _as_units(parts) or units
    registration = Registration(
        title=os.path.splitext(request.name)[0],
        kind=request.kind,
        in_parts=bool(parts),
        terms=terms_of(request, settings, 1),
        units=units,
        shared=shared,
        batch=batch,
        needs_network=abilities.runs_elsewhere,
        spool=spool.name,
        token_hash=hashlib.sha256(token.encode()).hexdigest(),
        group=request.options.group,
        mode=request.options.mode,
        paused=request.spec.hold,
        is_dependent=spec.is_dependent,
        wants_stand_in=wants_job_id and abilities.runs_elsewhere,
        quote=quote,
    )
    try:
        places.write_whole(os.path.join(private_folder(spool.folder), TOKEN_FILE), token)
        if parts:
            members = [[(unit.index, len(unit.files)) for unit in part] for part in parts]
            places.write_whole(os.path.join(spool.folder, PARTS_FILE), wire.encode(members))
        saving.save_revision(spool, 1, recipe, config, abilities, station.name)
        station.ensure_agent()
        status = station.call("POST", "/v1/projects", wire.encode(registration), CHECKING_SECONDS)
    except StationDown as error:
        raise StationDown(f"{error}; when it is back, samrm status shows whether it took the project") from None
    except (SamError, OSError):
        shutil.rmtree(spool.folder, ignore_errors=True)
        raise
    status = leave_state(station, status)
    try:
        if status["lacks_gate"]:  # so no job has tried the options
            try_out(request, spec, adapter, context)
            request.notices.append("all gates are lent to other projects, so this one waits for one")
        return _with_job_id(station, status) if registration.wants_stand_in else status
    except StationDown:
        raise
    except (SamError, KeyboardInterrupt):
        station.steer(status["project"], "cancel")
        raise


def foresee(request: Request, station: StationClient) -> Inventory:
    """Return what the project would read, and when it would run. Nothing is recalled."""
    config = load_config(station.config_path)
    return inventory(station, inquiry(request, config, station, _inputs(request, config, station)))


def inquiry(request: Request, config: Config, station: StationClient, inputs: gathering.Inputs) -> Inquiry:
    options = request.options
    batch, settings = choose_batch(config, options.adapter, os.environ)
    units = gathering.taken_units(request, inputs.units, station)
    if options.in_parts:
        units = _as_units(gathering.into_parts(units, options))
    title = os.path.splitext(request.name)[0]
    return Inquiry(
        units,
        inputs.shared,
        Prospect(title, batch, _most_jobs(request, settings), options.group, options.mode, options.in_parts),
    )


def _inputs(request: Request, config: Config, station: StationClient) -> gathering.Inputs:
    return gathering.read_inputs(request, config, partial(definitions.get, station))


def _as_units(parts: list[list[ListedUnit]]) -> list[ListedUnit]:
    return [ListedUnit(number, [file for unit in part for file in unit.files]) for number, part in enumerate(parts)]


def _most_jobs(request: Request, settings: BatchSettings) -> int:
    usual = settings.default_jobs or adapter_class(settings.adapter).abilities_with(settings).default_jobs
    return request.options.jobs or request.spec.array_limit or usual


def _with_job_id(station: StationClient, status: dict[str, Any]) -> dict[str, Any]:
    deadline = time.monotonic() + STAND_IN_PATIENCE
    while status["job"] is None:
        if status["state"] in OVER or (status["deferred"] and time.monotonic() > deadline):
            raise SamError(status["note"] or f"the batch system takes no more jobs now: {status['deferred']}")
        status = next_status(station, status, 0.02)
    return status


def adapter_for(request: Request, settings: BatchSettings, context: Context) -> tuple[Adapter, JobSpec]:
    """Return the adapter, and the job in its dialect."""
    abilities, script = adapter_class(settings.adapter).abilities_with(settings), request.program.script
    spec = translated(request.spec, abilities.dialect, settings.own) if abilities.dialect else request.spec
    if abilities.own_lines and script:
        spec.own_lines = [line for line in script.text.split("\n") if re.match(abilities.own_lines, line)]
    return new_adapter(settings, context.env, places.user_dir(), spec), spec


def try_out(request: Request, spec: JobSpec, adapter: Adapter, context: Context, has_run: bool = False) -> None:
    with tempfile.TemporaryDirectory(dir=private_folder(places.user_dir())) as folder:
        trial = Submission(
            script_path=os.path.join(folder, _TRIAL_TAG),
            body="exit\n",
            name=request.name,
            spec=spec,
            context=context,
            held=True,
            log_folder=places.user_dir(),
            project_has_run=has_run,
        )
        adapter.try_out(trial)


def require_runnable(request: Request, context: Context) -> None:
    """Catch a mistyped ./program now. Other commands may exist on the workers alone."""
    word = "" if request.program.script else request.program.words[0]
    path = os.path.join(context.directory, request.spec.directory or "", word)
    is_checkable = "/" in word and not os.path.isabs(word) and "{}" not in word and not request.options.prologue
    if is_checkable and not os.access(path, os.X_OK):
        raise SamError(f"the command {shown(word)} {'is not executable' if os.path.exists(path) else 'does not exist'}")


def terms_of(request: Request, settings: BatchSettings, revision: int) -> Terms:
    options = request.options
    return Terms(
        revision=revision,
        max_jobs=_most_jobs(request, settings),
        attempts=options.attempts or (DEFAULT_ATTEMPTS if options.dataset else 1),
        complete_at=options.complete_at or 100,
        walltime_s=request.spec.walltime_s,
    )
