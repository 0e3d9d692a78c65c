"""Values that several dialects spell alike."""

import contextlib
import re
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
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


def parse_stamp(text: str) -> int:
    """Read qsub's [[[[CC]YY]MM]DD]hhmm[.SS]. What is left out is today's, or the next that is still to come."""
    match = re.fullmatch(r"((?:[0-9]{2}){2,6})(?:\.([0-5][0-9]))?", text)
    now, given = datetime.now(), match[1] if match else ""
    months = [datetime(now.year + (now.month + n - 1) // 12, (now.month + n - 1) % 12 + 1, 1) for n in range(3)]
    bases = {4: [now, now + timedelta(1)], 6: months, 8: [now, datetime(now.year + 1, 1, 1)]}.get(len(given), [now])
    for base in bases if match else ():
        with contextlib.suppress(ValueError, OverflowError, OSError):
            full = f"{base:%Y%m%d%H%M}"[: 12 - len(given)] + given + ((match and match[2]) or "00")
            moment = datetime.strptime(f"{full[:8]} {full[8:10]}:{full[10:12]}:{full[12:]}", "%Y%m%d %H:%M:%S")
            if moment >= now or base is bases[-1]:
                return int(moment.timestamp())
    raise ValueError("a date; write [[CC]YY]MMDDhhmm[.SS]")


def stamp(moment: int) -> str:
    return f"{datetime.fromtimestamp(moment):%Y%m%d%H%M.%S}"


def plain_name(name: str, longest: int) -> str:
    """Return a job name that any batch system takes: a letter, then letters, digits and _.+-"""
    plain = re.sub(r"[^A-Za-z0-9_.+-]", "_", name)
    return (plain if plain[:1].isalpha() else f"j{plain}")[:longest]
