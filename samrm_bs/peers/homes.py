"""Where each file that the policy knows should come from: the cheapest peer that holds it, or else its store."""

from collections.abc import Iterable, Mapping

from samrm_bs.peers.messages import Tag, Version
from samrm_bs.peers.remote import Remote
from samrm_bs.policy.cache import Cache
from samrm_bs.policy.messages import FileFacts
from samrm_bs.policy.model import FileState
from samrm_bs.station.books import Books
from samrm_bs.station.copies import facts_of
from samrm_bs.station.records import FileRecord
from samrm_bs.station.replicas import RECALL_COST

Ranked = list[tuple[str, Remote]]  # by their names in the policy, the cheapest first


class Homes:
    def __init__(self, books: Books, cache: Cache, remotes: Mapping[str, Remote]) -> None:
        self._known = books.copies.known
        self._cache = cache
        self._keys: dict[Tag, tuple[str, ...]] = {}
        self._shunned: dict[str, set[str]] = {}  # by key: the peers whose copies were no good
        ranked = sorted(remotes.items(), key=lambda pair: pair[1].settings.cost)
        self._ranked: dict[str | None, Ranked] = {
            name: [(n, r) for n, r in ranked if name in r.roots and r.settings.cost < store.cost + RECALL_COST]
            for name, store in books.config.stores.items()
        }

    def peer_cost(self, file: FileRecord) -> float | None:
        """Return that of the cheapest peer that holds the file."""
        if not (ranked := self._ranked.get(file.store)):
            return None
        tag = Version.of(file).tag()
        return next((remote.settings.cost for _, remote in ranked if tag in remote.holds), None)

    def enter(self, facts: FileFacts) -> None:
        """Direct a file that the policy is about to hear of."""
        if self._ranked[facts.store] and facts.key not in self._cache.files:
            tag = Version.of(file := self._known[facts.key]).tag()
            if facts.key not in (keys := self._keys.get(tag, ())):
                self._keys[tag] = (*keys, facts.key)
            if peer := self._peer_for(file, tag):
                facts.store, facts.volume, facts.position = peer, None, 0

    def forget(self, file: FileRecord) -> None:
        if self._ranked.get(file.store):
            tag = Version.of(file).tag()
            if others := tuple(key for key in self._keys.pop(tag, ()) if key != file.key):
                self._keys[tag] = others
            self._shunned.pop(file.key, None)

    def shun(self, key: str, peer: str) -> None:
        self._shunned.setdefault(key, set()).add(peer)

    def best(self, key: str) -> FileFacts:
        file = self._known[key]
        peer = self._peer_for(file, Version.of(file).tag())
        return FileFacts(key, file.size, peer) if peer else facts_of([file])[0]

    def moves(self, tags: Iterable[Tag]) -> list[FileFacts]:
        """A request that has been made is left to run."""
        files = (self._cache.files.get(key) for tag in tags for key in self._keys.get(tag, ()))
        pairs = ((file, self.best(file.key)) for file in files if file and file.state is not FileState.REQUESTED)
        return [best for file, best in pairs if best.store != file.volume.store.name]

    def _peer_for(self, file: FileRecord, tag: Tag) -> str | None:
        for name, remote in self._ranked[file.store]:
            if tag in remote.holds and name not in self._shunned.get(file.key, ()):
                return name
        return None
