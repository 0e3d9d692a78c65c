"""What a federation really used, by the kernel's byte counters and the libraries' own records."""

import bisect
import contextlib
import threading
import time
from collections.abc import Callable, Iterator

from tests.system.federation import Federation

WINDOW, STEP = 10.0, 0.1


class Curve:
    """A total that rises with time."""

    def __init__(self) -> None:
        self.times, self.totals = [0.0], [0.0]

    def add(self, now: float, total: float) -> None:
        self.times.append(now)
        self.totals.append(total)

    def at(self, now: float) -> float:
        after = bisect.bisect(self.times, now)
        if after == len(self.times):
            return self.totals[-1]
        part = (now - self.times[after - 1]) / (self.times[after] - self.times[after - 1])
        return self.totals[after - 1] + part * (self.totals[after] - self.totals[after - 1])

    def rate(self, start: float, end: float) -> float:
        return (self.at(end) - self.at(start)) / (end - start)

    def peak(self) -> float:
        """Return the highest rate over any window, the start of the work included."""
        return max(self.rate(start, start + WINDOW) for at in self.times[1:] for start in (at, at - WINDOW))


@contextlib.contextmanager
def sampled(**counters: Callable[[], float]) -> Iterator[dict[str, Curve]]:
    curves, stopping = {name: Curve() for name in counters}, threading.Event()

    def sample() -> None:
        while not stopping.wait(STEP):
            for name, counter in counters.items():
                curves[name].add(time.time(), counter())

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield curves
    finally:
        stopping.set()
        thread.join()


def at_the_library(federation: Federation, name: str) -> tuple[Curve, Curve]:
    """Return its mounts, and the seconds for which its drives were mounting, seeking or reading."""
    mounts, seconds, busy = Curve(), Curve(), 0
    for at, event, _ in [*map(str.split, federation.log(name).splitlines()), (time.time(), "end", "")]:
        seconds.add(float(at), seconds.totals[-1] + busy * (float(at) - seconds.times[-1]))
        busy += {"busy": 1, "idle": -1}.get(event, 0)
        if event == "mount":
            mounts.add(float(at), mounts.totals[-1])
            mounts.add(float(at) + 1e-4, mounts.totals[-1] + 1)
    return mounts, seconds
