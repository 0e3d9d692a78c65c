"""The accounts of the cache: which file has space, and which unit is therefore coming or ready."""

import heapq
import itertools
from collections import OrderedDict
from collections.abc import Iterable, Mapping

from samrm_bs.policy.messages import Action, Evict, FileFacts, Forget
from samrm_bs.policy.model import SHARED, File, FileState, Project, Store, Unit, UnitState, Volume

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
        self.spare_bytes = 0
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
            unit.absent += file.state is FileState.ABSENT
            unit.missing += file.state is not FileState.PRESENT
        return unit

    def drop_unit(self, unit: Unit) -> None:
        self.move(unit, UnitState.ASIDE)
        for file in unit.files:
            file.units.remove(unit)
            self._forget_if_unused(file)

    def queue(self, unit: Unit) -> None:
        """Put the unit into the state that its files give it."""
        if unit.absent:
            self.move(unit, UnitState.WANTED)
        else:
            self.move(unit, UnitState.COMING if unit.missing else UnitState.READY)

    def cost(self, unit: Unit) -> int:
        """Return the room that reserving this unit would take."""
        return sum(file.size for file in unit.files if file.state is FileState.ABSENT or file in self.spare)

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
        while self.used + size > self.capacity and self.spare:
            victim = next(iter(self.spare))
            self._actions.append(Evict(victim.key))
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
        unit.state = state
        self._enter(unit)
        self.touched[project] = None
        if change:
            self._claim(unit.files, change)
            project.claimed_bytes += change * unit.size
            if unit.index != SHARED:
                project.claimed += change
                if not project.claimed:
                    project.waiting_since = self.now

    def _leave(self, unit: Unit) -> None:
        project, volume = unit.project, unit.volume
        if unit.state is UnitState.READY:
            project.ready.pop(unit.index, None)
        elif volume is not None:
            counts = project.wanted if unit.state is UnitState.WANTED else project.coming
            counts[volume] -= 1
            if not counts[volume]:
                del counts[volume]
                if unit.state is UnitState.WANTED:
                    del volume.backlog[project]
            unit.volume = None

    def _enter(self, unit: Unit) -> None:
        project = unit.project
        if unit.state is UnitState.READY and unit.index != SHARED:
            if not project.ready:
                project.waiting_since = self.now
            project.ready[unit.index] = unit
        elif unit.state is UnitState.WANTED:
            first = next(file for file in unit.files if file.state is FileState.ABSENT)
            unit.volume = first.volume
            project.wanted[first.volume] = project.wanted.get(first.volume, 0) + 1
            entry = (first.position, first.key, next(self._serial), unit)
            heapq.heappush(first.volume.backlog.setdefault(project, []), entry)
        elif unit.state is UnitState.COMING:
            unit.volume = next(file for file in unit.files if file.state is not FileState.PRESENT).volume
            project.coming[unit.volume] = project.coming.get(unit.volume, 0) + 1

    def _claim(self, files: Iterable[File], change: int) -> None:
        for file in files:
            file.claims += change
            self._sort_spare(file)

    def _sort_spare(self, file: File) -> None:
        is_spare = file.state is FileState.PRESENT and not file.claims
        if is_spare and file not in self.spare:
            self.spare[file] = None
            self.spare_bytes += file.size
        elif not is_spare and file in self.spare:
            del self.spare[file]
            self.spare_bytes -= file.size

    def _forget_if_unused(self, file: File) -> None:
        if file.state is FileState.ABSENT and not file.units:
            del self.files[file.key]
            self._actions.append(Forget(file.key))
