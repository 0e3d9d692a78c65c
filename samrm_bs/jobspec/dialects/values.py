"""Values that several dialects spell alike."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import TypeVar

from samrm_bs.errors import SamError
from samrm_bs.protocol import MOST_FILES

T = TypeVar("T")


def parsed(flag: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    """`parse` raises a ValueError that completes the words "... is not"."""
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise SamError(f"{flag}: {text!r} is not {error}") from None


def indexes_of(spans: Iterable[range]) -> list[int]:
    indexes: set[int] = set()
    listed = 0
    for span in spans:
        listed += len(span)
        if listed > MOST_FILES:
            raise ValueError(f"within the limit of {MOST_FILES:,} indexes")
        indexes.update(span)
    return sorted(indexes)


def step_of(array: list[int]) -> int:
    return min((later - earlier for earlier, later in pairwise(array)), default=1)


def times(amount: int | None, factor: int) -> int | None:
    return amount * factor if amount else None


def divided(amount: int, parts: int) -> int:
    """Round up, so that the parts together are never less."""
    return -(-amount // parts)


def clock_time(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
