"""Errors whose message is meant for the person who caused them."""

from __future__ import annotations

from collections.abc import Iterable

FULL_DISK = "(?i)No space left on device|Disk quota exceeded"


class SamError(Exception):
    """Something that the user can put right. The message is one line that names the cause."""


class NotFound(SamError):
    """No such project, job or dataset."""


class Forbidden(SamError):
    """The caller is unknown, or may not do this."""


class StationDown(SamError):
    """The station cannot be reached. Asking again later may work."""


class AlreadyRunning(SamError):
    """Another station owns the state folder."""

    EXIT_CODE = 3


def shown(text: object) -> str:
    """Return a name as it is, or quoted if it would break a line or drive a terminal."""
    name = str(text)
    return name if name.isprintable() and name else repr(name)


def one_line(text: str) -> str:
    return "; ".join(line.strip() for line in text.splitlines() if line.strip())


def cause(error: OSError) -> str:
    reason = error.strerror or str(error) or type(error).__name__
    return f"{shown(error.filename)}: {reason}" if error.filename else reason


def exit_words(code: int) -> str:
    return f"killed by signal {-code}" if code < 0 else f"exit code {code}"


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Return the end of a message that points to the valid word nearest to `word`."""
    import difflib

    nearest = difflib.get_close_matches(word.lower(), sorted(valid), n=1, cutoff=0)
    return f"; the nearest valid one is {nearest[0]!r}" if nearest else ""
