"""What --wait shows: a bar on a terminal, and plain lines elsewhere."""

import json
import sys
import time

from samrm_bs.cli import display
from samrm_bs.client import waiting
from samrm_bs.client.station import StationClient
from samrm_bs.client.waiting import Status
from samrm_bs.quantities import format_duration

SHORTEST_LINE_GAP, LONGEST_LINE_GAP = 2.0, 300.0


def follow(station: StationClient, status: Status, *, wait: bool, as_json: bool) -> int:
    """Return the command's exit code."""
    name, exit_code = status["project"], 0
    if wait:
        progress = Bar(status) if sys.stderr.isatty() else Lines(status)
        try:
            status = waiting.wait(station, status, progress.show)
            progress.close()
            print("\n".join(display.closing_lines(status)), file=sys.stderr)
            own_codes = [failure["exit_code"] for failure in status["failures"] if failure["path"] is None]
            is_good = status["state"] == "complete" or (status["state"] == "pinned" and not status["files"]["failed"])
            exit_code = max((code for code in own_codes if code and code > 0), default=int(not is_good))
        except KeyboardInterrupt:
            progress.close()
            print(
                f"\n{name} goes on. Return to it: samrm status {name} --wait. End it: samrm cancel {name}",
                file=sys.stderr,
            )
            exit_code = 130
    if as_json:
        print(json.dumps(status))
    return exit_code


class Lines:
    """Lines come more rarely as time goes on, so that a month's log stays short."""

    def __init__(self, status: Status) -> None:
        self._began = self._spoke = time.monotonic()
        self._settled_before = _settled(status)
        self._last = ""

    def show(self, status: Status, outage: str | None) -> None:
        now, line = time.monotonic(), self._text(status, outage)
        gap = min(max(SHORTEST_LINE_GAP, (now - self._began) / 20), LONGEST_LINE_GAP)
        if line != self._last and now - self._spoke >= gap:
            print(f"{status['project']}: {line}{self._time_left(status)}", file=sys.stderr, flush=True)
            self._last, self._spoke = line, now

    def close(self) -> None:
        """There is nothing to wipe."""

    def _text(self, status: Status, outage: str | None) -> str:
        return f"waiting, because {outage}" if outage else display.progress(status)

    def _time_left(self, status: Status) -> str:
        made, left = _settled(status) - self._settled_before, status["files"]["total"] - _settled(status)
        if made <= 0 or not left or status["state"] != "running":
            return ""
        return f", {format_duration((time.monotonic() - self._began) * left / made)} left"


class Bar(Lines):
    def __init__(self, status: Status) -> None:
        from tqdm import tqdm

        super().__init__(status)
        shape = "{percentage:3.0f}% |{bar}| {desc}"
        self._bar = tqdm(total=status["files"]["total"], bar_format=shape, dynamic_ncols=True, leave=False)

    def show(self, status: Status, outage: str | None) -> None:
        self._bar.n = _settled(status)
        self._bar.set_description_str(self._text(status, outage) + self._time_left(status))

    def close(self) -> None:
        self._bar.close()


def _settled(status: Status) -> int:
    return sum(status["files"][count] for count in ("done", "finished", "failed"))
