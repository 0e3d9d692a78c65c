"""What the station and a transfer job tell each other, as files in a folder that only the station's account can enter.

So a job needs no token and no way to the station's port, and taking its folder away cuts it off for good.
"""

import os
import time
from typing import Any, Generic, TypeVar

from msgspec import Struct

from samrm_bs import wire
from samrm_bs.stores import errors
from samrm_bs.transfer.checking import Expected

BRIEF, TO_JOB, FROM_JOB = "brief", "orders", "news"
SHORTEST_GAP, LONGEST_GAP = 0.02, 1.0
Sent = TypeVar("Sent")
Received = TypeVar("Received")


class Brief(Struct):
    settings: dict[str, Any]  # of the store
    lease: float  # after so long a silence, each side gives the other up


class Order(Struct, array_like=True):
    copy: Expected
    volume: str | None
    position: int
    priority: str


class Orders(Struct):
    new: list[Order] = []
    withdrawn: list[str] = []


class Failure(Struct):
    kind: str  # "OSError", or the name of a class in stores.errors
    words: str
    errno: int | None = None
    path: str | None = None

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        if isinstance(error, OSError):
            path = error.filename if isinstance(error.filename, str) else None
            return cls("OSError", error.strerror or str(error), error.errno, path)
        known = (kind for kind in type(error).__mro__ if kind.__module__ == errors.__name__)
        return cls(next(known, errors.FetchError).__name__, str(error) or repr(error))

    def error(self) -> Exception:
        if self.kind == "OSError":
            return OSError(self.errno, self.words, self.path) if self.errno else OSError(self.words)
        kind: type[Exception] = getattr(errors, self.kind, errors.FetchError)
        return kind(self.words)


class News(Struct):
    ended: dict[str, Failure | None] = {}  # by the copy's name
    outage: str = ""


class Mailbox(Generic[Sent, Received]):
    """One side's end. Its calls block. It never makes a folder, and raises FileNotFoundError once they are gone."""

    def __init__(self, outgoing: str, incoming: str, shape: type[Received], lease: float) -> None:
        self._outgoing = outgoing
        self._incoming = incoming
        self._shape = shape
        self._beat = min(5.0, lease / 4)
        self._sent = self._received = 0
        self._sent_at = float("-inf")

    @property
    def is_due(self) -> bool:
        """Whether it is time for a sign of life."""
        return time.monotonic() - self._sent_at > self._beat

    def send(self, letter: Sent) -> None:
        with open(draft := f"{self._outgoing}/draft", "w") as file:
            file.write(wire.encode(letter))
        os.rename(draft, f"{self._outgoing}/{self._sent}")
        self._sent, self._sent_at = self._sent + 1, time.monotonic()

    def receive(self) -> list[Received]:
        # NFS remembers that a name was missing, but looks at a folder afresh when it is listed.
        names, letters = set(os.listdir(self._incoming)), []
        while str(self._received) in names:
            with open(path := f"{self._incoming}/{self._received}", "rb") as file:
                letters.append(wire.decode(file.read(), self._shape))
            os.unlink(path)
            self._received += 1
        return letters


def gap_after(last_activity: float, lease: float) -> float:
    """Return how long to wait before the next look, which grows while nothing happens."""
    return min(max(SHORTEST_GAP, (time.monotonic() - last_activity) / 10), LONGEST_GAP, lease / 4)
