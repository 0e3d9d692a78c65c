"""The kind of job whose program asks for files itself, over a socket that only its user can use."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
import time
from typing import Any

from samrm_bs import places
from samrm_bs.client.job_socket import END_OF_FILES, TROUBLE

from .feed import Feed, Unit
from .parts import Part
from .runner import Run, Runner
from .sam_port import SamPort
from .setting import Setting

NEVER_ASKED = (
    "the program never asked for one. With --each it is run once for each file, and with --whole once with all; "
    'otherwise it must loop, as in: while file=$("$SAMRM" next); do ...; done'
)
UNFINISHED = (
    "the program exited without finishing it; a file is finished by the next `samrm next`, by `samrm release`, "
    "or by SAM's status `consumed`"
)


class Loop:
    def __init__(self, first: Unit, feed: Feed | Part, runner: Runner, setting: Setting) -> None:
        self._first: Unit | None = first
        self._feed = feed
        self._runner = runner
        self._setting = setting
        self._in_hand: dict[bytes, tuple[Unit, float]] = {}  # by consumer
        self._lock = threading.Lock()
        self._has_finished_one = self._is_over = False

    def run(self, sam: SamPort) -> dict[str, Any]:
        """Run the program once, and return the job's ending."""
        name = f"samrm-{os.urandom(12).hex()}"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("\0" + name)
        listener.listen(128)
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        env = self._setting.with_variables({"SAMRM_JOB_SOCKET": name, **sam.open(self)})
        run = self._runner.run(self._setting.command, env)
        if not run.exit_code and (complaint := sam.complaint()):
            run = run._replace(exit_code=1, error=f"{run.error}\n{complaint}".strip())
        with self._lock:
            self._is_over = True
            for unit, _ in self._in_hand.values():
                self._settle_unfinished(unit, run)
        error = run.error
        if self._first is not None:
            error = f"{NEVER_ASKED} (it exited with {run.exit_code}{': ' * bool(error)}{error[-300:]})"
        elif run.interrupted:
            error = "its job was told to end"
        fruitless = self._first is not None and not run.interrupted
        return {"exit_code": run.exit_code, "interrupted": run.interrupted, "fruitless": fruitless, "error": error}

    def take(self) -> Unit | None:
        with self._lock:
            if self._is_over:
                return None
            first, self._first = self._first, None
        return first or self._feed.take()

    def begin(self, consumer: bytes, unit: Unit) -> bool:
        """Put a unit that was taken into a consumer's hand, unless the program has ended."""
        with self._lock:
            if not self._is_over:
                self._in_hand[consumer] = (unit, time.monotonic())
                self._feed.report(unit, "started")
            return not self._is_over

    def release(self, consumer: bytes, failed: bool) -> None:
        with self._lock:
            if not self._is_over and consumer in self._in_hand:
                self._let_go(*self._in_hand.pop(consumer), failed=failed)

    def _settle_unfinished(self, unit: Unit, run: Run) -> None:
        if run.interrupted:
            self._feed.report(unit, "interrupted", error="its job was told to end")
        elif run.exit_code:
            self._feed.report(unit, "failed", exit_code=run.exit_code, error=run.error)
        elif self._has_finished_one:
            self._feed.report(unit, "returned")
        else:
            self._feed.report(unit, "failed", exit_code=0, error=f"{run.error}\n{UNFINISHED}".strip())

    def _serve(self, listener: socket.socket) -> None:
        while True:
            connection, _ = listener.accept()
            with connection, contextlib.suppress(OSError):
                if places.peer_uid(connection) == os.getuid():
                    connection.settimeout(10)
                    with connection.makefile("rb") as request:
                        verb, _, consumer = request.read(4096).partition(b"\0")
                    code, words = self._answer(verb, consumer)
                    try:
                        connection.sendall(b"\0".join(map(os.fsencode, [str(code), *words])))
                    except OSError:
                        self._take_back(consumer)

    def _take_back(self, consumer: bytes) -> None:
        """Whoever asked has gone, so asking again must not finish a file that the program never saw."""
        with self._lock:
            if not self._is_over and consumer in self._in_hand:
                self._feed.report(self._in_hand.pop(consumer)[0], "returned")

    def _answer(self, verb: bytes, consumer: bytes) -> tuple[int, list[str]]:
        self.release(consumer, failed=verb == b"fail")
        if not verb.startswith(b"next"):
            return 0, []
        unit = self.take()
        if unit is None or not self.begin(consumer, unit):
            return (TROUBLE, [self._feed.trouble]) if self._feed.trouble else (END_OF_FILES, [])
        # $(samrm next) keeps a line break within a name, but would drop one at its end.
        is_cut = verb == b"next-line" and any(path.endswith("\n") for path in unit.paths)
        return 0, [self._setting.on_one_line(path) for path in unit.paths] if is_cut else unit.paths

    def _let_go(self, unit: Unit, taken_at: float, failed: bool) -> None:
        seconds, error = time.monotonic() - taken_at, self._runner.take_errors()
        if failed:
            self._feed.report(unit, "failed", seconds=seconds, error=error or "the program reported a failure")
        else:
            self._has_finished_one = True
            self._feed.report(unit, "done" if self._setting.plan["done_at_release"] else "finished", seconds=seconds)
