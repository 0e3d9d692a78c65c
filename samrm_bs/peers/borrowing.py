"""Carry out the policy's fetches from peers. A file that does not come that way goes back at no cost to it."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from samrm_bs.errors import shown
from samrm_bs.peers.messages import Version
from samrm_bs.peers.sharing import Peers
from samrm_bs.policy import messages as m
from samrm_bs.policy.cache import Cache
from samrm_bs.station.books import Books
from samrm_bs.station.census import Census
from samrm_bs.station.copies import facts_of
from samrm_bs.station.staging import Stager
from samrm_bs.stores.base import Request

log = logging.getLogger(__name__)


class Borrowing:
    def __init__(
        self, books: Books, peers: Peers, stager: Stager, new_census: Callable[[], Census], settle: Callable[[], None]
    ) -> None:
        self._books = books
        self._known = books.copies.known
        self._peers = peers
        self._stager = stager
        self._new_census = new_census
        self._settle = settle
        self._batches: asyncio.Queue[tuple[str, Mapping[str, Request]]] = asyncio.Queue()

    def fetch(self, source: str, requests: Mapping[str, Request]) -> None:
        self._batches.put_nowait((source, requests))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as batches:
            while True:
                batches.create_task(self._fetch(*await self._batches.get()))

    async def _fetch(self, source: str, requests: Mapping[str, Request]) -> None:
        """The peer was chosen as cheaper than tape. It may not be cheaper than the store's own disk."""
        cost, census = self._peers.remotes[source].settings.cost, self._new_census()
        stores = self._books.config.stores
        rivals = {name for name in stores if stores[name].cost <= cost and not self._stager.was_last_down(name)}
        files = [file for key in requests if (file := self._known[key]).store in rivals]
        await census.ask_about(files, in_a_hurry=True)
        online = {file.key: file for file in files if census.is_online(file)}
        if rest := {key: request for key, request in requests.items() if key not in online}:
            self._stager.fetch(source, rest)
        if online:
            self._books.tell(m.FilesMoved(facts_of(list(online.values()))))
            self._settle()

    def ended(self, source: str, key: str, error: str | None) -> m.Event:
        remote, file = self._peers.remotes[source], self._known[key]
        if error is None:
            remote.counts.update({"files fetched": 1, "bytes fetched": file.size})
            return m.FileStaged(key)
        remote.counts["misses"] += 1
        if Version.of(file).tag() in remote.holds:
            log.warning("the peer %s gave no good copy of %s: %s", remote.name, shown(file.source), error)
            self._peers.homes.shun(key, source)
        return m.FilesMoved([self._peers.homes.best(key)])

    def leave_stores_that_are_down(self) -> None:
        for store in filter(self._stager.is_held_up, self._peers.shared):
            moves = [best for best in map(self._peers.homes.best, self._stager.fetching(store)) if best.store != store]
            for facts in moves:
                self._stager.withdraw(store, facts.key)
            self._books.events += [m.FilesMoved(moves)] * bool(moves)

    def drop_unwanted(self, cache: Cache) -> None:
        """Unlike a tape's, a peer's copies can be called off, and they cost a link."""
        for source in self._peers.remotes:
            self._books.events += self._stager.withdraw_unclaimed(source, cache)
