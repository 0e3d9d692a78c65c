"""A batch system in virtual time: first come, first served, with no notion of data or shares."""

import random
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from samrm_bs.simulator.clock import Clock
from samrm_bs.simulator.workload import Batch


@dataclass(eq=False, slots=True)
class _Queued:
    project: int | None  # None for an outsider's job
    is_withdrawn: bool = False


class VirtualBatch:
    def __init__(self, facts: Batch, clock: Clock, started: Callable[[int, int], None]) -> None:
        """`started` is told the project and the slot."""
        self._facts = facts
        self._clock = clock
        self._started = started
        self._free = deque(range(facts.slots))
        self._queue: deque[_Queued] = deque()
        self._released: dict[int, deque[_Queued]] = defaultdict(deque)
        self._random = random.Random(0)
        for _ in range(facts.outsiders.jobs if facts.outsiders else 0):
            clock.after(0, self._enqueue, _Queued(None))

    def speed(self, slot: int) -> float:
        return self._facts.speeds[slot % len(self._facts.speeds)]

    def keep_released(self, project: int, jobs: int) -> None:
        """Release or hold jobs, so that this many of the project's may start."""
        released = self._released[project]
        while len(released) > max(jobs, 0):
            released.pop().is_withdrawn = True
        while len(released) < jobs:
            released.append(_Queued(project))
            self._clock.after(self._facts.dispatch_s, self._enqueue, released[-1])

    def vacate(self, slot: int) -> None:
        self._free.append(slot)
        self._start_jobs()

    def _enqueue(self, job: _Queued) -> None:
        self._queue.append(job)
        self._start_jobs()

    def _start_jobs(self) -> None:
        while self._free and self._queue:
            job = self._queue.popleft()
            if job.project is None and self._facts.outsiders:
                seconds = self._facts.outsiders.seconds * self._random.uniform(0.5, 1.5)
                self._clock.after(seconds, self._outsider_ends, self._free.popleft())
            elif job.project is not None and not job.is_withdrawn:
                self._released[job.project].popleft()
                self._started(job.project, self._free.popleft())

    def _outsider_ends(self, slot: int) -> None:
        self._clock.after(self._facts.dispatch_s, self._enqueue, _Queued(None))
        self.vacate(slot)
