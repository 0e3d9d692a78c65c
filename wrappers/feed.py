"""A job's dealings with its station: joining, taking units, reporting on them, and leaving.

Each result goes to a journal first. If the job is killed, the agent reads there what the station was not told.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.errors import SamError, StationDown, cause

from .signals import Signals

LEAVE_PATIENCE = 30.0
REPORT_WITHIN = 1.0


class Unit(NamedTuple):
    number: int
    lease: int
    paths: list[str]
    has_log: bool


class Feed:
    def __init__(self, connection: Connection, job: int, folder: str, signals: Signals, patience: float) -> None:
        """`patience` is how long an outage of the station is waited out."""
        self.job, self.folder = job, folder
        self.trouble: str | None = None  # why the files ended early, if they did
        self._connection = connection
        self._route = f"/v1/jobs/{job}"
        self._signals = signals
        self._patience = patience
        self._calling = threading.RLock()
        self._waiting: deque[Unit] = deque()
        self._unsent: deque[dict[str, Any]] = deque()
        self._journal: int | None = None
        self._shared: list[tuple[str, int | None]] = []
        self._lease, self._spoke = 0, time.monotonic()
        self._is_dry = self._has_left = self._has_told_startup = False
        self._slot_began = 0.0
        self._startup: float | None = None

    def join(self, facts: dict[str, Any], patience: float) -> dict[str, Any]:
        welcome: dict[str, Any] = self._call("join", facts | {"nonce": os.urandom(8).hex()}, patience)
        if not welcome["refusal"]:
            self._shared, self._slot_began = welcome["shared"], time.monotonic() - facts["age_s"]
            self._keep_alive(welcome["heartbeat_s"])
        return welcome

    def name_logs(self, logs: list[str]) -> None:
        with self._calling, contextlib.suppress(SamError):
            self._call("exchange", {"logs": logs}, 0)

    def call_aside(self, path: str, body: dict[str, Any]) -> Any:
        """Call with the results so far, even while `take` waits."""
        with contextlib.closing(self._connection.another()) as connection:
            return connection.call("POST", path, json.dumps(body | {"results": list(self._unsent.copy())}))

    def flush(self) -> None:
        self.call_aside(f"{self._route}/exchange", {})

    def take(self) -> Unit | None:
        """Return the next unit, or None when this job is to take no more. Any signal is such a sign."""
        with self._calling:
            while not self._signals.received and not self.trouble:
                if self._waiting:
                    return self._waiting.popleft()
                if self._is_dry:
                    break
                self._ask()
        return None

    def report(self, unit: Unit, outcome: str, **facts: object) -> None:
        result = {"index": unit.number, "lease": unit.lease, "outcome": outcome, **facts}
        self._write(result)
        if outcome != "started":
            self._unsent.append(result)
        elif self._startup is None:
            self._startup = time.monotonic() - self._slot_began

    def leave(self, ending: dict[str, Any]) -> None:
        self._write({"ending": ending})
        with self._calling, contextlib.suppress(SamError):
            self._has_left = True
            self._call("leave", ending | {"results": list(self._unsent)}, LEAVE_PATIENCE)
            shutil.rmtree(self.folder, ignore_errors=True)

    def record_failure(self, error: str) -> None:
        """Leave word for the agent that the station could not be joined."""
        self._write({"ending": {"fruitless": not self._signals.ending, "interrupted": True, "error": error}})

    def close(self) -> None:
        """The job is about to exit."""

    def _ask(self) -> None:
        self._lease += 1
        answer: dict[str, Any] = {"units": [], "stop": None}
        try:
            while not (answer["units"] or answer["stop"] or self._signals.received):
                answer = self._exchange(self._lease, self._patience)
        except SamError as error:
            self.trouble = str(error)
        self._is_dry, self.trouble = bool(answer["stop"]), self.trouble or answer.get("trouble")
        shared_problem = self._problem(self._shared)
        for given in answer["units"]:
            unit = Unit(given["index"], self._lease, [path for path, _ in given["files"]], given["has_log"])
            if problem := shared_problem or self._problem(given["files"]):
                self.report(unit, "unreadable", error=problem)
            else:
                self._waiting.append(unit)

    def _exchange(self, lease: int | None, patience: float) -> Any:
        results = list(self._unsent.copy())
        startup = None if self._has_told_startup else self._startup
        answer = self._call("exchange", {"results": results, "lease": lease, "startup_s": startup}, patience)
        self._has_told_startup |= lease is not None and startup is not None
        for _ in results:
            self._unsent.popleft()
        self._spoke = time.monotonic()
        return answer

    def _keep_alive(self, heartbeat: float) -> None:
        threading.Thread(target=self._speak_up, args=[heartbeat], daemon=True).start()

    def _give_up(self) -> None:
        self._signals.end_job()

    def _speak_up(self, heartbeat: float) -> None:
        """While one file takes long, keep the lease alive, and let no result or unit wait behind it."""
        while True:
            time.sleep(min(REPORT_WITHIN, heartbeat) / 2)
            with self._calling:
                if self._has_left:
                    return
                silence = time.monotonic() - self._spoke
                while silence > REPORT_WITHIN and self._waiting:
                    self.report(self._waiting.pop(), "returned")
                try:
                    if silence > (min(REPORT_WITHIN, heartbeat) if self._unsent else heartbeat):
                        self._exchange(None, 0)
                except StationDown:
                    continue
                except SamError as error:  # its files may have gone to another job
                    self.trouble = str(error)
                    self._give_up()
                    return

    def _call(self, verb: str, body: dict[str, Any], patience: float) -> Any:
        return self.patiently(
            lambda: self._connection.call("POST", f"{self._route}/{verb}", json.dumps(body)), patience
        )

    def patiently(self, call: Callable[[], Any], patience: float) -> Any:
        began = time.monotonic()
        while True:
            try:
                return call()
            except StationDown:
                waited = time.monotonic() - began
                if waited >= patience or self._signals.ending:
                    raise
                time.sleep(min(0.05 + waited / 10, 5))

    def _write(self, entry: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):  # a full home must not stop the work
            if self._journal is None:
                os.makedirs(self.folder, 0o700, exist_ok=True)
                flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                self._journal = os.open(os.path.join(self.folder, places.JOURNAL), flags, 0o600)
            os.write(self._journal, json.dumps(entry).encode() + b"\n")

    def _problem(self, files: list[tuple[str, int | None]]) -> str | None:
        for path, size in files:
            try:
                if size is not None and os.stat(path).st_size != size:
                    return f"the cached copy {path} has changed its size"
            except OSError as error:
                return f"the cache cannot be read on {os.uname().nodename}: {cause(error)}"
        return None
