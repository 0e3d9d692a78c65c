"""Ask several stations at the same time, and go on without those that hang."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import TypeVar

from samrm_bs.errors import SamError, StationDown, cause
from samrm_bs.quantities import format_duration

T = TypeVar("T")


def at_once(
    ask: Callable[[str], T], patience: Mapping[str, float], is_good: Callable[[T], bool] | None = None
) -> dict[str, T | SamError]:
    """Return the answer or the error for each name in `patience`.

    With `is_good`, the question may be a long one: the time limits count once a good answer is in, and are at
    least twice what that took.
    """
    began, futures = time.monotonic(), {name: _started(ask, name) for name in patience}
    pending = set(futures.values())
    while is_good and pending:
        done, pending = wait(pending, return_when=FIRST_COMPLETED)
        if any(future.exception() is None and is_good(future.result()) for future in done):
            break
    least = 2 * (time.monotonic() - began)
    answers: dict[str, T | SamError] = {}
    for name, future in futures.items():
        limit = max(patience[name], least)
        try:
            answers[name] = future.result(max(0.0, began + limit - time.monotonic()))
        except SamError as error:
            answers[name] = error
        except OSError as error:
            late = StationDown(f"no answer came in {format_duration(limit)}")
            answers[name] = SamError(cause(error)) if future.done() else late
    return answers


def _started(ask: Callable[[str], T], name: str) -> Future[T]:
    """An executor's threads are waited for at exit, and one of these may never end."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(ask(name))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
