"""What the station asks of a store."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from samrm_bs.config import StoreSettings
from samrm_bs.stores.errors import FetchError
from samrm_bs.stores.hints import Hints
from samrm_bs.stores.outage import Outage


@dataclass(frozen=True, slots=True)
class Request:
    source: str
    dest: str | None  # None when the store brings files online in place
    volume: str | None
    position: int


@dataclass(frozen=True, slots=True)
class Facts:
    size: int
    stamp: str = ""  # changes when the file is rewritten
    checksum: str | None = None


class Store(ABC):
    """Its calls raise FetchError for one file's trouble, and StoreDown for the whole store's."""

    Settings: ClassVar[type[StoreSettings]]

    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings
        self.outage = Outage()
        self._hints = Hints(settings.hints) if settings.hints else None

    def locate(self, source: str) -> tuple[str, int] | None:
        """Return the file's volume and position, if they are known. Runs in a thread."""
        return self._hints.place(source) if self._hints else None

    async def inspect(self, sources: Sequence[str]) -> dict[str, Facts | FetchError]:
        """Ask a store whose root is a URL about these files."""
        return {}

    @abstractmethod
    async def fetch(self, request: Request) -> None:
        """Return once the file is online. Called for many files at once, in the best order to read them."""

    def keep(self, source: str) -> None:  # noqa: B027
        """Go on pinning a file that was brought online in place before the station's restart."""

    async def release(self, source: str) -> None:  # noqa: B027
        """Let go of a file that was brought online in place."""

    async def close(self) -> None:  # noqa: B027
        """The station stops."""

    def counters(self) -> dict[str, int]:
        """Return what the store itself has counted, for `samrm status`."""
        return {}
