"""The work that a station has taken on, and has yet to do."""

from collections.abc import Iterator
from typing import NamedTuple

from samrm_bs.policy.engine import Policy
from samrm_bs.policy.messages import Owner
from samrm_bs.policy.model import Project, Store, Volume
from samrm_bs.station import experience
from samrm_bs.station.books import Books
from samrm_bs.station.charging import owner_of
from samrm_bs.station.records import ProjectRecord, Reading


class Load(NamedTuple):
    owner: Owner
    batch: str
    jobs: int
    slot_seconds: float
    readings: dict[str, Reading]  # by store
    running: int = 0


def loads(books: Books, policy: Policy) -> Iterator[Load]:
    for quote in books.quotes.claimed():
        if expected := quote.expectation:
            jobs = min(quote.prospect.jobs, quote.units)
            yield Load(quote.owner, quote.prospect.batch, jobs, quote.files * expected.file_seconds, expected.readings)
    for project in books.projects.values():
        record, planned = project.record, policy.projects.get(project.record.id)
        if record.state not in ("submitting", "running") or (record.starts_paused and record.state == "submitting"):
            continue
        if planned:
            units, readings = len(planned.units), _readings(books, planned)
        else:
            units, readings = len(project.units), record.expectation.readings if record.expectation else {}
        seconds = units * _unit_seconds(books, policy, record, len(project.units)) if record.batch else 0.0
        jobs, running = min(record.terms.max_jobs, units), len(planned.jobs) if planned else 0
        yield Load(owner_of(books.config, record), record.batch, jobs, seconds, readings, running)


def reading(books: Books, store: Store, tapes: int, size: int, needs_mount: bool = True) -> Reading:
    mount, rate = experience.speed(books, store)
    if tapes:
        return Reading(tapes * mount + size / rate, min(store.drives, tapes), size)
    # Where tapes are unknown, the measured rate is that of all drives, mounts included.
    return Reading((mount * needs_mount + size / rate) * store.drives, store.drives, size)


def _unit_seconds(books: Books, policy: Policy, record: ProjectRecord, units_left: int) -> float:
    planned, pool = policy.projects.get(record.id), policy.pools.get(record.batch)
    if planned and planned.unit_seconds.count:
        return planned.unit_seconds.value
    files_each = (record.files_total - record.files_done - record.files_failed) / max(units_left, 1)
    if record.expectation:
        return files_each * record.expectation.file_seconds
    if pace := experience.pace(books, record.uid, record.name.rpartition("-")[0]):
        return files_each * pace.file_seconds
    return pool.unit_seconds.value if pool else 0.0


def _readings(books: Books, project: Project) -> dict[str, Reading]:
    sizes: dict[Store, dict[Volume, float]] = {}
    for volume in project.wanted.keys() | project.coming.keys():
        size = project.wanted[volume].size if volume in project.wanted else 0
        coming = project.coming.get(volume, 0) * volume.pending_bytes / max(volume.pending_files, 1)
        sizes.setdefault(volume.store, {})[volume] = size + coming
    return {
        store.name: reading(books, store, sum(volume.name is not None for volume in some), int(sum(some.values())))
        for store, some in sizes.items()
    }
