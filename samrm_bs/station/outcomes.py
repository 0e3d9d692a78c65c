"""What a result, or the end of a job, means for the count of files."""

import re
import time

from samrm_bs.errors import FULL_DISK, exit_words, one_line, shown
from samrm_bs.policy import messages as m
from samrm_bs.protocol import Ending, Result
from samrm_bs.station import lifecycle
from samrm_bs.station.books import Books, Job, Project
from samrm_bs.station.records import UnitRecord

INTERRUPTIONS_ALLOWED = 5  # they cost no attempt, but a file that always outlasts its job must end
BAD_JOBS_TO_PAUSE = 3
FAILURES_TO_PAUSE_AT_FIRST, FAILURES_TO_PAUSE_LATER = 10, 100


def apply_results(books: Books, job: Job, results: list[Result]) -> None:
    """A result counts only for the lease that it names, so one that comes twice counts once."""
    project = job.project
    for result in results:
        unit = job.leased.get(result.index)
        if unit is None or unit.lease != result.lease or result.outcome == "started":
            continue
        del job.leased[unit.index]
        unit.log = result.log or unit.log
        project.record.work_seconds += result.seconds
        succeeded = result.outcome in ("done", "finished")
        if result.outcome == "done":
            _done(project, unit)
        elif result.outcome == "finished":
            unit.state, job.finished[unit.index] = "finished", unit
        elif result.outcome == "returned":
            unit.state = "pending"
        elif result.outcome == "interrupted" or (result.outcome == "unreadable" and _restage_lost(books, job, unit)):
            _interrupted(project, unit, result.error)
            _pause_if_all_fail(books, project, unit)
        elif unit.files and unit.index != project.paused_it_alone and re.search(FULL_DISK, result.error):
            job.failed_on_a_file = True
            _met_full_disk(books, project, unit, result.error)
        else:
            job.failed_on_a_file = True
            _failed(project, unit, result.exit_code, result.error)
            _pause_if_all_fail(books, project, unit)
        if succeeded:
            unit.seconds = round(result.seconds, 4)
            project.record.proven = project.has_succeeded = True
            project.failing.clear()
            project.full_disks.clear()
            project.fruitless_jobs = 0
        books.save_unit(project, unit)
        books.save_project(project)
        books.tell(
            m.UnitEnded(job.record.id, unit.index, unit.state == "pending", result.seconds if succeeded else None)
        )


def end_work(books: Books, job: Job, ending: Ending) -> None:
    """Settle all that a job holds. It will touch no file again."""
    project, record = job.project, job.record
    if record.state == "running":
        apply_results(books, job, ending.results)
        begun = {(result.index, result.lease) for result in ending.results if result.outcome == "started"}
        unreported = [
            Result(i, unit.lease, "interrupted" if (i, unit.lease) in begun else "returned", error=ending.error)
            for i, unit in job.leased.items()
        ]
        apply_results(books, job, unreported)
        _settle_finished(books, job, ending)
        project.record.slot_seconds += max(0.0, time.time() - (record.started or 0.0))
        books.tell(m.JobEnded(record.id))
    if ending.fruitless and not record.cancelling and record.revision == project.record.terms.revision:
        project.fruitless_jobs += 1
        if project.fruitless_jobs >= BAD_JOBS_TO_PAUSE:
            lifecycle.pause(books, project, f"{BAD_JOBS_TO_PAUSE} jobs in a row took no file: {ending.error}")
    record.state, record.exit_code = "left", ending.exit_code
    job.answered.fire()
    books.save_job(job)
    books.save_project(project)


def abandon(books: Books, project: Project, index: int | None, key: str, cause: str) -> None:
    """The store has given up on a file."""
    files = project.record.shared if index is None else project.units[index].files
    path = next(file.path for file in files if file.key == key)
    if index is None:
        lifecycle.pause(books, project, f"the --with input {shown(path)} is missing: {cause}")
        return
    unit = project.units[index]
    unit.exit_code, unit.error = None, cause if len(unit.files) == 1 else f"{shown(path)}: {cause}"
    if others := sum(len(file.replicas) for file in files if file.key == key):
        unit.error += f" (the last of {others + 1} replicas)"
    _give_up(project, unit)
    _pause_if_all_fail(books, project, unit)
    books.save_unit(project, unit)
    books.save_project(project)


def finish_all(books: Books, project: Project) -> None:
    for unit in list(project.units.values()):
        _done(project, unit)
        books.save_unit(project, unit)
    books.save_project(project)


