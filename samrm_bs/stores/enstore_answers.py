"""Read what Enstore says: a file's layer 4, and the reports of `encp --data-access-layer`."""

import re
from typing import NamedTuple

from samrm_bs.errors import one_line

_ADLER_BASE = 65521
_TAPE_COOKIE = re.compile(r"[0-9]{4}_[0-9]{9}_([0-9]{7})")
_REPORT = re.compile(r"^INFILE=(.*)\nOUTFILE=(.*)\n((?:[A-Z_2]+=.*\n)*?)STATUS=(.*)\n((?:(?!INFILE=).*\n)*)", re.M)
_OUTAGES = {
    *("TIMEDOUT", "NET_ERROR", "CONFIGDEAD", "SERVERDIED", "DATABASE ERROR", "ENSTORE BALL IS RED", "BROKEN"),
    *("locked", "noread", "pause", "reject", "nomovers", "VERSION MISMATCH"),
}


class Layer(NamedTuple):
    volume: str
    position: int | None  # None for a small file in a package, whose volume is Enstore's own disk
    size: int
    crc: int | None

    def fits(self, adler32: int) -> bool:
        """Nothing tells whether the sum was begun at 1, as is standard, or at 0, as for Enstore's older files."""
        if self.crc is None:
            return True
        high, low = divmod(self.crc, 1 << 16)
        return adler32 in (self.crc, (high + self.size) % _ADLER_BASE << 16 | (low + 1) % _ADLER_BASE)


def layer_in(text: str) -> Layer | None:
    """Old files lack the last lines. One that is not yet on tape has none."""
    volume, cookie, size, *_, crc = [line.strip() for line in [*text.split("\n"), *[""] * 11][:11]]
    if not volume or _number(size) is None:
        return None
    place = _TAPE_COOKIE.fullmatch(cookie)
    return Layer(volume, int(place[1]) if place else None, _number(size) or 0, _number(crc))


def _number(text: str) -> int | None:
    return int(match[1]) if (match := re.fullmatch("([0-9]{1,20})L?", text)) else None


class Failure(NamedTuple):
    infile: str  # the whole list, as Python writes it, if encp failed before it had chosen a file
    outfile: str
    volume: str
    status: str
    detail: str

    def __str__(self) -> str:
        """A full disk is given the system's words, by which the station knows it."""
        words = f"encp: {self.status}{': ' if self.detail else ''}{self.detail[:500]}"
        if self.bytes_free is not None:
            return f"{words} (No space left on device)"
        return f"{words} (Disk quota exceeded)" if self.is_over_quota else words

    @property
    def bytes_free(self) -> int | None:
        full = re.match(r"Disk is full\.\s+([0-9]{1,20}) bytes available", self.detail)
        return int(full[1]) if full else None

    @property
    def is_over_quota(self) -> bool:
        return re.match(r"(Quota|File count quota) \([0-9]+\) would be", self.detail) is not None

    @property
    def is_outage(self) -> bool:
        return self.status in _OUTAGES

    @property
    def is_unanswered(self) -> bool:
        """Whether encp gave up on one file because a server did not answer."""
        last = re.match(r"\('([^']*)'", self.detail)
        is_retried = self.status == "TOO MANY RETRIES" and last is not None and last[1] in _OUTAGES
        return is_retried or self.status == "TOO_MANY_RESUBMITS"


def failures_in(output: str) -> list[Failure]:
    """The last report of a list may say `ok` although a file has failed, so such reports mean nothing."""
    failures = []
    for infile, outfile, fields, status, after in _REPORT.findall(output + "\n"):
        label = re.search("^LABEL=(.*)", fields, re.M)
        if status != "ok":
            detail = one_line(re.split("^(?:Transfer|File) /", after, flags=re.M)[0])
            failures.append(Failure(infile, outfile, label[1] if label else "", status, detail))
    return failures
