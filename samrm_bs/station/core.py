"""The station: passes events to the policy and carries out its actions."""

import asyncio
import contextlib
import time
from typing import assert_never

from samrm_bs import plugins
from samrm_bs.config import Config, policy_rules
from samrm_bs.errors import StationDown
from samrm_bs.peers.borrowing import Borrowing
from samrm_bs.peers.download import PeerRequest
from samrm_bs.peers.sharing import Peers, source_names
from samrm_bs.policy import messages as m
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.model import FileState
from samrm_bs.station import charging, experience, leases, lifecycle, outcomes, pins, recording, restoring, room, supply
from samrm_bs.station.books import Books, Project
from samrm_bs.station.census import Census
from samrm_bs.station.copies import facts_of
from samrm_bs.station.gates import GateKeeper
from samrm_bs.station.ledger import Ledger
from samrm_bs.station.lookout import Lookout
from samrm_bs.station.permits import Permits
from samrm_bs.station.records import FileRecord
from samrm_bs.station.replicas import Replicas
from samrm_bs.station.staging import Stager
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.meter import Meter


class Station:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        room.give_size(config)
        self.config = config
        self.books = Books(config, ledger)
        self.stores: dict[str, Store] = {
            name: plugins.load(plugins.STORES, settings.kind)(settings) for name, settings in config.stores.items()
        }
        # Peers get free space first, since they will not keep their copies for ever.
        drives = dict.fromkeys(source_names(config), 1) | {name: store.drives for name, store in config.stores.items()}
        own_bytes = {name: config.capacity(name) for name, store in config.stores.items() if store.in_place}
        rules = policy_rules(config.cache.size, drives, config.groups, config.modes, own_bytes)
        self.policy = Policy(rules, source_names(config))
        self.permits = Permits(self.books, self.policy, self.settle, lambda store: self.stager.is_held_up(store))
        self.peers = Peers(self.books, self.policy.cache, self.permits.uplink, self.settle)
        self._sources: dict[str, Store] = {**self.stores, **self.peers.remotes}
        self.stager = Stager(self._sources, self.books, self._fetch_ended)
        self._borrowing = Borrowing(self.books, self.peers, self.stager, self.new_census, self.settle)
        self.replicas = Replicas(self.books, self.policy, self.stager, self.new_census, self.settle)
        self._lookout = Lookout(self.books, self.policy, self.new_census, self.settle)
        self.gates = {
            name: GateKeeper(self.books, name, self.settle)
            for name, batch in config.batch.items()
            if batch.model == "ii"
        }
        self.stopping = asyncio.Event()
        self.last_request = time.monotonic()
        self._fetch_error = ""
        self._alarm: asyncio.TimerHandle | None = None

    def restore(self) -> None:
        books = self.books
        room.leave_former_folder(books)
        on_disk = self.stager.take_stock()
        books.copies.adopt(on_disk)
        books.events += map(m.CopyFound, facts_of(on_disk))
        for record in list(books.records.values()):
            if not record.is_over:
                restoring.restore(books, record)
        self.settle()

    def new_census(self) -> Census:
        return Census(self.stores, self.books.copies, self.policy.cache, self.peers.homes.peer_cost)

    async def drop_purged(self, files: list[FileRecord]) -> None:
        await self._lookout.drop_purged(files)

    def settle(self, decide: bool = False) -> None:
        """Follow a change of the books through to all its consequences. Call it before the next await."""
        books = self.books
        while decide or books.events or books.lost or books.unsettled:
            if decide or books.events or books.lost:
                self._consult_policy()
                decide = False
                continue
            project, _ = books.unsettled.popitem()
            if project.record.id in books.projects:
                self._settle_project(project)

    def _consult_policy(self) -> None:
        books, files = self.books, self.policy.cache.files
        events, books.events = books.events, []
        # Several jobs may report the same loss, and only the first is news.
        for key in books.lost:
            if key in files and files[key].state is FileState.PRESENT:
                self.stager.evict(books.copies.known[key])
                events.insert(0, m.FileLost(key))
        books.lost.clear()
        self.peers.see_events(events)
        # Going on with another replica binds keys anew, so it must come after they are forgotten.
        for action in sorted(self.policy.handle(time.monotonic(), events), key=lambda a: isinstance(a, m.Abandon)):
            self._carry_out(action)
        if not books.events:
            self._review_pins()
        self.permits.policy_has_changed()
        if self._alarm:
            self._alarm.cancel()
        if self.policy.wake_at is not None:
            self._alarm = asyncio.get_running_loop().call_at(self.policy.wake_at + 0.001, self.settle, True)

    def _review_pins(self) -> None:
        for project in self.books.pinning:
            pins.review(self.books, self.policy, project)

    def _settle_project(self, project: Project) -> None:
        keeper = self.gates.get(project.record.batch)
        if project.record.state == "ending":
            experience.note(self.books, self.policy)
            recording.note_measurements(self.books, self.policy)
        lifecycle.end_if_due(self.books, project)
        if project.record.id in self.books.projects:
            supply.reconcile(self.books, project, may_submit=keeper is None or project.gate_is_set)
            if keeper:
                keeper.project_changed(project)

    def _carry_out(self, action: m.Action) -> None:
        books = self.books
        match action:
            case m.Assign():
                leases.assign(books, books.jobs[action.job], action.indexes)
            case m.Dismiss():
                leases.dismiss(books, books.jobs[action.job], action.reason)
            case m.Allow():
                if project := books.projects.get(action.project):
                    project.allowed = action.jobs
                    books.unsettled[project] = None
            case m.Fetch():
                self._fetch(action)
            case m.Evict():
                self.peers.evicted(action.key)
                self.stager.evict(books.copies.known[action.key])
            case m.Forget():
                is_wanted_again = action.key in self.policy.cache.files  # by a later event
                if not is_wanted_again and (file := books.copies.known.pop(action.key, None)):
                    self.peers.homes.forget(file)
            case m.Abandon():
                project = books.projects[action.project]
                if not self.replicas.try_next(project, action.index, action.key):
                    outcomes.abandon(books, project, action.index, action.key, self._fetch_error)
            case _:
                assert_never(action)

    def _fetch(self, action: m.Fetch) -> None:
        """A file is requested for the most urgent of the projects that want it."""
        store, requests = self._sources[action.store], dict[str, Request]()
        for key in action.keys:
            project = max((unit.project for unit in self.policy.cache.files[key].units), key=lambda p: p.priority)
            file, mode = self.books.copies.known[key], project.owner.mode
            file.brought_for = self.books.records[project.id].uid
            priority = store.priority(mode, charging.level(self.config, mode))
            spend = self.permits.pace(tuple(store.settings.uses), project.owner, self.policy.cache.files[key].volume)
            meter = Meter(spend, file.size) if spend else None
            if action.store in self.peers.remotes:
                requests[key] = PeerRequest(file.source, None, None, 0, meter=meter, file=file, owner=project.owner)
            else:
                requests[key] = Request(file.source, None, file.volume, file.position, priority, meter)
        (self._borrowing if action.store in self.peers.remotes else self.stager).fetch(action.store, requests)

    def _fetch_ended(self, store: str, key: str, error: str | None) -> None:
        if store in self.peers.remotes:
            self.books.tell(self._borrowing.ended(store, key, error))
            error = None
        else:
            self._fetch_error = error or ""
            self.books.tell(m.FileStaged(key) if error is None else m.FileFailed(key))
        if error is not None:
            self.settle()
        elif len(self.books.events) == 1:  # files that arrive together are decided on together
            asyncio.get_running_loop().call_soon(self.settle)

    async def look_before_start(self, project: Project) -> None:
        await self._lookout.look(project)

    async def keep_house(self) -> None:
        watcher = room.Room(self.books, self.policy, self.stager, self.settle)
        await asyncio.gather(
            self._keep_time(), watcher.keep_watching(), self._lookout.keep_looking(), self._borrowing.run()
        )

    async def _keep_time(self) -> None:
        """Expire leases and pins, and write out changes that no request has waited for."""
        while True:
            await asyncio.sleep(min(1.0, self.config.station.lease / 4))
            self.replicas.review()
            self._borrowing.leave_stores_that_are_down()
            self.settle()
            self._borrowing.drop_unwanted(self.policy.cache)
            self.settle()
            self._review_pins()
            leases.expire(self.books)
            self.settle()
            with contextlib.suppress(StationDown):
                await self.books.ledger.commit()
