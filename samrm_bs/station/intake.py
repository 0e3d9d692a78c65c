"""Take in new projects, and changes to existing ones, once their files have been checked."""

import asyncio
from itertools import chain

from samrm_bs import urls
from samrm_bs.config import Config
from samrm_bs.errors import SamError
from samrm_bs.protocol import MOST_FILES, ListedFile, ListedUnit, Pinning, Registration, Revision, Terms
from samrm_bs.station import charging, lifecycle, pins
from samrm_bs.station.books import Project
from samrm_bs.station.core import Station
from samrm_bs.station.records import FileRecord, ProjectRecord, UnitRecord
from samrm_bs.station.sources import Inspector, TooLarge, needs


async def register(station: Station, uid: int, asked: Registration) -> Project:
    asked.group, asked.mode = charging.checked(station.config, uid, asked.group, asked.mode)
    if asked.kind == "pin":
        raise SamError("a pin has no jobs; use samrm prestage")
    try:
        files = await checked_files(station, uid, asked.units, asked.shared, is_whole=asked.kind == "whole")
    except TooLarge as error:
        raise SamError(f"{error}; make smaller parts with --files-per-job" if asked.in_parts else error) from None
    project = lifecycle.register(station.books, uid, asked, *files)
    expected = project.record.expectation = station.books.quotes.redeem(uid, asked.quote)
    if expected and (asked.is_dependent or asked.terms.complete_at < 100):
        expected.uncorrected_s = None
    station.settle()
    return project


async def pin(station: Station, uid: int, asked: Pinning) -> Project:
    group, mode = charging.checked(station.config, uid, asked.group, asked.mode)
    units, _ = await checked_files(station, uid, asked.units, [])
    if not (files := [file for unit in units for file in unit.files if file.store]):
        raise SamError("these files are on ordinary disk, outside every store, so there is nothing to bring")
    units = [UnitRecord(index, [file]) for index, file in enumerate(files, start=1)]
    try:
        Inspector(station.config, station.stores, uid).require_fit(files, is_whole=True)
    except TooLarge as error:
        raise SamError(f"{error}; choose a part with --first or --fraction") from None
    await station.drop_purged(files)
    pins.require_allowed(station.books, uid, group, files)
    terms = Terms(max_jobs=1, attempts=1)
    jobless = Registration(
        title="prestage", kind="pin", terms=terms, units=[], batch="", needs_network=False, spool="", token_hash=""
    )
    jobless.group, jobless.mode = group, mode
    project = lifecycle.register(station.books, uid, jobless, units, [])
    project.record.pin_s = asked.seconds
    project.record.expectation = station.books.quotes.redeem(uid, asked.quote)
    lifecycle.activate(station.books, project)
    station.settle()
    return project


async def checked_files(
    station: Station,
    uid: int,
    listed: list[ListedUnit],
    listed_shared: list[ListedFile],
    must_fit: bool = True,
    is_whole: bool = False,
) -> tuple[list[UnitRecord], list[FileRecord]]:
    if not listed or len({unit.index for unit in listed}) < len(listed):
        raise SamError("a project needs at least one unit, and each needs an index of its own")
    if sum(len(unit.files) for unit in listed) > MOST_FILES:
        raise SamError(f"the dataset has more than the limit of {MOST_FILES:,} files")
    inspector = Inspector(station.config, station.stores, uid)
    if _has_remote_store(station):
        await inspector.look_up(chain(listed_shared, *(unit.files for unit in listed)))

    def describe() -> tuple[list[UnitRecord], list[FileRecord]]:
        shared = list(map(inspector.describe, listed_shared))
        return [UnitRecord(unit.index, list(map(inspector.describe, unit.files))) for unit in listed], shared

    def require_fit() -> None:
        inspector.require_fit(shared)
        beside = needs(station.config, shared)
        for unit in units:
            inspector.require_fit(unit.files, beside, is_whole)

    units, shared = await asyncio.to_thread(describe)
    await station.replicas.choose(units, shared)
    if must_fit:
        await asyncio.to_thread(require_fit)
    return units, shared


async def revise(station: Station, record: ProjectRecord, asked: Revision) -> list[str]:
    """Change a project's terms, and take up again what is not done. Return notices for the user."""
    books = station.books
    if record.pin_s is not None and (record.is_over or (asked.retry_failed and not record.faulted)):
        raise SamError(f"project {record.name} only pins files; run samrm prestage again")
    while True:
        await books.project_changed.until(lambda: record.state not in ("submitting", "ending"), 60)
        if record.state in ("submitting", "ending", "refused"):
            raise SamError(f"project {record.name} is still {record.state}; try again when that is over")
        if record.is_over and not asked.resume:
            raise SamError(f"project {record.name} has ended ({record.state}); samrm recover runs what is not done")
        before = (record.state, record.terms, record.files_failed, record.ended)
        units = []
        if asked.retry_failed or record.is_over:
            condition = "state != 'done'" if record.is_over else "state = 'failed'"
            units = await books.ledger.read("units", UnitRecord, f"project = ? AND {condition}", record.id)
        inspector = Inspector(station.config, station.stores, record.uid)
        if units and _has_remote_store(station):
            await inspector.look_up_again(chain(record.shared, *(unit.files for unit in units)))
        checked = await asyncio.to_thread(_check_again, station.config, inspector, record, units)
        if before == (record.state, record.terms, record.files_failed, record.ended):
            break
    shared, usable, problems = checked
    if record.is_over and not usable:
        if problems:
            raise SamError(problems[0][1])
        return ["every file is done already"]
    for unit, files in usable:
        record.bytes_total += sum(file.size for file in files) - unit.size
        unit.files = files
    for unit, problem in problems:
        record.files_failed += unit.weight * (unit.state != "failed")
        unit.state, unit.exit_code, unit.error = "failed", None, problem
        books.ledger.put("units", (record.id, unit.index), unit)
    if record.expectation:  # it was paused or changed, so its end says nothing about the forecast
        record.expectation.uncorrected_s = None
    lifecycle.revise(books, record, asked, [unit for unit, _ in usable], shared)
    station.settle()
    return [f"left out: {problem}" for _, problem in problems[:10]]


def _has_remote_store(station: Station) -> bool:
    return any(urls.is_url(store.root) for store in station.config.stores.values())


def _check_again(
    config: Config, inspector: Inspector, record: ProjectRecord, units: list[UnitRecord]
) -> tuple[list[FileRecord], list[tuple[UnitRecord, list[FileRecord]]], list[tuple[UnitRecord, str]]]:
    """Sources may have been mended, rewritten or removed since the project began."""
    shared = list(map(inspector.describe_again, record.shared)) if record.is_over and units else record.shared
    usable, problems, beside = [], [], needs(config, shared)
    for unit in units:
        try:
            files = list(map(inspector.describe_again, unit.files))
            inspector.require_fit(files or shared, beside if files else None, record.kind == "whole")
            usable.append((unit, files))
        except SamError as error:
            problems.append((unit, str(error)))
    return shared, usable, problems
