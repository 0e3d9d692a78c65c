"""Read how a job ended from its journal, for a job that could not tell the station itself."""

import json
import os
import shutil
from collections import deque

from samrm_bs import places, wire
from samrm_bs.batch.interface import JobStatus
from samrm_bs.protocol import Ending, Result
from samrm_bs.spool import ProjectSpool, Recipe

JOURNAL_LINES_READ = 5000  # far more than a job can have left unreported


def read_journal(spool: ProjectSpool, job: int) -> tuple[list[Result], Ending | None] | None:
    """Return the last results and the exit record, or None if the job kept no journal."""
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


def ending_of(spool: ProjectSpool, recipe: Recipe, job: int, status: JobStatus | None) -> Ending:
    spec = recipe.request.spec
    output = os.path.join(recipe.context.directory, spec.directory or "", spec.stdout or "")
    journal = read_journal(spool, job)
    results, ending = journal or ([], None)
    if ending is None:
        detail = status.detail if status else "it vanished from the batch system"
        never_began = journal is None and status is not None and status.failed_by_itself
        hint = f"; check that workers can write to {output} and can see {spool.folder}" if never_began else ""
        ending = Ending(interrupted=True, fruitless=never_began, error=f"the job ended without a word: {detail}{hint}")
    ending.results = results
    return ending


def clear_away(spool: ProjectSpool, job: int) -> None:
    """Remove a job's files, once the station has recorded its end."""
    shutil.rmtree(places.job_dir(spool.folder, job), ignore_errors=True)
    if os.path.exists(spool.script(job)):
        os.remove(spool.script(job))
