"""The copies that this station has to offer, and the changes that each listening peer has yet to hear."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Iterable
from dataclasses import dataclass, field

from samrm_bs.peers import messages as p

GATHERED_FOR = 0.05


@dataclass(eq=False)
class _Listener:
    stores: Collection[str]
    unheard: dict[p.Tag, bool] = field(default_factory=dict)  # whether it is held now
    has_news: asyncio.Event = field(default_factory=asyncio.Event)


class Shelf:
    def __init__(self, stores: Iterable[str]) -> None:
        self._keys: dict[str, dict[p.Tag, str]] = {store: {} for store in stores}
        self._listeners: set[_Listener] = set()

    def key_of(self, version: p.Version) -> str | None:
        return self._keys[version.store].get(version.tag())

    def put(self, version: p.Version, key: str) -> None:
        self._keys[version.store][tag := version.tag()] = key
        self._announce(version.store, tag, True)

    def take(self, version: p.Version, key: str) -> None:
        if self._keys[version.store].get(tag := version.tag()) == key:
            del self._keys[version.store][tag]
            self._announce(version.store, tag, False)

    def _announce(self, store: str, tag: p.Tag, is_held: bool) -> None:
        for listener in self._listeners:
            if store in listener.stores:
                listener.unheard[tag] = is_held
                listener.has_news.set()

    @contextlib.asynccontextmanager
    async def news(self, stores: Collection[str]) -> AsyncIterator[AsyncIterator[p.News]]:
        """All that is held now, and then the changes, without end."""
        self._listeners.add(listener := _Listener(stores))
        try:
            yield self._tell(listener)
        finally:
            self._listeners.remove(listener)

    async def _tell(self, listener: _Listener) -> AsyncIterator[p.News]:
        for store in listener.stores:
            for some in _in_parts(list(self._keys[store])):
                yield p.News(some, is_catching_up=True)
        while True:
            listener.has_news.clear()
            unheard, listener.unheard = listener.unheard, {}
            for some in _in_parts(list(unheard)) if unheard else [[]]:
                yield p.News([tag for tag in some if unheard[tag]], [tag for tag in some if not unheard[tag]])
            await asyncio.sleep(GATHERED_FOR)
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(listener.has_news.wait(), p.PULSE)


def _in_parts(tags: list[p.Tag]) -> Iterable[list[p.Tag]]:
    return (tags[start : start + p.TAGS_AT_ONCE] for start in range(0, len(tags), p.TAGS_AT_ONCE))
