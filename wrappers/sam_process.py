"""SAM's consumer processes, and the files that each was given."""

from __future__ import annotations

import os
import threading
from collections import Counter, deque
from typing import Any

from samrm_bs.errors import shown

from .feed import Feed, Unit
from .hands import Hands
from .setting import on_one_line

FILE_PATIENCE = 1.0
_IN_HAND = ("delivered", "transferred")


class Refusal(Exception):
    """`kind` is the name of the exception that samweb raises for it."""

    def __init__(self, code: int, kind: str, message: str) -> None:
        super().__init__(message)
        self.code, self.kind = code, kind


class NotReady(Exception):
    """A file may yet come."""


class Delivery:
    """One file of a unit. The unit is held under the name `holder` until all of `unit` are settled."""

    def __init__(self, url: str, holder: bytes, unit: list[Delivery]) -> None:
        self.url, self.holder, self.unit = url, holder, unit
        self.status = "waiting"


class Process:
    def __init__(self, number: int, fields: dict[str, str], limit: int, dispenser: Dispenser) -> None:
        self.number, self.fields, self.limit, self.dispenser = number, fields, limit, dispenser
        self.status = "active"
        self.waiting: deque[Delivery] = deque()
        self.in_hand: list[Delivery] = []
        self.settled: dict[str, Delivery] = {}  # the latest by URL, and by name
        self.counts: Counter[str] = Counter()

    def find(self, filename: str) -> Delivery:
        """Clients name a file by its URL, by its name, or by the path of their own copy."""
        name = _name(filename)
        found = (
            next((file for file in self.in_hand if file.url == filename), None)
            or ("/" in filename and self.settled.get(filename))
            or next((file for file in self.in_hand if _name(file.url) == name), None)
            or self.settled.get(name)
        )
        if not found:
            raise Refusal(404, "FileNotFound", f"process {self.number} was not given the file {shown(filename)}")
        return found

    def summary(self) -> dict[str, Any]:
        return {
            "process_id": self.number,
            "status": self.status,
            "description": self.fields.get("description", ""),
            "application": {part: self.fields.get(f"app{part}", "") for part in ("family", "name", "version")},
            "counts": dict(self.counts + Counter(file.status for file in self.in_hand)),
        }


class Dispenser:
    """Deals one job's files out to its processes."""

    def __init__(self, hands: Hands, feed: Feed, folder: str) -> None:
        self.has_ended = False
        self._hands, self._feed, self._folder = hands, feed, folder
        self._changed = threading.Condition()
        self._taken: Unit | None = None  # and not yet given to a process
        self._is_taking = self._is_dry = False
        self._units_given = 0

    def next_file(self, process: Process) -> Delivery | None:
        """Return None when the process is to get no more. A limit never splits a unit."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._can_answer(process), FILE_PATIENCE):
                raise NotReady
            if self._taken and self._wants_unit(process):
                self._give(self._taken, process)
            if process.waiting and self._is_open(process):
                file = process.waiting.popleft()
                file.status = "delivered"
                process.in_hand.append(file)
                return file
            if self._feed.trouble:
                raise Refusal(410, "ProjectEnded", self._feed.trouble)
            self.end_process(process)
            return None

    def take_back(self, process: Process, file: Delivery) -> None:
        """The reply was never read, so the call will be repeated, and must get the same file."""
        with self._changed:
            if file.status == "delivered":
                file.status = "waiting"
                process.in_hand.remove(file)
                process.waiting.appendleft(file)

    def set_file_status(self, process: Process, filename: str, status: str) -> None:
        with self._changed:
            file = process.find(filename)
            if file.status not in _IN_HAND:
                if status not in (file.status, "transferred"):
                    raise Refusal(409, "Conflict", f"{shown(filename)} has been released as {file.status} already")
            elif status == "transferred":
                file.status = status
            else:
                self._settle(process, file, status)

    def set_status(self, process: Process, status: str) -> None:
        with self._changed:
            process.status = status
            for file in list(process.in_hand) if status == "bad" else []:
                self._settle(process, file, "skipped")

    def end_process(self, process: Process) -> None:
        with self._changed:
            if process.status == "active":
                process.status = "finished"

    def summary(self, process: Process) -> dict[str, Any]:
        with self._changed:
            return process.summary()

    def _is_open(self, process: Process) -> bool:
        return process.status == "active" and not self.has_ended

    def _wants_unit(self, process: Process) -> bool:
        is_full = 0 < process.limit <= len(process.in_hand) + sum(process.counts.values())
        return self._is_open(process) and not process.waiting and not is_full

    def _can_answer(self, process: Process) -> bool:
        """If not, see that a unit is on its way. Taking one may last as long as an outage of the station."""
        if self._taken or self._is_dry or not self._wants_unit(process):
            return True
        if not self._is_taking:
            self._is_taking = True
            threading.Thread(target=self._take, daemon=True).start()
        return False

    def _take(self) -> None:
        unit = self._hands.take()
        with self._changed:
            self._taken, self._is_dry, self._is_taking = unit, unit is None, False
            self._changed.notify_all()

    def _give(self, unit: Unit, process: Process) -> None:
        self._units_given += 1
        holder = b"\0%d" % self._units_given  # no consumer of `samrm next` can have this name
        files: list[Delivery] = []
        files += [Delivery(on_one_line(path, self._folder), holder, files) for path in unit.paths]
        self._taken = None
        if self._hands.begin(holder, unit):
            process.waiting += files

    def _settle(self, process: Process, file: Delivery, status: str) -> None:
        file.status = status
        process.in_hand.remove(file)
        process.counts[status] += 1
        process.settled[file.url] = process.settled[_name(file.url)] = file
        statuses = {member.status for member in file.unit}
        if "skipped" in statuses and statuses.isdisjoint(_IN_HAND):
            process.waiting = deque(other for other in process.waiting if other.unit is not file.unit)
            self._hands.release(file.holder, failed=True)
        elif statuses == {"consumed"}:
            self._hands.release(file.holder, failed=False)


def _name(url: str) -> str:
    return os.path.basename(url).strip()  # as samweb strips what it is given
