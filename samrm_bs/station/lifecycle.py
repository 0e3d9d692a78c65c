"""The states of a project: submitting, running, paused, ending, and over."""

import re
import time

from samrm_bs.policy import messages as m
from samrm_bs.protocol import Registration, Revision
from samrm_bs.quantities import format_size
from samrm_bs.station.books import Books, Project
from samrm_bs.station.charging import owner_of
from samrm_bs.station.copies import facts_of
from samrm_bs.station.records import FileRecord, ProjectRecord, ProjectState, UnitRecord
from samrm_bs.station.sources import cache_need, disk_name, needs

_HELD = "it was submitted with a hold"


def title_of(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.]+", "_", name)[:40].strip("_.") or "project"


def register(books: Books, uid: int, asked: Registration, units: list[UnitRecord], shared: list[FileRecord]) -> Project:
    """Enter a project. It asks for no file until the batch system has accepted its first job."""
    books.station.projects += 1
    books.station.jobs += asked.wants_stand_in
    books.save_station()
    title = title_of(asked.title)
    if asked.kind == "loop" and title[0].isdigit():
        title = f"_{title}"  # ifdh would take the name for a Data Dispatcher id
    record = ProjectRecord(
        id=books.station.projects,
        name=f"{title}-{books.station.projects}",
        uid=uid,
        kind=asked.kind,
        terms=asked.terms,
        batch=asked.batch,
        needs_network=asked.needs_network,
        spool=asked.spool,
        token_hash=asked.token_hash,
        submitted=time.time(),
        state="submitting",
        group=asked.group,
        mode=asked.mode,
        shared=shared,
        starts_paused=asked.paused,
        in_parts=asked.in_parts,
        is_dependent=asked.is_dependent,
        stand_in=books.station.jobs if asked.wants_stand_in else None,
        has_replicas=any(file.replicas for unit in units for file in unit.files),
        files_total=sum(unit.weight for unit in units),
        bytes_total=sum(unit.size for unit in units),
        working_set=max(cache_need(unit.files) for unit in units),
    )
    books.records[record.id] = record
    project = books.projects[record.id] = Project(record, {unit.index: unit for unit in units})
    for unit in units:
        books.save_unit(project, unit)
    books.save_project(project)
    return project


def activate(books: Books, project: Project) -> None:
    if project.record.starts_paused:
        _set_state(books, project, "paused", _HELD)
    else:
        _set_state(books, project, "running")
    books.copies.bind(project.record.shared)
    bind(books, project, list(project.units.values()))
    show_to_policy(books, project, list(project.units.values()))


def lift_hold(books: Books, project: Project) -> None:
    if (project.record.state, project.record.note) == ("paused", _HELD):
        _set_state(books, project, "running")


def refuse(books: Books, project: Project, cause: str) -> None:
    """Withdraw a project whose first job was not accepted. It lingers only while that job may exist."""
    record = project.record
    books.refusals[record.name] = (record.uid, cause)
    for index in project.units:
        books.ledger.delete("units", (record.id, index))
    project.units.clear()
    record.stand_in = None
    _set_state(books, project, "refused")


def pause(books: Books, project: Project, fault: str | None = None) -> None:
    if project.record.state == "running" or project.record.awaits_room:
        project.record.faulted, project.record.awaits_room = fault is not None, False
        _set_state(books, project, "paused", fault or "samrm pause was run")


def resume(books: Books, project: Project) -> None:
    _set_state(books, project, "running")


def cancel(books: Books, project: Project, note: str = "") -> None:
    if project.record.state != "ending" or project.units:
        project.record.cancelled = not project.record.has_enough
    if project.record.stand_in_id is None:
        project.record.stand_in = None  # nobody has been given its id
    _set_state(books, project, "ending", note)


