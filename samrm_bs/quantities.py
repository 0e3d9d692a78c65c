"""Sizes and durations as people write and read them."""

import re
import time

from samrm_bs.errors import SamError

_NUMBER = r"(\d{1,18}(?:\.\d{1,18})?)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgtp])(i)?)?(?:b|bytes?)?", re.IGNORECASE | re.ASCII)
_DURATION = re.compile(rf"{_NUMBER}\s*(ms|s|sec|m|min|h|d)?", re.IGNORECASE | re.ASCII)
_SECONDS = {"ms": 0.001, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Size(int):
    """Bytes. Marks a setting that may be written with a unit."""


class Rate(int):
    """Bytes per second. Marks a setting that may be written with a unit."""


class Duration(float):
    """Seconds. Marks a setting that may be written with a unit."""


def parse_size(text: str) -> Size:
    """Read 20TB (powers of 1000), 20TiB (powers of 1024) or a bare number of bytes."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise SamError(f"{text!r} is not a size; write one like 500GB or 1.5TiB")
    number, prefix, binary = match.groups()
    factor = (1024 if binary else 1000) ** ("kmgtp".index(prefix.lower()) + 1) if prefix else 1
    whole, _, fraction = number.partition(".")
    return Size(int(whole + fraction) * factor // 10 ** len(fraction))


def parse_rate(text: str) -> Rate:
    return Rate(parse_size(text.strip().removesuffix("/s")))


def parse_duration(text: str) -> Duration:
    match = _DURATION.fullmatch(text.strip())
    if not match:
        raise SamError(f"{text!r} is not a duration; write one like 90s, 10m or 2h")
    return Duration(float(match[1]) * _SECONDS[(match[2] or "s").lower()])


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if size < 999.5:
            return f"{size:.3g} {unit}"
        size /= 1000
    return f"{size:.3g} PB"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))
