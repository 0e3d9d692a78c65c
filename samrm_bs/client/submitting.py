"""Start a project, or change one."""

import hashlib
import os
import secrets
import shutil
import tempfile
from dataclasses import replace
from typing import Any

import msgspec

from samrm_bs import places, wire
from samrm_bs.batch.choice import adapter_class, choose_batch
from samrm_bs.batch.interface import Adapter, Context, Submission
from samrm_bs.client import gathering, saving
from samrm_bs.client.station import StationClient, private_folder, project_path
from samrm_bs.client.waiting import leave_state
from samrm_bs.config import BatchSettings, Config, load_config
from samrm_bs.errors import SamError, StationDown, cause, shown
from samrm_bs.jobspec.options import OPTIONS, Words
from samrm_bs.jobspec.request import Program, Request, combine, named_program
from samrm_bs.plan import PARTS_FILE
from samrm_bs.protocol import ListedUnit, Registration, Revision, Terms
from samrm_bs.spool import ProjectSpool, Recipe

DEFAULT_ATTEMPTS = 3
CHECKING_SECONDS = 3600  # for a store to be asked about millions of files
_CHANGEABLE = {"jobs", "attempts", "complete_at", "prologue", "epilogue", "done_at"}
_OF_THIS_CALL = {"wait", "json"}
_MEMORY_OPTIONS = {"--mem", "--mem-per-cpu", "--mem-per-gpu"}


def submit(request: Request, station: StationClient) -> dict[str, Any]:
    """Return the new project's status, once the batch system has accepted its first job."""
    config, context = load_config(station.config_path), saving.present_context()
    batch, settings = choose_batch(config, request.options.adapter, context.env)
    adapter = _reviewing_adapter(request, settings, context)
    if request.has_native("--test-only"):
        _test_only(request, config, station, adapter, context)
        return {"project": None, "job": None, "exit_code": 0}
    is_plain = request.options.dataset is None
    if is_plain and (handed_over := adapter.submit_as_is(request.program, request.spec, request.options.wait)):
        return {"project": None, "job": handed_over[0], "exit_code": handed_over[1]}
    _require_runnable(request, context)
    units = gathering.gather_units(request, config, station)
    shared, depths = gathering.gather_shared(request, config)
    has_copies = gathering.uses_copies([file for unit in units for file in unit.files], config)
    gathering.refuse_reading_behind_our_back(request, has_copies)
    station.identify()
    spool, token = ProjectSpool(station.id, secrets.token_hex(8)), secrets.token_hex(32)
    recipe = Recipe(
        request=request,
        context=context,
        batch=settings,
        start_wrapper=saving.wrapper_start(spool, 1),
        uses_copies=has_copies,
        shared_depths=depths,
        has_groups=any(len(unit.files) > 1 for unit in units),
    )
    parts = gathering.into_parts(units, request.options) if request.options.in_parts else []
    if parts:
        units = [
            ListedUnit(number, [file for unit in part for file in unit.files]) for number, part in enumerate(parts)
        ]
    registration = Registration(
        title=os.path.splitext(request.name)[0],
        kind=request.kind,
        in_parts=bool(parts),
        terms=_terms(request, settings, adapter, 1),
        units=units,
        shared=shared,
        batch=batch,
        needs_network=adapter.abilities.runs_elsewhere,
        spool=spool.name,
        token_hash=hashlib.sha256(token.encode()).hexdigest(),
        group=request.options.group,
        mode=request.options.mode,
        paused=request.spec.hold,
    )
    try:
        places.write_whole(os.path.join(private_folder(spool.folder), "token"), token)
        if parts:
            members = [[(unit.index, len(unit.files)) for unit in part] for part in parts]
            places.write_whole(os.path.join(spool.folder, PARTS_FILE), wire.encode(members))
        saving.save_revision(spool, 1, recipe, config, adapter.abilities.job_id_variable)
        station.ensure_agent()
        status = station.call("POST", "/v1/projects", wire.encode(registration), CHECKING_SECONDS)
    except StationDown as error:
        raise StationDown(f"{error}; when it is back, samrm status shows whether it took the project") from None
    except (SamError, OSError):
        shutil.rmtree(spool.folder, ignore_errors=True)
        raise
    return leave_state(station, status)


def _test_only(request: Request, config: Config, station: StationClient, adapter: Adapter, context: Context) -> None:
    gathering.gather_units(request, config, station)
    with tempfile.NamedTemporaryFile() as script:
        facts: dict[str, Any] = {"tag": "trial-0", "script_path": script.name, "body": "exit\n", "name": request.name}
        logs: dict[str, Any] = {"stdout": os.devnull, "stderr": None, "append_output": True}
        adapter.try_out(Submission(**facts, **logs, spec=request.spec, context=context, held=False))
    request.notices.append("the dataset can be read and the options are accepted; nothing was submitted")


