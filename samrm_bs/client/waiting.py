"""Follow a project, through restarts of its station and its agent."""

import time
from collections.abc import Callable
from typing import Any

from samrm_bs.client.station import StationClient
from samrm_bs.errors import StationDown

Status = dict[str, Any]
OVER = ("complete", "failed", "cancelled")


def next_status(station: StationClient, status: Status, seconds: float) -> Status:
    """Return the status when the state changes, or after `seconds`."""
    if status["needs_agent"] and not status["agent_alive"]:
        station.ensure_agent()
    fresh: Status = station.project(status["project"], failures=0, wait=seconds, **{"while": status["state"]})
    return fresh


def leave_state(station: StationClient, status: Status, seconds: float = float("inf")) -> Status:
    state, deadline = status["state"], time.monotonic() + seconds
    while status["state"] == state and time.monotonic() < deadline:
        status = next_status(station, status, 1)
    return status


def wait(station: StationClient, status: Status, show: Callable[[Status, str | None], None]) -> Status:
    """Return when the project is over, or has paused itself. `show` is told each status and any outage."""
    while status["state"] not in (*OVER, "pinned") and not status["faulted"]:
        try:
            status = next_status(station, status, 0.5)
            show(status, None)
        except StationDown as outage:
            show(status, str(outage))
            time.sleep(1)
    final: Status = station.project(status["project"])
    return final
