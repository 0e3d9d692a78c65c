"""What `Recalls` asks of a service that stages many files a call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from samrm_bs.stores.errors import FetchError


class TooMany(FetchError):
    """The request had more files than the server takes."""


class Forgotten(Exception):
    """The server no longer knows the request, as after its restart."""


class Unconfirmed(Exception):
    """Nothing new is online, and the server does not say that it has the request. It is repeated, ever more rarely."""


class Untold(Exception):
    """The server is up, but refuses to tell of the request. Its deadline runs on."""


class Tape(ABC):
    pins_by_request = False  # if so, a release leaves the pins of other requests alone

    @abstractmethod
    async def stage(self, sources: Sequence[str], priority: str) -> str:
        """Return the request's id."""

    @abstractmethod
    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        """Return the files that have failed, or with None that are online. Leave out those that are on their way."""

    @abstractmethod
    async def unpin(self, request: str, sources: Sequence[str]) -> None: ...

    async def cancel(self, request: str, sources: Sequence[str]) -> None:
        """Withdraw recalls that were not seen to end. `unpin` follows, since they may have."""
        return

    async def readable(self, sources: Sequence[str]) -> dict[str, bool]:
        """Like `Store.online`, for a service whose `query` tells of the request and not of the disks."""
        return {}