def revise(station: StationClient, name: str, words: Words, *, recover: bool) -> dict[str, Any]:
    """Apply a new script or options to what is not done. `recover` also takes up failed files."""
    if fixed := [flag for flag, o in OPTIONS.items() if o.field in words.ours.keys() - _CHANGEABLE - _OF_THIS_CALL]:
        raise SamError(f"{fixed[0]} cannot be changed in a project; submit a new one")
    status = station.project(name, failures=0)
    if status["uid"] != os.getuid():
        raise SamError(f"only its own user can change the jobs of project {status['project']}")
    spool, terms = ProjectSpool(station.id, status["spool"]), wire.typed(status["terms"], Terms)
    try:
        old = spool.recipe(terms.revision)
    except OSError as error:
        raise SamError(f"the project's saved job is gone: {cause(error)}") from None
    program, typed = named_program(words), {k: v for k, v in words.ours.items() if k in _CHANGEABLE}
    changes_jobs = bool(program or words.native or typed.keys() - {"jobs", "attempts", "complete_at"})
    request = _revised_request(old, program, typed, words)
    adapter = _reviewing_adapter(request, old.batch, old.context)
    # Numbers may be skipped, so that a failed or racing call never touches a revision in use.
    revision = _free_revision(spool, terms.revision) if changes_jobs else terms.revision
    recipe = msgspec.structs.replace(old, request=request, start_wrapper=saving.wrapper_start(spool, revision))
    if changes_jobs:
        with tempfile.NamedTemporaryFile(dir=spool.folder) as scratch:
            trial = spool.submission(recipe, 0, held=True, project_has_run=status["jobs"]["started"] > 0)
            adapter.try_out(replace(trial, script_path=scratch.name))
        config = load_config(station.config_path)
        saving.save_revision(spool, revision, recipe, config, adapter.abilities.job_id_variable)
    new_terms = _terms(request, old.batch, adapter, revision)
    if recover and "complete_at" not in typed:
        new_terms.complete_at = 100
    elif "complete_at" not in typed:
        new_terms.complete_at = terms.complete_at
    retry_failed = recover or changes_jobs or "attempts" in typed
    asked = Revision(new_terms, retry_failed, resume=recover or (status["faulted"] and changes_jobs))
    answer: dict[str, Any] = station.call("POST", f"{project_path(name)}/revise", wire.encode(asked), CHECKING_SECONDS)
    if not changes_jobs:
        kept = msgspec.structs.replace(old, request=request)
        places.write_whole(spool.revision(revision, "recipe.json"), wire.encode(kept))
    station.ensure_agent()
    return answer | {"notices": request.notices + answer["notices"]}


def _revised_request(old: Recipe, program: Program | None, typed: dict[str, Any], words: Words) -> Request:
    before = old.request
    if program and program.script is None and "/" in program.words[0] and os.getcwd() != old.context.directory:
        program.words[0] = os.path.abspath(program.words[0])
    # What the project is stays as it was, even if the new script lacks the old one's #SAM lines.
    fixed = {k: v for k, v in msgspec.structs.asdict(before.options).items() if k not in _CHANGEABLE}
    native = [*before.spec.arguments, *words.native]
    if any(option.flag in _MEMORY_OPTIONS for option in words.native):  # sbatch refuses two kinds at once
        native = [o for o in before.spec.arguments if o.flag not in _MEMORY_OPTIONS] + words.native
    request = combine(program or before.program, before.typed | fixed | typed, native, old.context.env)
    if request.spec.array is not None and request.spec.array != before.spec.array:
        raise SamError("the indexes of --array cannot be changed in a project; submit a new one")
    request.spec.array = before.spec.array
    gathering.refuse_reading_behind_our_back(request, old.uses_copies)
    _require_runnable(request, old.context)
    return request


def _free_revision(spool: ProjectSpool, revision: int) -> int:
    while True:
        revision += 1
        try:
            os.mkdir(spool.revision(revision), 0o700)
        except FileExistsError:
            continue
        return revision


def _reviewing_adapter(request: Request, settings: BatchSettings, context: Context) -> Adapter:
    kind = adapter_class(settings.adapter)
    adapter = kind(settings, kind.connection(request.spec, context.env), places.user_dir())
    request.notices += adapter.review(request.spec)
    return adapter


def _require_runnable(request: Request, context: Context) -> None:
    """Catch a mistyped ./program now. Other commands may exist on the workers alone."""
    word = "" if request.program.script else request.program.words[0]
    path = os.path.join(context.directory, request.spec.directory or "", word)
    is_checkable = "/" in word and not os.path.isabs(word) and "{}" not in word and not request.options.prologue
    if is_checkable and not os.access(path, os.X_OK):
        raise SamError(f"the command {shown(word)} {'is not executable' if os.path.exists(path) else 'does not exist'}")


def _terms(request: Request, settings: BatchSettings, adapter: Adapter, revision: int) -> Terms:
    options = request.options
    return Terms(
        revision=revision,
        max_jobs=options.jobs or request.spec.array_limit or settings.default_jobs or adapter.abilities.default_jobs,
        attempts=options.attempts or (DEFAULT_ATTEMPTS if options.dataset else 1),
        complete_at=options.complete_at or 100,
        walltime_s=request.spec.walltime_s,
    )
