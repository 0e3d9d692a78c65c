"""What `samrm sam` says to the station."""

from typing import Annotated

from msgspec import Meta, Struct

from samrm_bs.protocol import MOST_ATTEMPTS

PROJECT_NAME = r"(?![0-9]+\Z)[A-Za-z0-9_][A-Za-z0-9_.+@:=-]{0,254}"


class SamStart(Struct, kw_only=True):
    dataset: str
    token_hash: str
    attempts: Annotated[int, Meta(ge=1, le=MOST_ATTEMPTS)]
    needs_network: bool
    group: str | None
    mode: str | None
