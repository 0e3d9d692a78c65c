"""The subcommands that watch and steer projects."""

import json
import re
import shutil
import sys
from typing import Any

import click

from samrm_bs.cli import display
from samrm_bs.cli.answers import answer_with, json_option, station_option
from samrm_bs.cli.finding import ask_each, by_station, merged, notify, station_of
from samrm_bs.cli.following import follow
from samrm_bs.cli.sam_command import sam
from samrm_bs.client import waiting
from samrm_bs.client.station import StationClient
from samrm_bs.errors import SamError, cause, shown

CANCEL_PATIENCE = 60
takes_job_options = {"ignore_unknown_options": True, "allow_interspersed_args": False}


@click.command()
@click.argument("project", required=False)
@click.option("--wait", is_flag=True, help="Stay until the project ends; exit 0 only if it is complete.")
@click.option("--failed", is_flag=True, help="List every failed file, not just the first 20.")
@station_option
@json_option
def status(project: str | None, named: str | None, wait: bool, failed: bool, as_json: bool) -> int:
    """Show one project, or list all of yours."""
    if project is None and (wait or failed):
        raise SamError("--wait and --failed need a project")
    if project is None:
        answers, errors = ask_each(_overview, named)
        answer_with(as_json, merged(answers, errors, "projects"), by_station(answers, display.overview_lines))
        return 0
    if named is not None:
        raise SamError(f"--station is for the list; name a project's station as in {shown(project)}@{shown(named)}")
    station = station_of(project)
    found = station.project(project, failures=10**9 if failed else None)
    if wait:
        return follow(station, found, wait=True, as_json=as_json)
    answer_with(as_json, found, display.project_lines(found))
    return 0


def _overview(station: StationClient) -> dict[str, Any]:
    found: dict[str, Any] = station.call("GET", "/v1/projects")
    for entry in found["projects"]:
        entry["project"] = station.whole_name(entry["project"])
    return found


@click.command()
@click.argument("project")
@json_option
def why(project: str, as_json: bool) -> None:
    """Say what a project is waiting for."""
    station = station_of(project)
    answer = station.project(project, "/why")
    own_name = re.compile(rf"(?<!\S){re.escape(station.own_name(answer['project']))}(?!\S)")
    answer["reasons"] = [own_name.sub(answer["project"], line) for line in answer["reasons"]]
    answer_with(as_json, answer, [display.harmless(line) for line in answer["reasons"]])


@click.command()
@click.argument("project")
@click.option("--job", help="Only this batch job's.")
@click.option("--index", type=int, help="Only that of this array index, or line of the dataset.")
@click.option("--file", help="Only that of the run on this file, given by its path or name.")
@click.option("--failed", is_flag=True, help="Only those of failed files.")
@click.option("--paths", is_flag=True, help="Print where the logs lie, not what they hold.")
@json_option
def logs(project: str, failed: bool, paths: bool, as_json: bool, **filters: object) -> None:
    """Print the output of a project's jobs."""
    answer = station_of(project).project(project, "/logs", failed=failed or None, **filters)
    found = {entry["path"]: entry["of"] for entry in answer["logs"]}
    if as_json or (paths and found):
        answer_with(as_json, answer, list(found))
    elif not found:
        print("samrm: there is no such output yet", file=sys.stderr)
    else:
        for path, owner in found.items():
            _print_log(path, owner)


def _print_log(path: str, owner: str) -> None:
    try:
        log = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        print(f"samrm: cannot read the log of {owner}: {cause(error)}", file=sys.stderr)
        return
    with log:
        if log.peek():
            print(f"==> {shown(path)} ({owner}) <==", flush=True)
            shutil.copyfileobj(log, sys.stdout.buffer)


@click.command()
@click.argument("project")
@json_option
def pause(project: str, as_json: bool) -> None:
    """Hand out no more files. Running jobs finish what they have."""
    found = station_of(project, changes_it=True).steer(project, "pause")
    answer_with(as_json, found, [f"{found['project']} is paused; samrm resume {found['project']} goes on"])


@click.command()
@click.argument("project")
@json_option
def resume(project: str, as_json: bool) -> None:
    """Go on with a paused project."""
    station = station_of(project, changes_it=True)
    found = station.project(project)
    if found["state"] in waiting.OVER:
        raise SamError(f"project {found['project']} has ended ({found['state']}); samrm recover runs what is not done")
    # After a fault, the files that failed before the pause were probably not to blame.
    revision = {"terms": found["terms"], "retry_failed": found["faulted"], "resume": True}
    found = station.steer(project, "revise", json.dumps(revision))
    station.connect()
    answer_with(as_json, found, [f"{found['project']} is {found['state']}"])


@click.command()
@click.argument("project")
@json_option
def cancel(project: str, as_json: bool) -> None:
    """End a project and its jobs. What is done is kept."""
    station = station_of(project, changes_it=True)
    found = station.steer(project, "cancel")
    if found["state"] == "ending":
        found = waiting.leave_state(station, found, CANCEL_PATIENCE)
    answer_with(as_json, found, display.closing_lines(found | {"failures": found.get("failures", [])}))


@click.command(context_settings=takes_job_options)
@click.argument(
    "words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="PROJECT [OPTIONS] [SCRIPT | -- COMMAND]"
)
def recover(words: tuple[str, ...]) -> int:
    """Run the files that are not done, failed ones included.

    It takes a new script or command, options of the batch system, and --jobs, --attempts, --complete-at,
    --done-at, --prologue, --epilogue, --wait and --json, as sam-submit does.

    Example: samrm recover process-7 --mem=16G --wait
    """
    return _revise(words, recover=True)


@click.command(context_settings=takes_job_options)
@click.argument(
    "words", nargs=-1, required=True, type=click.UNPROCESSED, metavar="PROJECT [OPTIONS] [SCRIPT | -- COMMAND]"
)
def update(words: tuple[str, ...]) -> int:
    """Change a live project. What is done is kept.

    It takes what recover does. With a new script or options, running jobs finish the file they have and
    are replaced, and failed files get fresh attempts.

    Example: samrm update process-7 --jobs 50 ./fixed.sh
    """
    return _revise(words, recover=False)


def _revise(given: tuple[str, ...], recover: bool) -> int:
    from samrm_bs.client.revising import revise, saved_dialect
    from samrm_bs.jobspec import dialects
    from samrm_bs.jobspec.options import split_words

    before = split_words(given[:1] if not given[0].startswith("-") else given, dialects.named("slurm"))
    if "--help" in given[:2]:
        print(click.get_current_context().get_help())
        return 0
    if not before.rest:
        raise SamError("name the project")
    project, station = before.rest[0], station_of(before.rest[0], changes_it=True)
    place = given.index(project)
    words = split_words([*given[:place], *given[place + 1 :]], saved_dialect(station, project))
    if not recover and not (words.native or words.rest or words.ours.keys() - {"wait", "json"}):
        raise SamError("give something to change: a script, --jobs, or an option of the batch system")
    found = revise(station, project, words, recover=recover)
    notify(found["notices"])
    as_json = words.ours.get("json", False)
    if not as_json:
        print(f"{found['project']} is {found['state']}: {display.progress(found)}", flush=True)
    return follow(station, found, wait=words.ours.get("wait", False), as_json=as_json)


@click.command("next")
def next_file() -> None:
    """In a job: finish the last file, print the next one's path."""


@click.command()
def release() -> None:
    """In a job: finish or fail the last file, and take no other."""


COMMANDS = [status, why, logs, pause, resume, cancel, recover, update, next_file, release, sam]
