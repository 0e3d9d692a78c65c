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
from samrm_bs.station.sources import needs
from samrm_bs.station.staging import Stager

RECALL_COST, LOOK_EVERY = 10, 5.0
PATIENCE, AVOIDED_FOR = 10.0, 600.0  # with a store that is down


def _move(unit: UnitRecord, store: str | None) -> None:
    """A file and its index stay side by side, where they can."""
    for place, file in enumerate(unit.files):
        if there := next((one for one in file.all_replicas() if one.store == store and not one.has_failed), None):
            unit.files[place] = there.leading(file.all_replicas())


class Replicas:
    def __init__(
        self, books: Books, policy: Policy, stager: Stager, new_census: Callable[[], Census], settle: Callable[[], None]
    ) -> None:
        self._books = books
        self._policy = policy
        self._stager = stager
        self._new_census = new_census
        self._settle = settle
        self._looked_at = 0.0
        self._down_since: dict[str, float] = {}
        self._left_at: dict[str | None, float] = {}

    async def choose(self, units: Iterable[UnitRecord], shared: list[FileRecord]) -> None:
        with_choice = [unit for unit in units if any(file.replicas for file in unit.files)]
        config, census = self._books.config, self._new_census()
        replicas = (one for unit in with_choice for file in unit.files for one in file.all_replicas())
        await census.ask_about(replicas, in_a_hurry=True)
        beside = needs(config, shared)
        for unit in with_choice:
            size = unit.size
            for place, file in enumerate(unit.files):
                roomy = [
                    one
                    for one in file.all_replicas()
                    if all(size + beside[d] <= config.capacity(d) for d in needs(config, [one]))
                ]
                ranked = sorted(roomy or file.all_replicas(), key=lambda one: self._rank(config, census, one))
                unit.files[place] = ranked[0].leading(ranked)
            _move(unit, unit.files[0].store)

    def _rank(self, config: Config, census: Census, file: FileRecord) -> tuple[bool, bool, float]:
        cost = config.stores[file.store or ""].cost + RECALL_COST * (not census.needs_no_tape(file))
        cost = (census.peer_cost(file) or 0.0) if census.comes_from_a_peer(file) else cost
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
        unit.files[place] = other.leading(file.all_replicas())
        _move(unit, other.store)
        self._offer(project, [unit])
        return True

    def review(self) -> None:
        self._leave_stores_that_are_down()
        if time.monotonic() - self._looked_at > LOOK_EVERY:
            self._looked_at = time.monotonic()
            for project in self._books.projects.values():
                if project.in_policy and project.record.has_replicas:
                    self._take_what_has_come(project)
            self._settle()

    def _take_what_has_come(self, project: Project) -> None:
        """A recall that is under way must not keep a job from a replica that has been cached since."""
        census, files, moved = self._new_census(), self._policy.cache.files, {}
        for key in (key for store in self._books.config.stores for key in self._stager.fetching(store)):
            for planned in files[key].units:
                if planned.project.id == project.record.id and planned.state is UnitState.COMING and planned.index >= 0:
                    unit = project.units[planned.index]
                    for place, file in enumerate(unit.files):
                        if file.key == key and (cached := next(filter(census.is_cached, file.replicas), None)):
                            unit.files[place], moved[unit.index] = cached.leading(file.all_replicas()), unit
        self._offer_again(project, list(moved.values()))

    def _leave_stores_that_are_down(self) -> None:
        now = time.monotonic()
        down = (store for store in self._books.config.stores if self._stager.is_held_up(store))
        self._down_since = {store: self._down_since.get(store, now) for store in down}
        for store in [store for store, since in self._down_since.items() if now - since > PATIENCE]:
            self._down_since[store] = self._left_at[store] = now
            for project in self._books.projects.values():
                if project.in_policy and project.record.has_replicas:
                    self._leave(project, store)
            self._settle()
            # Or they would keep their space until the store is back.
            self._books.events += self._stager.withdraw_unclaimed(store, self._policy.cache)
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
        self._offer_again(project, moved)

    def _offer_again(self, project: Project, units: list[UnitRecord]) -> None:
        if units:
            self._books.tell(m.UnitsWithdrawn(project.record.id, [unit.index for unit in units]))
            self._offer(project, units)

    def _offer(self, project: Project, units: list[UnitRecord]) -> None:
        lifecycle.bind(self._books, project, units)
        lifecycle.offer(self._books, project, units)
