"""The accounts of the cache: which file has space, and which unit is therefore coming or ready."""

import heapq
import itertools
from collections.abc import Iterable

from samrm_bs.policy.messages import Action, Evict, FileFacts, Forget
from samrm_bs.policy.model import (
    SHARED,
    Backlog,
    Disk,
    File,
    FileState,
    Project,
    Shortage,
    Store,
    Unit,
    UnitState,
    Volume,
)
from samrm_bs.policy.rules import Rules

_CLAIMING = (UnitState.COMING, UnitState.READY, UnitState.LEASED)
_IN_FLIGHT = (FileState.RESERVED, FileState.REQUESTED)


def sizes_by_disk(files: Iterable[File]) -> dict[Disk, int]:
    sizes: dict[Disk, int] = {}
    for file in files:
        sizes[file.disk] = sizes.get(file.disk, 0) + file.size
    return sizes


class Cache:
    """A unit claims its files as soon as all of them have space, whichever project that was found for.

    So one read serves every project, and a unit that is only partly on disk never blocks eviction.
    """

    def __init__(self, rules: Rules, actions: list[Action]) -> None:
        self.own = Disk(None, rules.cache_bytes)
        staging = {name: Disk(name, capacity) for name, capacity in rules.own_bytes.items()}
        self.disks = [self.own, *staging.values()]
        self.stores = {name: Store(name, count, staging.get(name, self.own)) for name, count in rules.drives.items()}
        for store in self.stores.values():
            store.disk.stores.append(store)
        self.files: dict[str, File] = {}
        self.has_news = False  # of shared inputs, or of units that want space
        self.touched: dict[Project, None] = {}
        self.now = 0.0
        self._actions = actions
        self._serial = itertools.count()

    def file(self, facts: FileFacts) -> File:
        if facts.key not in self.files:
            volume = self._volume(facts)
            self.files[facts.key] = File(facts.key, facts.size, volume, facts.position, volume.store.disk)
        return self.files[facts.key]

    def _volume(self, facts: FileFacts) -> Volume:
        store = self.stores[facts.store]
        if facts.volume not in store.volumes:
            store.volumes[facts.volume] = Volume(store, facts.volume)
        return store.volumes[facts.volume]

    def rehome(self, facts: FileFacts) -> None:
        if (file := self.files.get(facts.key)) is None:
            return
        if file.state is FileState.RESERVED:
            file.volume.reserved.remove(file)
            if not file.volume.reserved:
                del file.volume.store.needing_drive[file.volume]
        if file.state in _IN_FLIGHT:
            self.set_state(file, FileState.ABSENT)
        counted_here = [unit for unit in file.units if unit.first is file]
        for unit in counted_here:
            self._leave(unit)
        file.volume, file.position = self._volume(facts), facts.position
        for unit in counted_here:
            self._enter(unit, unit.state)
            self.touched[unit.project] = None

    def new_unit(self, project: Project, index: int, facts: Iterable[FileFacts]) -> Unit:
        unit = Unit(project, index, tuple(dict.fromkeys(map(self.file, facts))))
        for file in unit.files:
            file.units.append(unit)
            unit.size += file.size
            unit.absent += file.state is FileState.ABSENT
            unit.missing += file.state is not FileState.PRESENT
        return unit

    def drop_unit(self, unit: Unit) -> None:
        for file in unit.files:
            file.units.remove(unit)
        self.move(unit, UnitState.ASIDE)
        for file in unit.files:
            if not file.units and file in file.disk.spare_but_wanted:
                file.disk.spare[file] = file.disk.spare_but_wanted.pop(file)
            self._forget_if_unused(file)

    def queue(self, unit: Unit) -> None:
        """Put the unit into the state that its files give it."""
        if unit.absent:
            self.move(unit, UnitState.WANTED)
        else:
            self.move(unit, UnitState.COMING if unit.missing else UnitState.READY)

    def shortage(self, unit: Unit, home: Disk, burst: int = 0) -> Shortage | None:
        """Return what keeps the unit from being reserved. On `home` there must be room for `burst` at least."""
        costs = {home: 0}
        for file in unit.files:
            if file.state is FileState.ABSENT or self._is_spare(file):
                costs[file.disk] = costs.get(file.disk, 0) + file.size
        costs[home] = max(costs[home], burst)
        for disk, cost in costs.items():
            if cost > disk.room:
                return Shortage(disk, cost)
        return None

    def reserve(self, unit: Unit) -> None:
        """Give space to all files of a unit that has no shortage."""
        absent = [file for file in unit.files if file.state is FileState.ABSENT]
        self._claim(unit.files, 1)
        for disk, size in sizes_by_disk(absent).items():
            self.make_space(disk, size)
        for file in absent:
            file.volume.reserved.append(file)
            file.volume.store.needing_drive[file.volume] = None
            self.set_state(file, FileState.RESERVED)
        self._claim(unit.files, -1)

    def make_space(self, disk: Disk, size: int) -> None:
        while disk.used + size > disk.capacity and (disk.spare or disk.spare_but_wanted):
            victim = next(iter(disk.spare or disk.spare_but_wanted))
            reason = "no project wants it" if disk.spare else "no project can use it soon"
            self._actions.append(Evict(victim.key, reason))
            for unit in victim.units:
                unit.project.record(self.now, f"a file of it was evicted: {reason}")
            self.set_state(victim, FileState.ABSENT)

    def set_state(self, file: File, state: FileState) -> None:
        was, file.state = file.state, state
        absent = (state is FileState.ABSENT) - (was is FileState.ABSENT)
        missing = (was is FileState.PRESENT) - (state is FileState.PRESENT)
        pending = (state in _IN_FLIGHT) - (was in _IN_FLIGHT)
        file.disk.used -= absent * file.size
        file.volume.pending_files += pending
        file.volume.pending_bytes += pending * file.size
        self._sort_spare(file)
        for unit in file.units:
            unit.absent += absent
            unit.missing += missing
            if unit.state not in (UnitState.ASIDE, UnitState.LEASED):
                self.queue(unit)
        self._forget_if_unused(file)

    def move(self, unit: Unit, state: UnitState) -> None:
        if state is unit.state:
            return
        project = unit.project
        self._leave(unit)
        change = (state in _CLAIMING) - (unit.state in _CLAIMING)
        was, unit.state = unit.state, state
        self._enter(unit, was)
        self.touched[project] = None
        if unit.index == SHARED:
            self.has_news = True
        if change:
            self._claim(unit.files, change)
            if change > 0:
                unit.charge = sum(file.size / len(file.units) for file in unit.files)
            if unit.files:
                disk = unit.files[0].disk
                project.charged[disk] = project.charged.get(disk, 0.0) + change * unit.charge
            if project.cache_cap:
                project.cache_cap.held += change * unit.charge
                project.cache_cap.units += change * (unit.index != SHARED)
            if unit.index != SHARED:
                project.claimed += change
                if not project.claimed:
                    project.waiting_since = self.now

    def _leave(self, unit: Unit) -> None:
        project, first, unit.first = unit.project, unit.first, None
        if unit.state is UnitState.READY:
            project.ready_bytes -= unit.size if project.ready.pop(unit.index, None) else 0
        elif first is not None and unit.state is UnitState.WANTED:
            self._count_wanted(unit, first, -1)
            if not project.wanted[first.volume].units:
                del project.wanted[first.volume], first.volume.backlog[project]
                if not first.volume.backlog:
                    del first.volume.store.wanted[first.volume]
        elif first is not None:
            project.coming[first.volume] -= 1
            if not project.coming[first.volume]:
                del project.coming[first.volume]

    def _enter(self, unit: Unit, was: UnitState) -> None:
        project = unit.project
        if unit.state is UnitState.READY and unit.index != SHARED:
            if not project.ready:
                project.waiting_since = self.now
            project.ready[unit.index] = unit
            project.ready_bytes += unit.size
            project.arrivals += was is UnitState.COMING
        elif unit.state is UnitState.WANTED:
            first = unit.first = next(file for file in unit.files if file.state is FileState.ABSENT)
            if first.volume not in project.wanted:
                project.wanted[first.volume] = first.volume.backlog[project] = Backlog()
                first.volume.store.wanted[first.volume] = None
                self.has_news = True
            self._count_wanted(unit, first, 1)
            heapq.heappush(project.wanted[first.volume].heap, (first.position, first.key, next(self._serial), unit))
        elif unit.state is UnitState.COMING:
            first = unit.first = next(file for file in unit.files if file.state is not FileState.PRESENT)
            project.coming[first.volume] = project.coming.get(first.volume, 0) + 1

    @staticmethod
    def _count_wanted(unit: Unit, first: File, change: int) -> None:
        project, backlog = unit.project, unit.project.wanted[first.volume]
        backlog.units += change
        backlog.size += change * unit.size
        project.wanted_units += change
        project.wanted_bytes += change * unit.size
        first.wants += change
        if first.wants == (change > 0):
            first.volume.wanted_files += change
            first.volume.wanted_bytes += change * first.size

    def _claim(self, files: Iterable[File], change: int) -> None:
        for file in files:
            file.claims += change
            if file.claims == (change > 0):
                self._sort_spare(file)

    @staticmethod
    def _is_spare(file: File) -> bool:
        return file in file.disk.spare or file in file.disk.spare_but_wanted

    def _sort_spare(self, file: File) -> None:
        disk, is_spare = file.disk, file.state is FileState.PRESENT and not file.claims
        if is_spare == self._is_spare(file):
            return
        if is_spare:
            (disk.spare_but_wanted if file.units else disk.spare)[file] = None
        else:
            del (disk.spare if file in disk.spare else disk.spare_but_wanted)[file]
        disk.spare_bytes += file.size if is_spare else -file.size

    def _forget_if_unused(self, file: File) -> None:
        if file.state is FileState.ABSENT and not file.units:
            del self.files[file.key]
            self._actions.append(Forget(file.key))
