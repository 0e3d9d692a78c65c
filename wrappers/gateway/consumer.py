"""One of SAM's processes as a job of the station's."""

import contextlib
import threading
from typing import Any

from samrm_bs.errors import NotFound, StationDown

from ..feed import Feed
from ..hands import Hands
from ..job import LOOP_PATIENCE
from ..runner import Run
from ..sam_process import Delivery, Dispenser, Process, Refusal
from ..signals import Signals
from .link import Link, route

ENDED_WELL = Run(0, False, 0.0, "")
_BAD = Run(1, False, 0.0, "the program set the status of its process to bad")


class ConsumerFeed(Feed):
    def __init__(self, link: Link, project: str, welcome: dict[str, Any], signals: Signals) -> None:
        super().__init__(link.connection(project), welcome["job"], "", signals, LOOP_PATIENCE)
        self._link, self._detach = link, f"{route(project)}/detach/{self.job}"
        self._is_dry = self._has_left = welcome["is_late"]
        self._keep_alive(welcome["heartbeat_s"])

    def flush(self) -> None:
        if not self._has_left:
            super().flush()

    def leave(self, ending: dict[str, Any]) -> None:
        """Raise unless the station has taken note."""
        if not self._has_left:
            self.call_aside(self._detach, ending)
            self._has_left = True

    def _call(self, verb: str, body: dict[str, Any], patience: float) -> Any:
        try:
            return super()._call(verb, body, 0)
        except StationDown as outage:
            if not patience:
                raise
            self._link.meet_outage(outage)
        return super()._call(verb, body, patience)

    def _speak_up(self, heartbeat: float) -> None:
        super()._speak_up(heartbeat)
        with self._calling:
            self._connection.close()

    def _give_up(self) -> None:
        """The command may have other work. It hears of this at the process's next call."""

    def _write(self, entry: dict[str, Any]) -> None:
        """No agent would read a journal."""


class Consumer(Dispenser):
    def __init__(self, feed: ConsumerFeed, folder: str, done_at_release: bool) -> None:
        super().__init__(Hands(feed, None, done_at_release, lambda: ""), feed, folder)
        self.is_dropped = False
        self._run: Run | None = None
        self._closing = threading.Lock()

    def set_file_status(self, process: Process, filename: str, status: str) -> None:
        if self.has_ended and process.find(filename) in process.in_hand:
            raise Refusal(410, "ProcessEnded", f"process {process.number} has ended, and its files were taken back")
        super().set_file_status(process, filename, status)
        if status != "transferred":
            with contextlib.suppress(StationDown):  # the result is kept until it is back
                self.flush()
            self._require_counted()

    def set_status(self, process: Process, status: str) -> None:
        if status == "finished":  # which SAM also sets by itself, and a verdict may follow
            self.end_process(process)
            return
        run = _BAD if status == "bad" else ENDED_WELL
        if self._run and bool(self._run.exit_code) != bool(run.exit_code):
            raise Refusal(409, "Conflict", f"process {process.number} has ended as {process.status} already")
        super().set_status(process, status)
        self.close(process, run)
        self._require_counted()

    def next_file(self, process: Process) -> Delivery | None:
        try:
            return super().next_file(process)
        except Refusal:
            if self.has_ended:
                return None
            self.flush()
            self._require_counted()
            raise

    def flush(self) -> None:
        try:
            self._feed.flush()
        except NotFound:
            self.is_dropped |= not self.has_ended

    def close(self, process: Process, run: Run) -> None:
        """Settle the process's files by the first verdict given. After StationDown, call again."""
        with self._closing:
            run = self._run = self._run or run
            with self._changed:
                self.has_ended = True
                if process.status in ("active", "finished"):
                    process.status = "bad" if run.exit_code else "completed"
                self._changed.notify_all()
            self._hands.close(run)
            try:
                self._feed.leave({"exit_code": run.exit_code, "interrupted": run.interrupted, "error": run.error})
            except NotFound:
                self.is_dropped = True

    @property
    def loss(self) -> str:
        return f"process {self._feed.job} was silent too long, or its project was cancelled; its files were taken back"

    def _require_counted(self) -> None:
        if self.is_dropped:
            raise Refusal(410, "ProcessEnded", self.loss)
