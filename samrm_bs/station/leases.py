"""The station's side of a running job: joining, taking files, and being heard from."""

import logging
import time
from collections.abc import Sequence
from typing import Any

from samrm_bs.errors import Forbidden, cause
from samrm_bs.policy import messages as m
from samrm_bs.protocol import Joining
from samrm_bs.station import consumers, lifecycle, supply
from samrm_bs.station.books import Books, Job, Project
from samrm_bs.station.records import FileRecord

WALL_TIME_KEPT_BACK = 0.05  # for the program to finish its output, and for the epilogue
TURNED_AWAY_BY_A_LEAK = 10
log = logging.getLogger(__name__)


def join(books: Books, job: Job, joining: Joining) -> str | None:
    """Let a job begin, or return why it is turned away."""
    project, record = job.project, job.record
    if record.nonce is not None:
        is_repeat = record.nonce == joining.nonce and record.state == "running"
        return None if is_repeat else "this job has run already"
    # In model ii the batch system picks which of the queued jobs uses an admission.
    admitted = next((other for other in (job, *project.jobs_in("admitted")) if other.record.state == "admitted"), None)
    record.nonce, record.native_id = joining.nonce, record.native_id or joining.native_id
    books.save_job(job)
    if admitted is None or not job.is_queued or project.record.state != "running":
        if job.is_queued and project.record.gate:
            _suspect_gate(books, project)
        record.state = "left"
        return "the project has no file ready for this job"
    admitted.record.state = "held"
    books.save_job(admitted)
    record.state, record.host, record.logs = "running", joining.host, joining.logs
    record.started, job.heard = time.time() - joining.age_s, time.monotonic()
    job.joined_as, project.turned_away = joining.native_id, 0
    project.record.jobs_started += 1
    project.record.first_native_id = project.record.first_native_id or joining.native_id
    books.save_project(project)
    books.tell(m.JobStarted(record.id, record.project, node=joining.host))
    return None


def _suspect_gate(books: Books, project: Project) -> None:
    """A gate may shut a moment late. One that was never open, or that lets job after job through, is set up wrongly."""
    batch = project.record.batch
    project.turned_away += 1
    was_never_open = not project.most_jobs and not project.record.jobs_started
    if (was_never_open or project.turned_away >= TURNED_AWAY_BY_A_LEAK) and batch not in books.leaking_gates:
        log.warning("[batch.%s] starts jobs behind shut gates, so they are held from now on; run samrm doctor", batch)
        books.leaking_gates.add(batch)
        for other in books.projects.values():
            books.orders_changed(other)


def ask(books: Books, job: Job, lease: int, startup: float | None) -> None:
    """Asking again for the same lease gets the same answer."""
    record = job.record
    consumers.attend(books, job.project)
    if lease < job.asked or is_answered(job, lease):
        return
    job.asked = lease
    if record.revision != job.project.record.terms.revision:
        dismiss(books, job, "the project was updated")
        return
    seconds_left = None
    if record.time_limit_s and record.started:
        seconds_left = record.time_limit_s * (1 - WALL_TIME_KEPT_BACK) - (time.time() - record.started)
    books.tell(m.JobAsked(record.id, seconds_left, startup))


def is_answered(job: Job, lease: int) -> bool:
    has_ended = job.record.dismissal is not None or job.record.state != "running"
    return has_ended or any(unit.lease == lease for unit in job.leased.values())


def assign(books: Books, job: Job, indexes: Sequence[int]) -> None:
    project = job.project
    # Shared inputs may have been staged again since the last lease, so they are opened each time.
    files = list(project.record.shared)
    for index in indexes:
        unit = job.leased[index] = project.units[index]
        unit.state, unit.job, unit.lease = "leased", job.record.id, job.asked
        books.save_unit(project, unit)
        files += unit.files
    for file in files:
        try:
            books.copies.open_to(file, project.record.uid)
        except FileNotFoundError:
            pass  # the job will report it, and it is staged again
        except OSError as error:
            lifecycle.pause(books, project, f"the cache cannot grant you a private file (by ACL): {cause(error)}")
    job.answered.fire()


def dismiss(books: Books, job: Job, reason: str) -> None:
    job.record.dismissal = reason
    books.save_job(job)
    job.answered.fire()


def answer(books: Books, job: Job, lease: int) -> dict[str, Any]:
    """With no units and no reason to stop, the job asks again."""
    units = [
        {"index": unit.index, "files": whereabouts(books, unit.files), "has_log": unit.log is not None}
        for unit in job.leased.values()
        if unit.lease == lease
    ]
    stop, record = None if units else job.record.dismissal, job.project.record
    return {"units": units, "stop": stop, "trouble": consumers.obstacle(record) if stop and record.sam_name else None}


def heartbeat(books: Books) -> float:
    return min(10.0, books.config.station.lease / 4)


def whereabouts(books: Books, files: list[FileRecord]) -> list[tuple[str, int | None]]:
    """Return each file's path on a worker and, for a copy, the size that the job is to check."""
    return [(books.copies.path_for_job(file), file.size if books.copies.is_copied(file) else None) for file in files]


def served_copy(books: Books, job: Job, path: str) -> str:
    """Return the path of a copy in the cache, if the job has been given it."""
    files = (*job.project.record.shared, *(file for unit in job.leased.values() for file in unit.files))
    if not any(books.copies.is_copied(file) and books.copies.path_for_job(file) == path for file in files):
        raise Forbidden("this job has not been given that file")
    return path


def expire(books: Books) -> None:
    """Cancel silent jobs. Their files go to others only once the batch system confirms the end."""
    for project in books.projects.values():
        if project.record.sam_name:
            consumers.review(books, project)
    deadline = time.monotonic() - books.config.station.lease
    for job in books.jobs.values():
        if job.record.state == "running" and job.heard < deadline and not (job.record.cancelling or job.sends_outputs):
            log.warning("job %s of %s has been silent too long", job.record.native_id, job.project.record.name)
            supply.cancel_job(books, job)
