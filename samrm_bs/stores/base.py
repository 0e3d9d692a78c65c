"""What the station asks of a store."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from samrm_bs.config import StoreSettings


class FetchError(Exception):
    """One file could not be brought online. The message gives the store's own words."""


@dataclass(frozen=True, slots=True)
class Request:
    source: str
    dest: str | None  # None when the store brings files online in place
    volume: str | None
    position: int


class Store(ABC):
    Settings: ClassVar[type[StoreSettings]]

    def __init__(self, settings: StoreSettings) -> None:
        self.settings = settings

    def locate(self, source: str) -> tuple[str, int] | None:
        """Return the file's volume and position, if the store tells them. Runs in a thread."""
        return None

    @abstractmethod
    async def fetch(self, request: Request) -> None:
        """Return once the file is online. Called for many files at once, in the best order to read them."""

    async def release(self, source: str) -> None:  # noqa: B027
        """Let go of a file that was brought online in place."""

    def counters(self) -> dict[str, int]:
        """Return what the store itself has counted, for `samrm status`."""
        return {}
