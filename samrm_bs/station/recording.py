"""The load that the station has carried, as a workload that the simulator can replay."""

import statistics
from collections import defaultdict

from samrm_bs.errors import SamError
from samrm_bs.policy.engine import Policy
from samrm_bs.simulator import workload as w
from samrm_bs.station.books import Books
from samrm_bs.station.charging import owner_of
from samrm_bs.station.records import FileRecord, ProjectRecord, UnitRecord


def note_measurements(books: Books, policy: Policy) -> None:
    """Keep what the policy has measured of its busiest store and batch system, which it forgets at a restart."""
    measured = books.station.measured
    own = (store for store in policy.cache.stores.values() if not store.is_peer)
    store = max(own, key=lambda store: store.file_seconds.count, default=None)
    if store and store.file_seconds.count:
        measured["bytes_per_s"] = max(1.0, store.file_bytes.value / max(store.file_seconds.value, 1e-6))
        measured["mount_s"] = max(0.0, store.mount_seconds.value - store.file_seconds.value)
        measured["drives"] = store.drives
    pool = max(policy.pools.values(), key=lambda pool: pool.peak, default=None)
    if pool and pool.peak:
        measured["slots"] = max(pool.peak, measured.get("slots", 0))
        measured["dispatch_s"], measured["startup_s"] = pool.dispatch or 0.0, pool.startup.value
    books.save_station()


async def recorded_load(books: Books, uid: int | None) -> w.Workload:
    """Return the finished files of one user's projects or, with None, of everyone's."""
    files: dict[str, w.File] = {}
    projects = []
    for record in [r for r in books.records.values() if uid in (None, r.uid) and r.files_done]:
        units = await books.ledger.read("units", UnitRecord, "project = ? AND state = 'done'", record.id)
        if units := [unit for unit in units if unit.files]:
            projects.append(_project(books, record, units))
            files.update({_name(file): _file(file) for unit in units for file in unit.files})
    if not projects:
        raise SamError("the station has no finished files to replay")
    began = min(project.arrival_s for project in projects)
    for project in projects:
        project.arrival_s -= began
    config, measured = books.config, defaultdict(float, books.station.measured)
    # The measured mount time and rate include unloading and seeking.
    library = w.Library(
        drives=int(measured["drives"] or 1),
        bytes_per_s=measured["bytes_per_s"] or 300e6,
        mount_s=measured["mount_s"],
        unmount_s=0,
        seek_min_s=0,
        seek_full_s=0,
        positions=1,
    )
    batch = w.Batch(
        slots=int(measured["slots"] or 1), dispatch_s=measured["dispatch_s"], startup_s=measured["startup_s"]
    )
    return w.Workload(
        library=library,
        batch=batch,
        cache_bytes=int(config.cache.size),
        shares={project.group: 1.0 for project in projects} | {name: g.share for name, g in config.groups.items()},
        volumes_known=all(file.volume != "?" for file in files.values()),
        files=list(files.values()),
        projects=projects,
        groups=config.groups,
        modes=config.modes,
    )


def _project(books: Books, record: ProjectRecord, units: list[UnitRecord]) -> w.Project:
    owner = owner_of(books.config, record)
    return w.Project(
        name=record.name,
        group=owner.group,
        mode=owner.mode,
        user=owner.user,
        arrival_s=record.submitted,
        jobs=record.terms.max_jobs,
        unit_files=statistics.mode(len(unit.files) for unit in units),
        files=[_name(file) for unit in units for file in unit.files],
        cpu_s=[(unit.seconds or 0.0) / len(unit.files) for unit in units for _ in unit.files],
    )


def _name(file: FileRecord) -> str:
    return ascii(file.path)[1:-1]


def _file(file: FileRecord) -> w.File:
    volume = None if file.store is None else f"{file.store}/{file.volume}" if file.volume else "?"
    return w.File(_name(file), file.size, volume, file.position)
