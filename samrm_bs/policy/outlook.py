"""A periodic look over all projects: what is left for drives and slots to do, and in what order."""

import heapq
import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from samrm_bs.policy.cache import Cache
from samrm_bs.policy.model import Project, Store, Unit, UnitState, Volume
from samrm_bs.policy.slots import Pool

SHORTEST_PATIENCE = 60.0
AGEING = 10  # a project that has waited this many times the patience counts as half its size
DRIVES_CRITICAL, SLOTS_CRITICAL = 0.5, 0.75  # each when its work is this part of the other's
CROWDED_BELOW = 0.2  # of the cache free
UNKNOWN_WORK = 1e-9  # next to nothing, yet in proportion to the number of projects that share a file
JOB_PER_AGE, JOB_PER_TIME_LEFT, SHORTEST_STRETCH = 0.2, 0.3, 0.3


def next_wanted(project: Project, volume: Volume) -> tuple[int, str, int, Unit]:
    heap = project.wanted[volume].heap
    while (unit := heap[0][-1]).state is not UnitState.WANTED or unit.first is None or unit.first.volume is not volume:
        heapq.heappop(heap)
    return heap[0]


def visit_seconds(volume: Volume, project: Project | None = None) -> float:
    """Return the time to read what one project, or everyone, wants from a mounted volume."""
    if project is None:
        return volume.store.reading_seconds(volume.wanted_bytes, volume.wanted_files)
    return volume.store.reading_seconds(project.wanted[volume].size, project.wanted[volume].units)


@dataclass(slots=True)
class Prospect:
    """One project's remaining work, in seconds for which it would occupy all drives or all slots."""

    unit_work: float
    slots: float
    drives: float = 0.0  # its part, where reads are shared
    mounting: float = 0.0  # of one drive's time
    unbegun: float = 1.0  # the part of its reading that no drive has begun
    work_per_byte: float = 0.0  # that all who share a file must do before it can leave the cache
    work_per_drive_second: float = 0.0  # above 1, its files come faster than the slots can use them
    rank: float = 0.0  # the lowest is served first


@dataclass
class Outlook:
    prospects: dict[Project, Prospect] = field(default_factory=dict)
    mount_seconds: float = 0.0
    drive_seconds: dict[Store, float] = field(default_factory=dict)
    slot_seconds: float = 0.0
    backlog_seconds: float = 0.0  # the part of that whose files are on disk or on their way
    lead_seconds: float = 0.0  # how much backlog the slots need so as not to run dry
    work_per_drive_second: float = 0.0  # over all that is left to read
    crowding: float = 0.0  # from 0 to 1: how far a full cache has lately kept the drives from needed work

    @property
    def patience(self) -> float:
        """How long a project may starve before serving it is worth an extra mount."""
        return max(SHORTEST_PATIENCE, 10 * self.mount_seconds)

    @property
    def longest_drive_seconds(self) -> float:
        return max(self.drive_seconds.values(), default=0.0)

    @property
    def drives_are_critical(self) -> bool:
        return self.longest_drive_seconds > DRIVES_CRITICAL * self.slot_seconds

    @property
    def slots_are_critical(self) -> bool:
        return self.slot_seconds > SLOTS_CRITICAL * self.longest_drive_seconds


