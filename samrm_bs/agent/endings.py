"""Read how a job ended from its journal, for a job that could not tell the station itself."""

import contextlib
import json
import logging
import os
import shutil
import sys
import zipfile
from collections import deque

from samrm_bs import places, wire
from samrm_bs.agent.tracking import Tracked
from samrm_bs.batch.interface import JobStatus
from samrm_bs.errors import cause
from samrm_bs.protocol import Ending, Result
from samrm_bs.spool import ProjectSpool

JOURNAL_LINES_READ = 5000  # far more than a job can have left unreported


def read_journal(spool: ProjectSpool, job: int) -> tuple[list[Result], Ending | None] | None:
    """Return the last results and the exit record, or None if the job kept no journal."""
    unpack_return(spool, job)
    try:
        with open(os.path.join(places.job_dir(spool.folder, job), places.JOURNAL), "rb") as file:
            lines = deque(file, JOURNAL_LINES_READ)
    except OSError:
        return None
    results, ending = [], None
    for line in lines:
        try:
            entry = json.loads(line)
            if "ending" in entry:
                ending = wire.typed(entry["ending"], Ending)
            else:
                results.append(wire.typed(entry, Result))
        except (ValueError, TypeError):
            continue  # the job was killed as it wrote
    return results, ending


def ending_of(job: Tracked, status: JobStatus | None) -> Ending:
    journal = read_journal(job.spool, job.order.job)
    results, ending = journal or ([], None)
    detail = status.detail if status else "it vanished from the batch system"
    if ending is None:
        never_began = not job.order.has_begun and journal is None and status is not None and status.by_itself
        hint = f"; check that workers can write to {job.recipe.output} and can see {job.spool.folder}"
        if "exit code 127" in detail:
            hint = f"; workers lack {sys.executable}" + ", or else the section's worker_python" * bool(
                job.recipe.luggage
            )
        if status and job.recipe.luggage and (words := _last_words(job.spool, status.native_id)):
            hint = f"; its log ends with {words!r}; with no shared file system, worker_python must be 3.9 or later"
        error = f"the job ended without a word: {detail}{hint * never_began}"
        ending = Ending(interrupted=True, fruitless=never_began, error=error)
    elif ending.awaits_outputs and (job.stuck or status is None or not status.by_itself):
        error = f"the job's outputs did not arrive: {detail}"
        ending = Ending(interrupted=True, fruitless=ending.fruitless, lost_outputs=bool(job.stuck), error=error)
    ending.results = results
    return ending


def _last_words(spool: ProjectSpool, native_id: str) -> str:
    with (
        contextlib.suppress(OSError),
        open(os.path.join(spool.folder, f"job-{native_id}.log"), errors="replace") as log,
    ):
        return "".join(deque(log, 1)).strip()[-200:]
    return ""


def unpack_return(spool: ProjectSpool, job: int) -> None:
    """Put in their places the journal and the logs that have come from a worker with no shared file system."""
    with contextlib.suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(spool.returned(job)) as parcel:
        for number, (path, keeps) in enumerate(json.loads(parcel.read("logs.json"))):
            try:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                with parcel.open(str(number)) as log, open(path, "ab" if keeps else "wb") as home:
                    shutil.copyfileobj(log, home)
            except OSError as error:
                kept = parcel.extract(str(number), os.path.join(spool.folder, f"logs-{job}"))
                logging.warning("cannot write %s, so it is kept as %s", cause(error), kept)
        if places.JOURNAL in parcel.namelist():
            parcel.extract(places.JOURNAL, places.job_dir(spool.folder, job))
        os.remove(spool.returned(job))


def clear_away(job: Tracked) -> None:
    """Remove a job's files, once the station has recorded its end."""
    if job.order.stands_in:
        return  # it is only released, and some systems read a script when its job starts
    shutil.rmtree(places.job_dir(job.spool.folder, job.order.job), ignore_errors=True)
    for path in (job.spool.script(job.tag), job.spool.returned(job.order.job)):
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