def revise(
    books: Books, record: ProjectRecord, asked: Revision, units: list[UnitRecord], shared: list[FileRecord]
) -> None:
    """Apply new terms, and give fresh attempts to `units`, which the project had set aside."""
    is_over = record.is_over
    project = books.projects.setdefault(record.id, Project(record))
    if asked.terms.revision != record.terms.revision or record.faulted or is_over:
        project.failing.clear()
        project.fruitless_jobs, project.jobs_failing_at_exit, project.has_succeeded = 0, 0, False
    if asked.retry_failed:
        for unit in [*units, *project.units.values()]:
            if unit.attempts or unit.interruptions:
                unit.attempts = unit.interruptions = 0
                books.save_unit(project, unit)
    record.terms = asked.terms
    record.working_set = max([record.working_set, *(cache_need(unit.files) for unit in units)])
    for unit in units:
        record.files_failed -= unit.weight * (unit.state == "failed")
        unit.state, project.units[unit.index] = "pending", unit
        books.save_unit(project, unit)
    if asked.resume:
        record.faulted, record.cancelled, record.ended = False, False, None
        _set_state(books, project, "running")
    else:
        _set_state(books, project, record.state, record.note)
    bind(books, project, units)
    if is_over:
        record.shared, record.proven = shared, False
        books.copies.bind(shared)
        show_to_policy(books, project, units)
    else:
        offer(books, project, units)
    pause_if_too_large(books, project)


def pause_if_too_large(books: Books, project: Project) -> None:
    """The cache may have been made smaller since the project began."""
    config, shared = books.config, needs(books.config, project.record.shared)
    at_once = [unit.files for unit in project.units.values()]
    if project.record.pin_s is not None:
        at_once = [[file for files in at_once for file in files]]
    elif project.record.working_set + shared.total() <= min(map(config.capacity, config.stores), default=0):
        return
    for files in at_once:
        for disk, need in (needs(config, files) + shared).items():
            if need > (capacity := config.capacity(disk)):
                now = f"{disk_name(disk)} now holds {format_size(capacity)}"
                pause(books, project, f"it needs {format_size(need)} at once, and {now}")
                return


def end_if_due(books: Books, project: Project) -> None:
    record = project.record
    if record.state in ("running", "paused") and (not project.units or record.has_enough):
        _set_state(books, project, "ending")
    if record.state not in ("ending", "refused") or project.jobs or record.gate or record.stand_in:
        return
    del books.projects[record.id]
    books.pinning.pop(project, None)
    if project.in_policy:
        project.in_policy = False
        books.tell(m.ProjectRemoved(record.id))
    if record.state == "refused":
        del books.records[record.id]
        books.ledger.delete("projects", (record.id,))
        books.orders_changed(project)
    else:
        record.ended = time.time()
        _set_state(books, project, record.outcome, record.note)


def offer(books: Books, project: Project, units: list[UnitRecord]) -> None:
    books.tell(m.UnitsAdded(project.record.id, [m.UnitFacts(unit.index, facts_of(unit.files)) for unit in units]))


def tell_terms(books: Books, project: Project) -> None:
    """A project that has no gate can start no job, so it must not hold cache."""
    if project.in_policy:
        is_paused = project.record.state != "running" or project.lacks_gate or project.is_unattended
        most = project.record.terms.max_jobs
        if project.record.sam_name:  # cache is planned for the consumers that it has
            most = min(most, len(project.jobs) or 1)
        books.tell(m.ProjectChanged(project.record.id, most, is_paused))


def bind(books: Books, project: Project, units: list[UnitRecord]) -> None:
    for unit in units:
        if any(file.store for file in unit.files):
            books.copies.bind(unit.files)
            books.save_unit(project, unit)


def show_to_policy(books: Books, project: Project, units: list[UnitRecord]) -> None:
    record = project.record
    project.in_policy = True
    shared, owner = facts_of(record.shared), owner_of(books.config, record)
    added = m.ProjectAdded(
        record.id, record.terms.max_jobs, shared, record.proven, owner, record.batch, record.in_parts
    )
    added.is_patient = not record.has_batch_jobs
    if record.pin_s is not None:
        added.only_pins = added.proven = True
        books.pinning[project] = None
    books.tell(added)
    tell_terms(books, project)
    offer(books, project, units)


def _set_state(books: Books, project: Project, state: ProjectState, note: str = "") -> None:
    record = project.record
    record.awaits_room &= state == "paused"
    record.state, record.note = state, note
    tell_terms(books, project)
    books.save_project(project)
    books.orders_changed(project)
    books.project_changed.fire()
