"""Take up the projects that were live when the station stopped."""

from samrm_bs.errors import SamError
from samrm_bs.policy import messages as m
from samrm_bs.station import lifecycle
from samrm_bs.station.books import Books, Project
from samrm_bs.station.records import JobRecord, ProjectRecord, UnitRecord


def restore(books: Books, record: ProjectRecord) -> None:
    section = books.config.batch.get(record.batch)
    if record.gate and not (section and section.model == "ii"):
        raise SamError(
            f"project {record.name} holds a gate, so [batch.{record.batch}] must stay model ii until it ends"
        )
    units = books.ledger.load("units", UnitRecord, "project = ? AND state NOT IN ('done', 'failed')", record.id)
    project = books.projects[record.id] = Project(record, {unit.index: unit for unit in units})
    project.has_succeeded = record.proven
    for job_record in books.ledger.load("jobs", JobRecord, "project = ? AND state != 'ended'", record.id):
        books.add_job(project, job_record)
    books.unsettled[project] = None
    if record.state in ("submitting", "refused"):
        return
    moved = [unit for unit in units if record.has_replicas and _keep_to_configured_stores(books, unit)]
    for files in (record.shared, *(unit.files for unit in units)):
        if gone := {file.store for file in files} - {None, *books.config.stores}:
            raise SamError(f"project {record.name} still needs [stores.{gone.pop()}], which is not configured")
        books.copies.adopt([file for file in files if file.key])
    lifecycle.bind(books, project, moved)
    for unit in units:
        if unit.state != "pending" and unit.job is not None:
            job = project.jobs[unit.job]
            (job.leased if unit.state == "leased" else job.finished)[unit.index] = unit
    lifecycle.show_to_policy(books, project, [unit for unit in units if unit.state != "finished"])
    for job in project.jobs_in("running"):
        books.tell(m.JobStarted(job.record.id, record.id, holding=list(job.leased)))
    lifecycle.pause_if_too_large(books, project)


def _keep_to_configured_stores(books: Books, unit: UnitRecord) -> bool:
    """Return whether the unit now needs other keys."""
    has_moved = False
    for place, file in enumerate(unit.files):
        if file.replicas and (kept := [one for one in file.all_replicas() if one.store in books.config.stores]):
            unit.files[place] = kept[0].leading(kept)
            if kept[0] is not file:
                kept[0].key, has_moved = "", True
    return has_moved
