"""The accounts of the cache: which file has space, and which unit is therefore coming or ready."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from samrm_bs.policy.messages import Action, Evict, FileFacts, Forget
from samrm_bs.policy.model import SHARED, Backlog, File, FileState, Project, Store, Unit, UnitState, Volume

_CLAIMING = (UnitState.COMING, UnitState.READY, UnitState.LEASED)
_IN_FLIGHT = (FileState.RESERVED, FileState.REQUESTED)


class Cache:
    """A unit claims its files as soon as all of them have space, whichever project that was found for.

    So one read serves every project, and a unit that is only partly on disk never blocks eviction.
    """

    def __init__(self, capacity: int, drives: Mapping[str, int], actions: list[Action]) -> None:
        self.capacity = capacity
        self.stores = {name: Store(name, count) for name, count in drives.items()}
        self.files: dict[str, File] = {}
        self.used = 0
        self.spare: OrderedDict[File, None] = OrderedDict()  # on disk and unclaimed, oldest first
        self.spare_but_wanted: OrderedDict[File, None] = OrderedDict()  # as by a paused project; these go last
        self.spare_bytes = 0
        self.has_news = False  # of shared inputs, or of units that want space
        self.touched: dict[Project, None] = {}
        self.now = 0.0
        self._actions = actions
        self._serial = itertools.count()

    @property
    def room(self) -> int:
        return self.capacity - self.used + self.spare_bytes

    def file(self, facts: FileFacts) -> File:
        if facts.key not in self.files:
            store = self.stores[facts.store]
            if facts.volume not in store.volumes:
                store.volumes[facts.volume] = Volume(store, facts.volume)
            self.files[facts.key] = File(facts.key, facts.size, store.volumes[facts.volume], facts.position)
        return self.files[facts.key]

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
            if not file.units and file in self.spare_but_wanted:
                self.spare[file] = self.spare_but_wanted.pop(file)
            self._forget_if_unused(file)

    def queue(self, unit: Unit) -> None:
        """Put the unit into the state that its files give it."""
        if unit.absent:
            self.move(unit, UnitState.WANTED)
        else:
            self.move(unit, UnitState.COMING if unit.missing else UnitState.READY)

    def cost(self, unit: Unit) -> int:
        """Return the room that reserving this unit would take."""
        return sum(file.size for file in unit.files if file.state is FileState.ABSENT or self._is_spare(file))

    def reserve(self, unit: Unit) -> None:
        """Give space to all files of a unit whose cost is within the room."""
        absent = [file for file in unit.files if file.state is FileState.ABSENT]
        self._claim(unit.files, 1)
        self.make_space(sum(file.size for file in absent))
        for file in absent:
            file.volume.reserved.append(file)
            file.volume.store.needing_drive[file.volume] = None
            self.set_state(file, FileState.RESERVED)
        self._claim(unit.files, -1)

    def make_space(self, size: int) -> None:
        while self.used + size > self.capacity and (self.spare or self.spare_but_wanted):
            victim = next(iter(self.spare or self.spare_but_wanted))
            reason = "no project wants it" if self.spare else "no project can use it soon"
            self._actions.append(Evict(victim.key, reason))
            for unit in victim.units:
                unit.project.record(self.now, f"a file of it was evicted: {reason}")
            self.set_state(victim, FileState.ABSENT)

    def set_state(self, file: File, state: FileState) -> None:
        was, file.state = file.state, state
        absent = (state is FileState.ABSENT) - (was is FileState.ABSENT)
        missing = (was is FileState.PRESENT) - (state is FileState.PRESENT)
        pending = (state in _IN_FLIGHT) - (was in _IN_FLIGHT)
        self.used -= absent * file.size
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
            project.charged_bytes += change * unit.charge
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
            project.ready.pop(unit.index, None)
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

    def _is_spare(self, file: File) -> bool:
        return file in self.spare or file in self.spare_but_wanted

    def _sort_spare(self, file: File) -> None:
        is_spare = file.state is FileState.PRESENT and not file.claims
        if is_spare == self._is_spare(file):
            return
        if is_spare:
            (self.spare_but_wanted if file.units else self.spare)[file] = None
        else:
            del (self.spare if file in self.spare else self.spare_but_wanted)[file]
        self.spare_bytes += file.size if is_spare else -file.size

    def _forget_if_unused(self, file: File) -> None:
        if file.state is FileState.ABSENT and not file.units:
            del self.files[file.key]
            self._actions.append(Forget(file.key))
