"""Sum up where a dataset lies, and when a project on it would begin and end."""

import math
from collections import defaultdict

from samrm_bs.policy.engine import Policy
from samrm_bs.policy.model import Store
from samrm_bs.protocol import Forecast, Holding, Prospect
from samrm_bs.station.books import Books
from samrm_bs.station.census import Census
from samrm_bs.station.lifecycle import title_of
from samrm_bs.station.records import FileRecord, ProjectRecord, UnitRecord


def holdings(files: list[FileRecord], census: Census) -> list[Holding]:
    by_store: dict[str | None, list[FileRecord]] = defaultdict(list)
    for file in files:
        by_store[file.store].append(file)
    return [_holding(store, some, census) for store, some in by_store.items()]


def _holding(store: str | None, files: list[FileRecord], census: Census) -> Holding:
    on_tape = [file for file in files if not census.needs_no_tape(file)]
    size = sum(file.size for file in files)
    return Holding(
        store=store,
        files=len(files),
        bytes=size,
        files_on_disk=len(files) - len(on_tape),
        bytes_on_disk=size - sum(file.size for file in on_tape),
        bytes_cached=sum(file.size for file in files if store is None or census.is_cached(file)),
        tapes=len({file.volume for file in on_tape if file.volume}),
        files_on_unknown_tapes=sum(file.volume is None for file in on_tape),
    )


def note_speeds(books: Books, policy: Policy) -> None:
    """The policy forgets them at a restart, and a personal station stops whenever it is idle."""
    for store in policy.cache.stores.values():
        if store.mount_seconds.count:
            books.station.speeds[store.name] = _speed(books, store)


def _speed(books: Books, store: Store) -> tuple[float, float]:
    """Return the seconds until a tape's first file, and the bytes a second after that."""
    rate = store.file_bytes.value / max(store.file_seconds.value, 1e-6)
    now = (store.mount_seconds.value, max(rate, 1.0))
    return now if store.file_seconds.count else books.station.speeds.get(store.name, now)


def forecast(
    books: Books, policy: Policy, uid: int, asked: Prospect, places: list[Holding], units: list[UnitRecord], ready: int
) -> Forecast:
    """`ready` of the units need no tape."""
    caveats, first, last = [], math.inf, 0.0
    for place in places:
        if place.store and place.bytes_cached < place.bytes:
            store = policy.cache.stores[place.store]
            if not store.mount_seconds.count and store.name not in books.station.speeds:
                caveats.append(f"the store {store.name} has yet to be timed, so a tape drive's speed is assumed")
            first_file, all_files = _delivery(books, policy, store, place)
            first, last = min(first, first_file), max(last, all_files)
    pool = policy.pools.get(asked.batch)
    queue = pool.queue_wait.value + pool.startup.value if pool else 0.0
    if pool is None or not pool.queue_wait.count:
        caveats.append("no wait in the batch system's queue is included, since none has been seen")
    jobs = min(asked.jobs, len(units), (pool and pool.is_full and pool.capacity) or asked.jobs)
    start = queue + (0.0 if ready or first == math.inf else last if len(units) == 1 else first)
    if earlier := _namesake(books, uid, asked.title):
        work = sum(unit.weight for unit in units) * earlier.work_seconds / earlier.files_done
        caveats.append(f"the program is taken to be as fast as in {earlier.name}")
    else:
        work = 0.0
        caveats.append("the program's own time is left out, since no project of this name has run")
    end = max(start + work / jobs, last + queue + work / len(units))
    return Forecast(round(start, 1), round(end, 1), caveats)


def _delivery(books: Books, policy: Policy, store: Store, place: Holding) -> tuple[float, float]:
    """Return the seconds until the first file, and until the last."""
    mount, rate = _speed(books, store)
    reading = (place.bytes - place.bytes_cached) / rate
    # Where tapes are unknown, the measured rate is that of all drives, mounts included.
    own = (place.tapes * mount + reading) / min(store.drives, place.tapes) if place.tapes else mount + reading
    own -= mount * (place.files_on_disk == place.files)
    rivals = {project.owner for volume in store.wanted for project in volume.backlog}
    theirs = policy.outlook.drive_seconds.get(store, 0.0) if rivals else 0.0
    return min(own, mount) + min(theirs, mount), own + min(theirs, own * len(rivals))


def _namesake(books: Books, uid: int, title: str) -> ProjectRecord | None:
    name, own = title_of(title), (r for r in reversed(books.records.values()) if r.uid == uid and r.files_done)
    return next((record for record in own if record.name.lstrip("_") == f"{name}-{record.id}"), None)
