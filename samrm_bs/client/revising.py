"""Change a project: its script, its options, or what it has given up on."""

import os
from typing import Any

import msgspec

from samrm_bs import places, wire
from samrm_bs.client import gathering, saving
from samrm_bs.client.station import StationClient
from samrm_bs.client.submitting import adapter_for, require_runnable, terms_of, try_out
from samrm_bs.config import load_config
from samrm_bs.errors import SamError, cause
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.command_line import named_program
from samrm_bs.jobspec.dialects.base import Dialect
from samrm_bs.jobspec.model import Program
from samrm_bs.jobspec.options import OPTIONS, Words
from samrm_bs.jobspec.request import Request, combine
from samrm_bs.jobspec.script import recognised
from samrm_bs.protocol import CHECKING_SECONDS, Revision, Terms
from samrm_bs.spool import ProjectSpool, Recipe

_CHANGEABLE = {"jobs", "attempts", "complete_at", "prologue", "epilogue", "done_at"}
_OF_THIS_CALL = {"wait", "json"}


def saved_dialect(station: StationClient, name: str) -> Dialect:
    status = station.project(name, failures=0)
    return _saved(station, status)[2].request.dialect if status["batch"] else dialects.named("slurm")


def _saved(station: StationClient, status: dict[str, Any]) -> tuple[ProjectSpool, Terms, Recipe]:
    if status["uid"] != os.getuid():
        raise SamError(f"only its own user can change the jobs of project {status['project']}")
    spool, terms = ProjectSpool(station.id, status["spool"]), wire.typed(status["terms"], Terms)
    try:
        return spool, terms, spool.recipe(terms.revision)
    except OSError as error:
        raise SamError(f"the project's saved job is gone: {cause(error)}") from None


def revise(station: StationClient, name: str, words: Words, *, recover: bool) -> dict[str, Any]:
    """Apply a new script or options to what is not done. `recover` also takes up failed files."""
    if fixed := [flag for flag, o in OPTIONS.items() if o.field in words.ours.keys() - _CHANGEABLE - _OF_THIS_CALL]:
        raise SamError(f"{fixed[0]} cannot be changed in a project; submit a new one")
    status = station.project(name, failures=0)
    if not status["batch"]:
        return _revise_without_jobs(station, status, words, recover)
    spool, terms, old = _saved(station, status)
    program = named_program(words, old.request.dialect)
    typed = {key: value for key, value in words.ours.items() if key in _CHANGEABLE}
    changes_jobs = bool(program or words.native or typed.keys() - {"jobs", "attempts", "complete_at"})
    request = _revised_request(old, program, typed, words)
    adapter, spec = adapter_for(request, old.batch, old.context)
    request.notices += adapter.review(spec)
    # Numbers may be skipped, so that a failed or racing call never touches a revision in use.
    revision = _free_revision(spool, terms.revision) if changes_jobs else terms.revision
    if changes_jobs:
        try_out(request, spec, adapter, old.context, has_run=status["jobs"]["started"] > 0)
        recipe = msgspec.structs.replace(old, request=request, spec=spec)
        saving.save_revision(
            spool, revision, recipe, load_config(station.config_path), adapter.abilities_with(old.batch), station.name
        )
    new_terms = terms_of(request, old.batch, revision)
    if recover and "complete_at" not in typed:
        new_terms.complete_at = 100
    elif "complete_at" not in typed:
        new_terms.complete_at = terms.complete_at
    retry_failed = recover or changes_jobs or "attempts" in typed
    asked = Revision(new_terms, retry_failed, resume=recover or (status["faulted"] and changes_jobs))
    answer: dict[str, Any] = station.steer(name, "revise", wire.encode(asked), CHECKING_SECONDS)
    if not changes_jobs:
        kept = msgspec.structs.replace(old, request=request)
        places.write_whole(spool.revision(revision, "recipe.json"), wire.encode(kept))
    station.ensure_agent()
    return answer | {"notices": request.notices + answer["notices"]}


def _revise_without_jobs(station: StationClient, status: dict[str, Any], words: Words, recover: bool) -> dict[str, Any]:
    if words.native or words.rest or words.ours.keys() - {"attempts"} - _OF_THIS_CALL:
        raise SamError(f"project {status['project']} has no batch jobs, so only --attempts can be changed")
    terms = wire.typed(status["terms"], Terms)
    terms.attempts = words.ours.get("attempts", terms.attempts)
    asked = wire.encode(Revision(terms, retry_failed=True, resume=recover))
    answer: dict[str, Any] = station.steer(status["project"], "revise", asked, CHECKING_SECONDS)
    if status["kind"] == "loop" and answer["state"] == "running" and not answer["jobs"]["running"]:
        answer["notices"].append("it waits for consumers; start them with samrm sam")
    return answer


def _revised_request(old: Recipe, program: Program | None, typed: dict[str, Any], words: Words) -> Request:
    before = old.request
    if program and program.script is None and "/" in program.words[0] and os.getcwd() != old.context.directory:
        program.words[0] = os.path.abspath(program.words[0])
    # What the project is stays as it was, even if the new script lacks the old one's #SAM lines.
    fixed = {k: v for k, v in msgspec.structs.asdict(before.options).items() if k not in _CHANGEABLE}
    native = before.dialect.overridden(before.spec.arguments, words.native)
    written_in = (before.written or before.spec).dialect
    if program and program.script and not before.options.dialect:
        written_in = next(iter(recognised(program.script, written_in)), before.spec.dialect)
    ours = before.typed | fixed | typed
    request = combine(
        program or before.program, ours, native, before.dialect, written_in, old.context.env, old.batch.own
    )
    if request.spec.array is not None and request.spec.array != before.spec.array:
        raise SamError("the indexes of --array cannot be changed in a project; submit a new one")
    request.spec.array = before.spec.array
    gathering.refuse_reading_behind_our_back(request, old.uses_copies)
    require_runnable(request, old.context)
    return request


def _free_revision(spool: ProjectSpool, revision: int) -> int:
    while True:
        revision += 1
        try:
            os.mkdir(spool.revision(revision), 0o700)
        except FileExistsError:
            continue
        return revision
