"""What the station has learnt of its stores, its batch systems, its users' programs and its own forecasts."""

import statistics
import time
from itertools import islice
from typing import NamedTuple

from samrm_bs.policy.engine import Policy
from samrm_bs.policy.model import Store
from samrm_bs.policy.slots import STARTUPS_PER_JOB, Pool
from samrm_bs.protocol import Pace
from samrm_bs.station.books import Books
from samrm_bs.station.lifecycle import title_of
from samrm_bs.station.records import PoolRecord

LESSONS, LESSON_SECONDS, GREATEST_CORRECTION = 8, 7 * 86400, 10.0
WAITS_TO_HALVE = 10  # an old wait in the queue fades, or no project would come to show that it is over
RESTARTS_TO_BELIEVE = 10  # jobs that have waited for less may only have met a slow scheduler


class Slots(NamedTuple):
    number: int
    is_limit: bool  # and not just the most that were ever used
    wait_s: float | None  # from being allowed to beginning work
    startup_s: float = 0.0

    def worthwhile(self, work: float, jobs: int) -> int:
        """Return how many of the jobs the policy would start, since each is to pay for its start."""
        return max(1, min(jobs, round(work / (STARTUPS_PER_JOB * self.startup_s)))) if self.startup_s else jobs


def note(books: Books, policy: Policy) -> None:
    """The policy forgets at a restart, and a personal station stops whenever it is idle."""
    for store in policy.cache.stores.values():
        if store.mount_seconds.count:
            books.station.speeds[store.name] = speed(books, store)
    for batch, pool in policy.pools.items():
        if pool.queue_wait.count and any(p.running or not p.paused for p in pool.projects):
            before = books.station.pools.get(batch)
            peak = max(pool.peak, before.peak if before else 0)
            is_limit = (pool.is_full and pool.capacity == peak) or bool(
                before and before.is_limit and before.peak == peak
            )
            least = (pool.dispatch or 0.0) + pool.startup.value
            usual = pool.queue_wait.value + pool.startup.value
            books.station.pools[batch] = PoolRecord(peak, is_limit, least, usual, pool.startup.value, time.time())


def speed(books: Books, store: Store) -> tuple[float, float]:
    """Return the seconds until a tape's first file, and the bytes a second after that."""
    rate = store.file_bytes.value / max(store.file_seconds.value, 1e-6)
    now = (store.mount_seconds.value, max(rate, 1.0))
    return now if store.file_seconds.count else books.station.speeds.get(store.name, now)


def slots(books: Books, policy: Policy, batch: str) -> Slots:
    found, pool = Slots(0, False, None), policy.pools.get(batch)
    if seen := books.station.pools.get(batch):
        fading = 0.5 ** (max(0.0, time.time() - seen.at) / (WAITS_TO_HALVE * max(seen.wait_s, 0.1)))
        found = Slots(
            seen.peak, seen.is_limit, seen.least_wait_s + (seen.wait_s - seen.least_wait_s) * fading, seen.startup_s
        )
    if pool is None or not pool.is_full:
        return found
    # A job makes way only between two files, and once it has paid for its start.
    if turns := [pool.job_seconds(p) + pool.seconds_per_unit(p) for p in pool.projects if p.running]:
        found = found._replace(wait_s=max(found.wait_s or 0.0, (pool.dispatch or 0.0) + min(turns) / 2))
    if (waited := _longest_wait(pool)) > RESTARTS_TO_BELIEVE * pool.restart_seconds:
        if pool.capacity:
            return found._replace(number=pool.capacity, is_limit=True)
        return found._replace(wait_s=max(found.wait_s or 0.0, waited))  # no job of ours runs, and none starts
    return found


def _longest_wait(pool: Pool) -> float:
    now = time.monotonic()
    return max((now - p.admissions[0] for p in pool.projects if p.admissions and not p.is_suspect), default=0.0)


def pace(books: Books, uid: int, title: str) -> Pace | None:
    """Return that of the user's latest project with this name."""
    name = title_of(title)
    for record in reversed(books.records.values()):
        if record.uid == uid and record.files_done and record.name.lstrip("_") == f"{name}-{record.id}":
            return Pace(record.work_seconds / record.files_done, record.name, record.submitted)
    return None


def correction(books: Books, batch: str, reads: bool) -> tuple[float, int]:
    """Return by how much like projects have outlasted their forecasts, and how many of them say so."""
    since = time.time() - LESSON_SECONDS
    ratios = (
        (record.ended - record.submitted) / expected.uncorrected_s
        for record in reversed(books.records.values())
        if record.state == "complete" and record.batch == batch and record.ended and record.ended > since
        if (expected := record.expectation) and expected.uncorrected_s and bool(expected.readings) == reads
    )
    lessons = [min(max(ratio, 1 / GREATEST_CORRECTION), GREATEST_CORRECTION) for ratio in islice(ratios, LESSONS)]
    # The median passes over a project that met an outage, and the 1 keeps a single lesson from deciding.
    votes = [1.0, *lessons]
    return statistics.geometric_mean([statistics.median_low(votes), statistics.median_high(votes)]), len(lessons)
