"""--repeatable: a job gets one fixed part of the dataset, which is done, or run again, as a whole."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import deque
from typing import Any

from samrm_bs.plan import PARTS_FILE

from .feed import Feed, Unit


class Part:
    """Stands in for the feed. To the station the part is one unit; the program gets its members in turn."""

    def __init__(self, whole: Unit, feed: Feed, spool: str) -> None:
        with open(os.path.join(spool, PARTS_FILE)) as file:
            members = json.load(file)[whole.number]
        paths = iter(whole.paths)
        self._waiting = deque(Unit(index, 0, [next(paths) for _ in range(files)], False) for index, files in members)
        self._unfinished = len(members)
        self._whole = whole
        self._feed = feed
        self._began = time.monotonic()
        self._lock = threading.Lock()
        self._setback: tuple[str, dict[str, Any]] | None = None
        feed.report(whole, "started")

    @property
    def trouble(self) -> str | None:
        return self._feed.trouble

    def take(self) -> Unit | None:
        with self._lock:
            return self._waiting.popleft() if self._waiting and not self._setback else None

    def report(self, unit: Unit, outcome: str, **facts: Any) -> None:
        with self._lock:
            if outcome in ("done", "finished"):
                self._unfinished -= 1
            elif outcome == "returned":
                self._waiting.appendleft(unit)
            elif outcome != "started" and not self._setback:
                self._setback = (outcome, facts | {"error": f"{facts.get('error', '')}\non {unit.paths[0]}".strip()})

    def close(self, ending: dict[str, Any]) -> None:
        facts: dict[str, Any]
        if ending.get("fruitless"):
            outcome, facts = "returned", {}
        elif self._setback:
            outcome, facts = self._setback
        elif ending.get("interrupted"):
            outcome, facts = "interrupted", {"error": ending["error"]}
        elif self._unfinished or ending["exit_code"]:
            error = ending.get("error") or "the program ended before the last file of its part"
            outcome, facts = "failed", {"exit_code": ending["exit_code"], "error": error}
        else:
            outcome, facts = "done", {}
        self._feed.report(self._whole, outcome, **(facts | {"seconds": time.monotonic() - self._began}))
