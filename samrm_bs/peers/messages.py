"""What peers say to each other."""

import hashlib
from typing import Annotated

from msgspec import Meta, Struct

from samrm_bs.station.records import FileRecord

NEWS_PATH, COPY_PATH = "/v1/peers/news", "/v1/peers/copy"
CHECKSUM_HEADER = "Samrm-Checksum"
TAGS_AT_ONCE = 1000  # so that neither station keeps its own callers waiting
PULSE = 1.0  # there is news at least this often, if only an empty one
Tag = bytes


class Version(Struct, frozen=True, array_like=True):
    """What makes two stations' copies the same."""

    store: str
    source: str
    size: int
    stamp: str

    @classmethod
    def of(cls, file: FileRecord) -> "Version":
        return cls(file.store or "", file.source, file.size, file.stamp)

    def tag(self) -> Tag:
        """A tag tells no name, and a copy is given only to one who knows the name."""
        return hashlib.blake2b(
            ascii((self.store, self.source, self.size, self.stamp)).encode(), digest_size=16
        ).digest()


class Greeting(Struct):
    """The first message, in JSON. News follows, in MessagePack."""

    roots: dict[str, str] = {}  # of the stores that are shared with the caller
    refusal: str = ""


class News(Struct, array_like=True):
    held: list[Tag] = []
    gone: list[Tag] = []
    is_catching_up: bool = False  # more of what it held at the start is to come


class Card(Struct, frozen=True):
    key: Annotated[str, Meta(pattern=r"\A[0-9a-f]{64}\Z")]
    hosts: tuple[Annotated[str, Meta(pattern=r"\A[\w.:-]+\Z")], ...] = ()  # none until its port is open
    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    fingerprint: Annotated[str, Meta(pattern=r"\A([0-9a-f]{64})?\Z")] = ""