def _met_full_disk(books: Books, project: Project, unit: UnitRecord, error: str) -> None:
    """It costs no attempt. One full node pauses nothing, as long as runs succeed elsewhere."""
    unit.state, unit.error = "pending", error
    project.full_disks.append(unit.index)
    if len(project.full_disks) >= BAD_JOBS_TO_PAUSE:
        if project.record.files_done and set(project.full_disks) == {unit.index}:
            project.paused_it_alone = unit.index
        project.full_disks.clear()
        line = next(line for line in error.splitlines() if re.search(FULL_DISK, line))
        lifecycle.pause(books, project, f"its runs find a disk or quota full: {line[-300:]}")


def _settle_finished(books: Books, job: Job, ending: Ending) -> None:
    """A loop's output may be written only as it exits, so its files stand or fall with the job."""
    project, again = job.project, []
    for unit in job.finished.values():
        if (ending.exit_code == 0 or ending.keeps_finished) and not ending.interrupted:
            _done(project, unit)
        elif job.failed_on_a_file or (ending.interrupted and job.record.cancelling):
            unit.state = "pending"
        elif ending.interrupted or re.search(FULL_DISK, ending.error):
            _interrupted(project, unit, ending.error)
        else:
            _failed(project, unit, ending.exit_code, ending.error)
        books.save_unit(project, unit)
        if unit.state == "pending":
            again.append(unit)
    if job.finished and (ending.lost_outputs or not ending.interrupted) and not job.failed_on_a_file:
        has_failed = ending.lost_outputs or (ending.exit_code and not ending.keeps_finished)
        project.jobs_failing_at_exit = project.jobs_failing_at_exit + 1 if has_failed else 0
        if project.jobs_failing_at_exit >= BAD_JOBS_TO_PAUSE and project.units:
            code = exit_words(ending.exit_code) if ending.exit_code else ""
            last = ": ".join(filter(None, (code, one_line(ending.error)[-400:])))
            lifecycle.pause(books, project, f"{BAD_JOBS_TO_PAUSE} jobs in a row failed after their last file ({last})")
    job.finished.clear()
    for unit in again:
        books.copies.bind(unit.files)  # the policy had let go of it, so its key may have been given away
    lifecycle.offer(books, project, again)


def _restage_lost(books: Books, job: Job, unit: UnitRecord) -> bool:
    lost = [file for file in (*unit.files, *job.project.record.shared) if not books.copies.is_intact(file)]
    for file in lost:
        books.lost.add(file.key)
    return bool(lost)


def _done(project: Project, unit: UnitRecord) -> None:
    unit.state, unit.exit_code, unit.error = "done", None, ""
    del project.units[unit.index]
    project.record.files_done += unit.weight
    project.record.bytes_done += unit.size


def _interrupted(project: Project, unit: UnitRecord, cause: str) -> None:
    unit.state = "pending"
    if project.record.state != "ending":
        unit.interruptions += 1
        if unit.interruptions >= INTERRUPTIONS_ALLOWED:
            unit.exit_code, unit.error = None, f"interrupted {unit.interruptions} times; the last time: {cause}"
            _give_up(project, unit)
        unit.error = unit.error or cause


def _failed(project: Project, unit: UnitRecord, exit_code: int | None, error: str) -> None:
    unit.state, unit.exit_code, unit.error = "pending", exit_code, error
    unit.attempts += 1
    if unit.attempts >= project.record.terms.attempts:
        _give_up(project, unit)


def _give_up(project: Project, unit: UnitRecord) -> None:
    unit.state = "failed"
    del project.units[unit.index]
    project.record.files_failed += unit.weight


def _pause_if_all_fail(books: Books, project: Project, unit: UnitRecord) -> None:
    project.failing.add(unit.index)
    # Failures are often quicker than successes, so many jobs need more of them as evidence.
    least = FAILURES_TO_PAUSE_LATER if project.has_succeeded else FAILURES_TO_PAUSE_AT_FIRST
    enough = max(least, 2 * project.most_jobs)
    if len(project.failing) < enough or project.record.state != "running" or project.record.pin_s is not None:
        return
    untried = len(project.units) - sum(index in project.units for index in project.failing)
    if untried >= FAILURES_TO_PAUSE_AT_FIRST:
        name = shown(unit.files[0].path) if unit.files else f"index {unit.index}"
        code = "" if unit.exit_code is None else f" ({exit_words(unit.exit_code)})"
        last = f"{name}{code}: {one_line(unit.error)[-300:]}".removesuffix(": ")
        lifecycle.pause(
            books, project, f"{len(project.failing)} runs in a row failed, on different files, the last being {last}"
        )
