"""Volumes and positions from a CSV file, for stores that do not tell them."""

import os
import time

from samrm_bs import urls
from samrm_bs.errors import SamError, cause, shown
from samrm_bs.jobspec.listing import file_rows

CHECKED_EVERY_SECONDS = 1.0


class Hints:
    """The file is read again when it has changed."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._places: dict[str, tuple[str, int]] = {}
        self._stamp, self._checked = -1, float("-inf")

    def place(self, source: str) -> tuple[str, int] | None:
        if time.monotonic() - self._checked > CHECKED_EVERY_SECONDS:
            try:
                self._refresh()
            except (OSError, SamError) as error:
                why = cause(error) if isinstance(error, OSError) else f"{shown(self._path)}: {error}"
                raise SamError(f"the station cannot read the hint file {why}") from None
            self._checked = time.monotonic()
        return self._places.get(source)

    def _refresh(self) -> None:
        if (stamp := os.stat(self._path).st_mtime_ns) != self._stamp:
            rows = file_rows(self._path)
            self._places = {_source(row.path): (row.volume, row.position or 0) for row in rows if row.volume}
            self._stamp = stamp


def _source(path: str) -> str:
    return urls.canonical(path) if urls.is_url(path) else os.path.realpath(path)
