"""A tape library in virtual time. It serves volumes in the order asked, and reads on while one has requests."""

import bisect
import itertools
import random
from collections.abc import Callable

from samrm_bs.simulator.clock import Clock
from samrm_bs.simulator.workload import File, Library

Staged = Callable[[File, int], None]  # is told the drive too


class VirtualLibrary:
    def __init__(self, facts: Library, clock: Clock) -> None:
        self.mounts = 0
        self._facts = facts
        self._clock = clock
        self._queues: dict[str | None, list[tuple[int, int, File, Staged]]] = {}
        self._unserved: dict[str | None, None] = {}  # volumes with requests and no drive, oldest first
        self._idle: dict[int, tuple[str | None, int]] = dict.fromkeys(range(facts.drives), (None, -1))
        self._idle_with: dict[str | None, int] = {}
        self._in_use: set[str | None] = set()
        self._serial = itertools.count()
        self._random = random.Random(0)

    @property
    def busy_drives(self) -> int:
        return len(self._in_use)

    def request(self, file: File, staged: Staged) -> None:
        bisect.insort(self._queues.setdefault(file.volume, []), (file.position, next(self._serial), file, staged))
        if file.volume not in self._in_use and file.volume not in self._unserved:
            self._unserved[file.volume] = None
            self._clock.after(0, self._use_idle_drives)

    def _use_idle_drives(self) -> None:
        for volume in [volume for volume in self._idle_with if volume in self._unserved] if self._unserved else ():
            drive = self._idle_with.pop(volume)
            self._take(drive, volume, 0.0, self._idle[drive][1])
        while self._idle and self._unserved:
            drive, (loaded, _) = next(iter(self._idle.items()))
            self._idle_with.pop(loaded, None)
            self.mounts += 1
            swap = self._facts.mount_s + (self._facts.unmount_s if loaded else 0)
            self._take(drive, next(iter(self._unserved)), swap, -1)

    def _take(self, drive: int, volume: str | None, delay: float, head: int) -> None:
        del self._idle[drive], self._unserved[volume]
        self._in_use.add(volume)
        self._clock.after(delay, self._read_next, drive, volume, head)

    def _read_next(self, drive: int, volume: str | None, head: int) -> None:
        facts, queue = self._facts, self._queues[volume]
        if not queue:
            self._in_use.remove(volume)
            self._idle[drive], self._idle_with[volume] = (volume, head), drive
            self._use_idle_drives()
            return
        position, _, file, staged = queue.pop(bisect.bisect(queue, (head + 1,)) % len(queue))
        seconds = file.bytes / facts.bytes_per_s
        while facts.failure_rate and self._random.random() < facts.failure_rate:
            seconds += facts.seek_min_s + file.bytes / facts.bytes_per_s
        if position != head + 1:
            seconds += facts.seek_min_s + facts.seek_full_s * abs(position - head) / facts.positions
        begins = max([self._clock.now, *(end for start, end in facts.outages if start <= self._clock.now)])
        self._clock.at(begins + seconds, self._deliver, drive, file, staged)

    def _deliver(self, drive: int, file: File, staged: Staged) -> None:
        staged(file, drive)
        self._read_next(drive, file.volume, file.position)
