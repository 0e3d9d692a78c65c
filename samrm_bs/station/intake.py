"""Take in new projects, and changes to existing ones, once their files have been checked."""

import asyncio
from itertools import chain

from samrm_bs import urls
from samrm_bs.errors import SamError
from samrm_bs.protocol import MOST_FILES, Registration, Revision
from samrm_bs.station import charging, lifecycle
from samrm_bs.station.books import Project
from samrm_bs.station.core import Station
from samrm_bs.station.records import FileRecord, ProjectRecord, UnitRecord
from samrm_bs.station.sources import Inspector, cache_need


async def register(station: Station, uid: int, asked: Registration) -> Project:
    if not asked.units or len({unit.index for unit in asked.units}) < len(asked.units):
        raise SamError("a project needs at least one unit, and each needs an index of its own")
    if sum(len(unit.files) for unit in asked.units) > MOST_FILES:
        raise SamError(f"the dataset has more than the limit of {MOST_FILES:,} files")
    asked.group, asked.mode = charging.checked(station.config, uid, asked.group, asked.mode)
    inspector = Inspector(station.config, station.stores, uid)
    if _has_remote_store(station):
        await inspector.look_up(chain(asked.shared, *(unit.files for unit in asked.units)))

    def describe() -> tuple[list[UnitRecord], list[FileRecord]]:
        shared = list(map(inspector.describe, asked.shared))
        inspector.require_fit(shared)
        units = [UnitRecord(unit.index, list(map(inspector.describe, unit.files))) for unit in asked.units]
        largest = max(units, key=lambda unit: cache_need(unit.files))
        try:
            inspector.require_fit(largest.files, cache_need(shared), asked.kind == "whole")
        except SamError as error:
            raise SamError(f"{error}; make smaller parts with --files-per-job" if asked.in_parts else error) from None
        return units, shared

    project = lifecycle.register(station.books, uid, asked, *await asyncio.to_thread(describe))
    station.settle()
    return project


async def revise(station: Station, record: ProjectRecord, asked: Revision) -> list[str]:
    """Change a project's terms, and take up again what is not done. Return notices for the user."""
    books = station.books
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
        checked = await asyncio.to_thread(_check_again, inspector, record, units)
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
    lifecycle.revise(books, record, asked, [unit for unit, _ in usable], shared)
    station.settle()
    return [f"left out: {problem}" for _, problem in problems[:10]]


def _has_remote_store(station: Station) -> bool:
    return any(urls.is_url(store.root) for store in station.config.stores.values())


def _check_again(
    inspector: Inspector, record: ProjectRecord, units: list[UnitRecord]
) -> tuple[list[FileRecord], list[tuple[UnitRecord, list[FileRecord]]], list[tuple[UnitRecord, str]]]:
    """Sources may have been mended, rewritten or removed since the project began."""
    shared = list(map(inspector.describe_again, record.shared)) if record.is_over and units else record.shared
    usable, problems = [], []
    for unit in units:
        try:
            files = list(map(inspector.describe_again, unit.files))
            inspector.require_fit(files or shared, cache_need(shared) if files else 0, record.kind == "whole")
            usable.append((unit, files))
        except SamError as error:
            problems.append((unit, str(error)))
    return shared, usable, problems
