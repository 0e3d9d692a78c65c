"""Keep each project supplied with batch jobs: queued ahead, admitted when they can be fed."""

from samrm_bs.station.books import Books, Job, Project
from samrm_bs.station.records import JobRecord

STANDBY_JOBS = 4  # queued and unable to start, so that an admission does not wait for a submission


def reconcile(books: Books, project: Project, may_submit: bool) -> None:
    record = project.record
    if not record.has_batch_jobs:
        return
    running = project.jobs_in("running")
    may_submit |= record.awaits_others and not project.jobs
    if record.state == "submitting":
        if may_submit and not project.jobs:
            new_job(books, project)
        return
    free = max(0, record.terms.max_jobs - len(running)) if record.state == "running" else 0
    queued: list[Job] = []
    for job in sorted(project.jobs.values(), key=lambda job: job.record.state != "admitted"):
        if job.is_queued and job.record.revision == record.terms.revision and len(queued) < free:
            queued.append(job)
        elif job.is_queued or (record.state == "ending" and _must_be_stopped(job)):
            cancel_job(books, job)
    admissions = min(free, max(0, project.allowed - sum(job.record.dismissal is None for job in running)))
    if record.stand_in and record.stand_in_id is None:
        admissions = 0  # logs and variables will carry that id
    unclaimed = len(project.units) - sum(len(job.leased) + len(job.finished) for job in running)
    most = 1 if record.awaits_others else admissions + STANDBY_JOBS
    while may_submit and len(queued) < min(free, unclaimed, most):
        queued.append(new_job(books, project))
    for place, job in enumerate(queued):
        if (place < admissions) != (job.record.state == "admitted"):
            job.record.state = "admitted" if place < admissions else "held"
            books.save_job(job)
    project.most_jobs = max(project.most_jobs, len(running) + min(admissions, len(queued)))


def passing_gate(project: Project) -> int:
    """Return how many of the project's jobs the batch system may run at once."""
    working = sum(job.record.dismissal is None for job in project.jobs_in("running"))
    return working + len(project.jobs_in("admitted"))


def cancel_job(books: Books, job: Job) -> None:
    job.record.cancelling = True
    if job.record.state == "admitted":
        job.record.state = "held"
    books.save_job(job)


def _must_be_stopped(job: Job) -> bool:
    """When a project ends by itself, a job with no file in hand is left to run its epilogue."""
    is_running = job.record.state == "running" and not job.record.cancelling
    return is_running and (job.project.record.cancelled or bool(job.leased))


def new_job(books: Books, project: Project) -> Job:
    books.station.jobs += 1
    books.save_station()
    terms = project.record.terms
    job = books.add_job(project, JobRecord(books.station.jobs, project.record.id, terms.revision))
    job.record.time_limit_s = terms.walltime_s
    books.save_job(job)
    return job
