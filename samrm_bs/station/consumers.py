"""Consumers that a user starts: each of SAM's processes is a job that no batch system knows.

Nobody can confirm the end of such a job, so its silence must do. Once it is dropped, nothing that it says counts.
"""

import logging
import time

from samrm_bs.policy import messages as m
from samrm_bs.protocol import Ending, Joining, Result
from samrm_bs.quantities import format_duration
from samrm_bs.station import agents, lifecycle, outcomes, supply
from samrm_bs.station.books import Books, Job, Project
from samrm_bs.station.records import ProjectRecord

ENDED = "SAM's endProject was called"
log = logging.getLogger(__name__)


def obstacle(record: ProjectRecord) -> str | None:
    """Return why a project that has files left hands out none."""
    if record.state == "paused":
        return f"project {record.sam_name} is paused because {record.note}; samrm resume {record.name} goes on"
    if record.cancelled:
        return f"project {record.sam_name} has been ended; samrm recover {record.name} opens it again"
    return None


def attach(books: Books, project: Project, joining: Joining) -> Job:
    for job in project.jobs.values():
        if job.record.nonce == joining.nonce:
            return job
    job = supply.new_job(books, project)
    record = job.record
    record.state, record.nonce, record.host, record.started = "running", joining.nonce, joining.host, time.time()
    project.record.jobs_started += 1
    project.most_jobs = max(project.most_jobs, len(project.jobs))
    books.save_project(project)
    attend(books, project)
    lifecycle.tell_terms(books, project)
    books.tell(m.JobStarted(record.id, record.project, node=joining.host))
    return job


def detach(books: Books, job: Job, ending: Ending) -> None:
    project = job.project
    if job.record.state == "running":
        outcomes.end_work(books, job, ending)
    agents.close(books, job)
    project.record.cancelled &= not project.record.has_enough  # the last files may be done after endProject
    lifecycle.tell_terms(books, project)


def end(books: Books, project: Project) -> None:
    """Hand out no more files. Unlike a cancellation, this lets consumers finish what they have."""
    if project.record.state != "ending":
        lifecycle.cancel(books, project, ENDED)


def attend(books: Books, project: Project) -> None:
    """Note that a consumer is at work."""
    project.attended = time.monotonic()
    if project.is_unattended:
        project.is_unattended = False
        lifecycle.tell_terms(books, project)


def review(books: Books, project: Project) -> None:
    """Drop consumers that are silent or cancelled, and take the cache from a project that nobody works on."""
    record, deadline = project.record, time.monotonic() - books.config.station.lease
    is_cancelled = record.cancelled and record.note != ENDED
    for job in list(project.jobs.values()):
        if is_cancelled or job.heard < deadline or job.record.state != "running":
            log.warning("process %s of %s is dropped", job.record.id, record.name)
            job.record.cancelling = True
            cause = "the project was cancelled" if is_cancelled else f"its consumer on {job.record.host} fell silent"
            held = [Result(index, unit.lease, "started") for index, unit in job.leased.items()]
            detach(books, job, Ending(results=held, interrupted=True, error=cause))
    if any(job.leased for job in project.jobs.values()):
        attend(books, project)
    elif project.attended < deadline and not project.is_unattended:
        project.is_unattended = True
        lifecycle.tell_terms(books, project)


def explain(books: Books, project: Project) -> list[str]:
    record, lease = project.record, format_duration(books.config.station.lease)
    if record.sam_name is None:
        return []
    lines = [f"SAM's clients know it as {record.sam_name}. Its jobs are the consumers that you start with samrm sam."]
    if project.jobs:
        lines.append(f"A consumer's files are done when it completes. One that is silent for {lease} loses them.")
    if project.is_unattended and record.state == "running":
        lines.append(f"No consumer has asked for a file in {lease}, so it holds no cache until one does.")
    return lines
