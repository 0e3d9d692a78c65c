"""The language of HPSS's client `hsi`, and its answers."""

import re

from samrm_bs.stores.base import Facts
from samrm_bs.stores.errors import FetchError

LONGEST_PATH = 1023
OFFSET_BITS = 36  # for the kilobytes into an aggregate of small files, which share one position
# Other characters are wildcards, separators or escapes, and the manual does not promise that quotes disarm them.
_NOT_TEXT = re.compile(r"[^A-Za-z0-9_./+@%=,: -]| : | $")
# A prompt may come before an answer, and after it with no line break.
_LISTED = re.compile(r"FILE\t(/[^\t\n]*)\t([0-9]{1,19})\t[^\t\n]*\t([^\t\n]*)\t([^\t\n]*)((?:\t[0-9/:]*)*)")
_GOT = re.compile(r"\bget +'(?:.*/)?([^'/]+)' : '/[^']*' \(")
_ERROR = re.compile(r"\*\*\*.*(?:\n[ \t].*)*")
_OUTAGE = re.compile(r"HPSS_E(CONN|AGAIN|TIMEDOUT)\b")


def quoted(path: str) -> str:
    if odd := _NOT_TEXT.search(path):
        raise FetchError(f"hsi cannot be given a name with {odd[0]!r}")
    if len(path) > LONGEST_PATH:
        raise FetchError(f"hsi cannot be given a name of over {LONGEST_PATH} characters")
    return f'"{path}"'


def listed_in(output: str) -> dict[str, Facts]:
    """Read the answers to `ls -P`. A file that is on HPSS's disk alone has no volume."""
    found = {}
    for path, size, place, volumes, rest in _LISTED.findall(output):
        first = volumes.partition(",")[0].strip()
        numbers = re.fullmatch(r"([0-9]{1,8})(?:\+([0-9]{1,19}))?", place.strip())
        section, offset = map(int, numbers.groups("0")) if numbers else (0, 0)
        position = section << OFFSET_BITS | min(offset >> 10, (1 << OFFSET_BITS) - 1)
        volume = first[:6] if len(first) == 8 else first  # the last two digits are the cartridge's side
        changed = " ".join(re.findall("[0-9]+[/:][0-9/:]+", rest))
        found[path] = Facts(int(size), changed and f"{size} {changed}", None, volume or None, position)
    return found


def copy_named_in(line: str) -> str | None:
    """Return the local name, if this is the line by which `get` reports a whole copy."""
    got = _GOT.search(line)
    return got[1] if got and "***" not in line else None


def errors_in(output: str) -> dict[str, str]:
    """Return hsi's errors by each path that they may be about: one that fills a line, or follows `from`."""
    errors: dict[str, str] = {}
    for error in _ERROR.findall(output):
        lines = [line.strip() for line in error.split("\n")]
        for path in [*lines[1:], *re.findall(r" from (/.*)", lines[0])]:
            errors.setdefault(path, f"hsi: {' '.join(lines).lstrip('* ')[:500]}")
    return errors


def no_room_in(output: str) -> str | None:
    full = re.search(r"\*\*\*.*(No space left on device|Disk quota exceeded)", output)
    return full[1] if full else None


def is_outage(words: str) -> bool:
    return _OUTAGE.search(words) is not None
