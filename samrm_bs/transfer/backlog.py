"""Which job copies which file. A volume's files go to one job, in order; other files are spread."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from samrm_bs.stores.errors import FetchError
from samrm_bs.transfer.letters import Order, Orders

# Of files with no volume, a job gets enough ahead not to wait for letters, and no more, since others may be faster.
FILES_AHEAD, BYTES_AHEAD = 512, 64 << 20
MOST_JOBS_LOST = 10


@dataclass(eq=False, slots=True)
class Ticket:
    order: Order
    done: asyncio.Future[None]
    load: "Load | None" = None
    jobs_lost: int = 0  # while it was the oldest that they had


@dataclass(eq=False)
class Load:
    """What one job has been given."""

    tickets: dict[str, Ticket] = field(default_factory=dict)
    unsent: Orders = field(default_factory=Orders)

    def note_loss(self) -> None:
        """A file that outlasts the jobs' time limit would otherwise begin again for ever."""
        if oldest := next((ticket for ticket in self.tickets.values() if not ticket.done.done()), None):
            oldest.jobs_lost += 1
            if oldest.jobs_lost >= MOST_JOBS_LOST:
                oldest.done.set_exception(FetchError(f"{MOST_JOBS_LOST} transfer jobs ended while they copied it"))

    def volumes(self) -> set[str]:
        return {ticket.order.volume for ticket in self.tickets.values() if ticket.order.volume is not None}

    def loose_sizes(self) -> list[int]:
        return [ticket.order.copy.size for ticket in self.tickets.values() if ticket.order.volume is None]


class Backlog:
    def __init__(self, at_once: int) -> None:
        """`at_once` is how many files with no volume one job copies together."""
        self._at_once = at_once
        self._waiting: dict[str | None, dict[str, Ticket]] = {}

    def __len__(self) -> int:
        return sum(map(len, self._waiting.values()))

    def add(self, ticket: Ticket) -> None:
        self._waiting.setdefault(ticket.order.volume, {})[ticket.order.copy.name] = ticket

    def withdraw(self, ticket: Ticket) -> None:
        name, volume = ticket.order.copy.name, ticket.order.volume
        if ticket.load and ticket.load.tickets.pop(name, None):
            ticket.load.unsent.withdrawn.append(name)
        elif self._waiting.get(volume, {}).pop(name, None) and not self._waiting[volume]:
            del self._waiting[volume]

    def take_back(self, load: Load) -> None:
        """Its files come before all that wait."""
        later = self.take_all()
        for ticket in [*load.tickets.values(), *later]:
            ticket.load = None
            self.add(ticket)
        load.tickets.clear()

    def take_all(self) -> list[Ticket]:
        waiting, self._waiting = self._waiting, {}
        return [ticket for lane in waiting.values() for ticket in lane.values()]

    def jobs_needed(self, loads: Sequence[Load]) -> int:
        return len(self._volumes(loads)) + math.ceil(self._loose(loads) / self._at_once)

    def deal(self, loads: Sequence[Load], coming: int) -> None:
        """A share is kept for the `coming` jobs, which are about to start."""
        if not (loads and self._waiting):
            return
        most_volumes = math.ceil(len(self._volumes(loads)) / (len(loads) + coming))
        held = {load: load.volumes() for load in loads}
        for volume in [volume for volume in self._waiting if volume is not None]:
            load = min(loads, key=lambda load: (volume not in held[load], len(held[load]), len(load.tickets)))
            if volume in held[load] or len(held[load]) < most_volumes:
                held[load].add(volume)
                self._give(load, volume, len(self._waiting[volume]))
        share = min(FILES_AHEAD, math.ceil(self._loose(loads) / (len(loads) + coming)))
        for load in sorted(loads, key=lambda load: len(load.tickets)):
            self._give(load, None, self._room(load, share))

    def _room(self, load: Load, share: int) -> int:
        sizes = load.loose_sizes()
        before, count, size = len(sizes), len(sizes), sum(sizes)
        for ticket in self._waiting.get(None, {}).values():
            if count >= self._at_once and (count >= share or (size >= BYTES_AHEAD and count >= 2 * self._at_once)):
                break
            count, size = count + 1, size + ticket.order.copy.size
        return count - before

    def _give(self, load: Load, volume: str | None, count: int) -> None:
        for name, ticket in list(self._waiting.get(volume, {}).items())[:count]:
            self.withdraw(ticket)
            ticket.load, load.tickets[name] = load, ticket
            load.unsent.new.append(ticket.order)

    def _volumes(self, loads: Sequence[Load]) -> set[str | None]:
        return set(self._waiting).union(*(load.volumes() for load in loads)) - {None}

    def _loose(self, loads: Sequence[Load]) -> int:
        return len(self._waiting.get(None, ())) + sum(len(load.loose_sizes()) for load in loads)
