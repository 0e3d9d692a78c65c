"""Read a file that has several replicas from the cheapest, and from the next when that fails."""

import time
from collections.abc import Callable, Iterable

from samrm_bs.config import Config
from samrm_bs.policy import messages as m
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.model import FileState, UnitState
from samrm_bs.station import lifecycle
from samrm_bs.station.books import Books, Project
from samrm_bs.station.census import Census
from samrm_bs.station.records import FileRecord, UnitRecord
from samrm_bs.station.staging import Stager

RECALL_COST = 10
PATIENCE, AVOIDED_FOR = 10.0, 600.0  # with a store that is down


def all_of(file: FileRecord) -> list[FileRecord]:
    return [file, *file.replicas]


def _lead_with(chosen: FileRecord, replicas: list[FileRecord]) -> FileRecord:
    for replica in replicas:
        replica.replicas = ()
    chosen.replicas = tuple(replica for replica in replicas if replica is not chosen)
    return chosen


def _move(unit: UnitRecord, store: str | None) -> None:
    """A file and its index stay side by side, where they can."""
    for place, file in enumerate(unit.files):
        if there := next((one for one in all_of(file) if one.store == store and not one.has_failed), None):
            unit.files[place] = _lead_with(there, all_of(file))


class Replicas:
    def __init__(self, books: Books, policy: Policy, stager: Stager, settle: Callable[[], None]) -> None:
        self._books = books
        self._policy = policy
        self._stager = stager
        self._settle = settle
        self._down_since: dict[str, float] = {}
        self._left_at: dict[str | None, float] = {}

    async def choose(self, units: Iterable[UnitRecord], census: Census) -> None:
        with_choice = [unit for unit in units if any(file.replicas for file in unit.files)]
        await census.ask_about(one for unit in with_choice for file in unit.files for one in all_of(file))
        config = self._books.config
        for unit in with_choice:
            for place, file in enumerate(unit.files):
                ranked = sorted(all_of(file), key=lambda one: self._rank(config, census, one))
                unit.files[place] = _lead_with(ranked[0], ranked)
            _move(unit, unit.files[0].store)

    def _rank(self, config: Config, census: Census, file: FileRecord) -> tuple[bool, bool, float]:
        cost = config.stores[file.store or ""].cost + RECALL_COST * (not census.needs_no_tape(file))
        return not census.is_cached(file), self._is_avoided(file.store) or file.store in census.troubles, cost

    def _is_avoided(self, store: str | None) -> bool:
        was_left = time.monotonic() - self._left_at.get(store, -AVOIDED_FOR) < AVOIDED_FOR
        return store in self._down_since or (was_left and self._stager.was_last_down(store or ""))

    def _next(self, file: FileRecord) -> FileRecord | None:
        usable = (one for one in file.replicas if not one.has_failed and one.store in self._books.config.stores)
        return min(usable, key=lambda one: self._is_avoided(one.store), default=None)

    def try_next(self, project: Project, index: int | None, key: str) -> bool:
        """The policy has dropped a unit whose file failed. Return whether it goes on with another replica."""
        if index is None:
            return False
        unit = project.units[index]
        place, file = next((place, file) for place, file in enumerate(unit.files) if file.key == key)
        file.has_failed = bool(file.replicas)
        if (other := self._next(file)) is None:
            return False
        unit.files[place] = _lead_with(other, all_of(file))
        _move(unit, other.store)
        self._offer(project, [unit])
        return True

    def leave_stores_that_are_down(self) -> None:
        now = time.monotonic()
        down = (store for store in self._books.config.stores if self._stager.is_held_up(store))
        self._down_since = {store: self._down_since.get(store, now) for store in down}
        for store in [store for store, since in self._down_since.items() if now - since > PATIENCE]:
            self._down_since[store] = self._left_at[store] = now
            for project in self._books.projects.values():
                if project.in_policy and project.record.has_replicas:
                    self._leave(project, store)
            self._settle()
            for key in self._stager.fetching(store):
                if not self._policy.cache.files[key].claims:  # or it would keep its space until the store is back
                    self._stager.withdraw(key)
                    self._books.tell(m.FileFailed(key))
            self._settle()

    def _leave(self, project: Project, store: str) -> None:
        moved, files = [], self._policy.cache.files
        for index, planned in self._policy.projects[project.record.id].units.items():
            if planned.state in (UnitState.WANTED, UnitState.COMING):
                unit = project.units[index]
                stuck = (f for f in unit.files if f.store == store and files[f.key].state is not FileState.PRESENT)
                others = (self._next(file) for file in stuck)
                if other := next((one for one in others if one and not self._is_avoided(one.store)), None):
                    _move(unit, other.store)
                    moved.append(unit)
        self._books.tell(m.UnitsWithdrawn(project.record.id, [unit.index for unit in moved]))
        self._offer(project, moved)

    def _offer(self, project: Project, units: list[UnitRecord]) -> None:
        lifecycle.bind(self._books, project, units)
        lifecycle.offer(self._books, project, units)
