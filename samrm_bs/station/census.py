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

log = logging.getLogger(__name__)


class Census:
    def __init__(
        self, stores: Mapping[str, Store], copies: Copies, cache: Cache, is_on_a_peer: Callable[[FileRecord], bool]
    ) -> None:
        self.troubles: dict[str, str] = {}  # by store: why it could not be asked
        self.is_on_a_peer = is_on_a_peer
        self._stores = stores
        self._copies = copies
        self._cache = cache
        self._online: dict[str, bool] = {}

    async def ask_about(self, files: Iterable[FileRecord]) -> None:
        sources = defaultdict(list)
        for file in files:
            if file.store:
                sources[file.store].append(file.source)
        await asyncio.gather(*(self._ask(store, some) for store, some in sources.items()))

    async def _ask(self, store: str, sources: list[str]) -> None:
        try:
            self._online.update(await self._stores[store].online(sources))
        except (FetchError, StoreDown) as error:
            log.warning("the store %s does not tell which files are on disk: %s", store, error)
            self.troubles[store] = str(error)

    def is_cached(self, file: FileRecord) -> bool:
        held = (self._cache.files.get(key) for key in self._copies.keys_of(file))
        return any(copy and copy.state is FileState.PRESENT for copy in held)

    def is_online(self, file: FileRecord) -> bool:
        """Whether its store has said so."""
        return bool(self._online.get(file.source))

    def is_offline(self, file: FileRecord) -> bool:
        """Whether its store has said so."""
        return self._online.get(file.source) is False

    def needs_no_tape(self, file: FileRecord) -> bool:
        if file.store is None or self.is_online(file) or self.is_on_a_peer(file):
            return True
        has_lapsed = self.is_offline(file) and not self._copies.is_copied(file)
        return self.is_cached(file) and not has_lapsed
