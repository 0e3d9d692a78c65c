"""Find out where files lie now, with no recall."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from samrm_bs.policy.cache import Cache
from samrm_bs.policy.model import FileState
from samrm_bs.station.copies import Copies
from samrm_bs.station.records import FileRecord
from samrm_bs.stores.base import Store
from samrm_bs.stores.errors import FetchError, StoreDown

PATIENCE, PATIENCE_FOR_EACH_FILE = 10.0, 0.005
log = logging.getLogger(__name__)


class Census:
    def __init__(
        self, stores: Mapping[str, Store], copies: Copies, cache: Cache, peer_cost: Callable[[FileRecord], float | None]
    ) -> None:
        self.troubles: dict[str, str] = {}  # by store: why it could not be asked
        self.peer_cost = peer_cost
        self._stores = stores
        self._copies = copies
        self._cache = cache
        self._online: dict[str, bool] = {}

    async def ask_about(self, files: Iterable[FileRecord], in_a_hurry: bool = False) -> None:
        sources = defaultdict(list)
        for file in files:
            if file.store:
                sources[file.store].append(file.source)
        await asyncio.gather(*(self._ask(store, some, in_a_hurry) for store, some in sources.items()))

    async def _ask(self, store: str, sources: list[str], in_a_hurry: bool) -> None:
        try:
            async with asyncio.timeout(PATIENCE + PATIENCE_FOR_EACH_FILE * len(sources) if in_a_hurry else None):
                self._online.update(await self._stores[store].online(sources))
        except (FetchError, StoreDown, TimeoutError) as error:
            self.troubles[store] = str(error) or "it does not answer"
            log.warning("the store %s does not tell which files are on disk: %s", store, self.troubles[store])

    def purged(self, files: Iterable[FileRecord]) -> list[str]:
        """Return the keys of copies that have vanished. It blocks."""
        keys = (key for file in files if file.store for key in self._present_keys(file))
        return [key for key in keys if (copy := self._copies.known.get(key)) and not self._copies.is_intact(copy)]

    def _present_keys(self, file: FileRecord) -> list[str]:
        held = (self._cache.files.get(key) for key in self._copies.keys_of(file))
        return [copy.key for copy in held if copy and copy.state is FileState.PRESENT]

    def is_cached(self, file: FileRecord) -> bool:
        return bool(self._present_keys(file))

    def is_online(self, file: FileRecord) -> bool:
        """Whether its store has said so."""
        return bool(self._online.get(file.source))

    def is_offline(self, file: FileRecord) -> bool:
        """Whether its store has said so."""
        return self._online.get(file.source) is False

    def comes_from_a_peer(self, file: FileRecord) -> bool:
        if file.store is None or (cost := self.peer_cost(file)) is None or self.is_cached(file):
            return False
        return not self.is_online(file) or cost < self._stores[file.store].settings.cost

    def needs_no_tape(self, file: FileRecord) -> bool:
        if file.store is None or self.is_online(file) or self.peer_cost(file) is not None:
            return True
        has_lapsed = self.is_offline(file) and not self._copies.is_copied(file)
        return self.is_cached(file) and not has_lapsed