def survey(
    cache: Cache, projects: Collection[Project], pools: Mapping[str, Pool], before: Outlook, seconds: float
) -> Outlook:
    """Also sets each project's `slot_rank` and `stretch`."""
    outlook = Outlook({project: _prospect(project, pools[project.batch]) for project in projects})
    mounts = (store.mount_seconds for store in cache.stores.values())
    outlook.mount_seconds = max((average.value for average in mounts if average.count), default=0.0)
    _add_up(outlook, cache, pools)
    is_crowded = outlook.drives_are_critical and any(d.room < CROWDED_BELOW * d.capacity for d in cache.disks)
    outlook.crowding = is_crowded + (before.crowding - is_crowded) * math.exp(-2 * seconds / outlook.patience)
    # Shortest remaining work first, in which the scarcer of the two resources counts for more.
    left = max(outlook.longest_drive_seconds, outlook.slot_seconds, UNKNOWN_WORK)
    drive_price, slot_price = (outlook.longest_drive_seconds / left) ** 2, (outlook.slot_seconds / left) ** 2
    capacity = sum(disk.capacity for disk in cache.disks)
    for project, prospect in outlook.prospects.items():
        age = cache.now - project.arrived_at
        cost = drive_price * prospect.drives * prospect.unbegun + slot_price * prospect.slots
        prospect.rank = cost / (1 + age / (AGEING * outlook.patience))
        # While the drives wait for space, slots go to the files that leave the cache soonest.
        lean = min(1.0, 2 * outlook.crowding) if prospect.work_per_byte else 0.0
        project.slot_rank = prospect.rank ** (1 - lean) * (prospect.work_per_byte * capacity) ** lean
        project.stretch = _stretch(project, pools[project.batch], age, left)
    return outlook


def _prospect(project: Project, pool: Pool) -> Prospect:
    # Until the batch system has been full, there is no sign that slots are scarce.
    unit_work = 0.0 if pool.capacity is None else pool.seconds_per_unit(project) / max(pool.capacity or pool.peak, 1)
    unit_work = unit_work or UNKNOWN_WORK
    prospect = Prospect(unit_work, len(project.units) * unit_work)
    volume = next(iter(project.wanted), None)
    sample = next_wanted(project, volume)[-1] if volume else next(reversed(project.ready.values()), None)
    if sample is None or not sample.files:
        return prospect
    sharers = len(sample.files[0].units)
    prospect.work_per_byte = sharers * unit_work / max(sample.size, 1)
    if volume:
        store = volume.store
        mounting = len(project.wanted) * store.mount_seconds.value if volume.name else 0.0
        reading = store.reading_seconds(project.wanted_bytes, project.wanted_units)
        prospect.drives = (mounting + reading) / volume.width / sharers
        prospect.mounting = min(mounting, reading) / sharers  # scattered files will ride along with others
        prospect.work_per_drive_second = project.wanted_units * unit_work / max(prospect.drives, 1e-9)
        begun = sum(backlog.units for some, backlog in project.wanted.items() if project in some.serving)
        prospect.unbegun = 1 - begun / project.wanted_units
    return prospect


def _add_up(outlook: Outlook, cache: Cache, pools: Mapping[str, Pool]) -> None:
    mounting, unread_work = dict.fromkeys(cache.stores.values(), 0.0), 0.0
    for project, prospect in outlook.prospects.items():
        if project.wanted:
            mounting[next(iter(project.wanted)).store] += prospect.mounting
            unread_work += project.wanted_units * prospect.unit_work
        if project.queued:
            outlook.slot_seconds += prospect.slots
            outlook.backlog_seconds += (project.claimed - project.busy + project.planned) * prospect.unit_work
            lead = outlook.mount_seconds + pools[project.batch].job_seconds(project)
            outlook.lead_seconds = max(outlook.lead_seconds, lead)
    for store, seconds in mounting.items():
        reading = sum(visit_seconds(volume) / volume.width for volume in store.wanted)
        outlook.drive_seconds[store] = reading + max(seconds, len(store.wanted) * outlook.mount_seconds) / store.drives
    outlook.work_per_drive_second = unread_work / max(sum(outlook.drive_seconds.values()), 1e-9)


def _stretch(project: Project, pool: Pool, age: float, left: float) -> float:
    """Longer jobs waste fewer starts, which an old project can afford. At the very end, slots are to spare."""
    usual = pool.job_seconds(project)
    if left < usual and age > 4 * usual:
        return max(SHORTEST_STRETCH, left / usual)
    return max(1.0, min(JOB_PER_AGE * age, JOB_PER_TIME_LEFT * left) / usual) if pool.capacity else 1.0
