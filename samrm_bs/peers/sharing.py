"""The station's side of its peers: keep the policy's sources, and what is offered to others, up to date."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any

from samrm_bs.broker.uplink import Uplink
from samrm_bs.config import Config
from samrm_bs.errors import SamError
from samrm_bs.peers.directory import Directory
from samrm_bs.peers.homes import Homes
from samrm_bs.peers.messages import TAGS_AT_ONCE, Tag, Version
from samrm_bs.peers.remote import FIRST_CONTACT, Remote
from samrm_bs.peers.shelf import Shelf
from samrm_bs.policy import messages as m
from samrm_bs.policy.cache import Cache
from samrm_bs.station.books import Books

BREATH = 0.002  # between parts of a long task, for replies


def source_name(peer: str) -> str:
    """Return a peer's name in the policy, which no store can have."""
    return f"peer {peer}"


def source_names(config: Config) -> list[str]:
    return list(map(source_name, config.peers))


class Peers:
    def __init__(self, books: Books, cache: Cache, uplink: Uplink | None, settle: Callable[[], None]) -> None:
        config = books.config
        self.directory = Directory(uplink) if uplink and config.peers else None
        self.remotes: dict[str, Remote] = {}
        if self.directory:
            if self.directory.own_name in config.peers:
                raise SamError(f"[peers.{self.directory.own_name}] names this station itself")
            self.remotes = {source_name(n): Remote(n, config, self.directory, self._changed) for n in config.peers}
            self.directory.publish({})
        self.shared = {store for peer in config.peers.values() for store in peer.stores}
        self.shelf = Shelf(self.shared)
        self.homes = Homes(books, cache, self.remotes)
        self._books = books
        self._settle = settle

    def remote(self, name: str) -> Remote:
        return self.remotes[source_name(name)]

    async def first_contact(self) -> None:
        """Give the peers that are up a moment to tell what they hold, before any tape is asked for."""
        if (directory := self.directory) is None:
            return
        for remote in self.remotes.values():
            if fault := directory.fault_of(remote.settings.uses):
                raise SamError(f"[peers.{remote.name}] {fault}")
        up = [remote for remote in self.remotes.values() if (card := directory.card(remote.name)) and card.hosts]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(FIRST_CONTACT):
                while not all(remote.has_caught_up for remote in up):
                    await asyncio.sleep(0.02)

    def see_events(self, events: list[m.Event]) -> None:
        """Call it just before the policy hears them."""
        for event in events if self.remotes else ():
            match event:
                case m.UnitsAdded():
                    for unit in event.units:
                        for facts in unit.files:
                            self.homes.enter(facts)
                case m.ProjectAdded():
                    for facts in event.shared:
                        self.homes.enter(facts)
                case m.CopyFound():
                    self.homes.enter(event.file)
                    self._shelve(self.shelf.put, event.file.key)
                case m.FileStaged():
                    self._shelve(self.shelf.put, event.key)
                case m.FileLost():
                    self.evicted(event.key)

    def evicted(self, key: str) -> None:
        self._shelve(self.shelf.take, key)

    def _shelve(self, change: Callable[[Version, str], None], key: str) -> None:
        if (file := self._books.copies.known[key]).store in self.shared:
            change(Version.of(file), key)

    async def _changed(self, tags: Iterable[Tag]) -> None:
        rest = iter(tags)
        while some := list(islice(rest, TAGS_AT_ONCE)):
            self._settle()  # the policy may have yet to hear of some of these files
            if moves := self.homes.moves(some):
                self._books.tell(m.FilesMoved(moves))
                self._settle()
            await asyncio.sleep(BREATH if moves else 0)

    def status(self) -> dict[str, Any]:
        return {r.name: {"trouble": r.trouble, "counters": r.counters()} for r in self.remotes.values()}

    def notes(self, stores: set[str | None]) -> list[str]:
        troubled = (
            remote for remote in self.remotes.values() if remote.trouble and not stores.isdisjoint(remote.roots)
        )
        return [f"Trouble with the peer {remote.name}: {remote.trouble}." for remote in troubled]
