"""The station's view of one that copies for it: a transfer job, or the station itself while none can start."""

import asyncio
import os
import time
from abc import ABC, abstractmethod
from concurrent.futures import Executor

from samrm_bs.batch.interface import JobStatus
from samrm_bs.stores.base import Store
from samrm_bs.transfer.backlog import Load
from samrm_bs.transfer.letters import FROM_JOB, TO_JOB, Failure, Mailbox, News, Orders
from samrm_bs.transfer.mover import Mover

MISSING_POLLS = 3


class Hand(ABC):
    def __init__(self, tag: str, folder: str) -> None:
        self.tag, self.folder = tag, folder
        self.load = Load()
        self.made = self.busy_at = time.monotonic()
        self.has_started = False
        self.outage, self.outage_since = "", 0.0
        self.end = ""  # why it can do no more

    @abstractmethod
    async def exchange(self, thread: Executor) -> dict[str, Failure | None]:
        """Pass on its new orders, and return the copies that have ended."""

    def collect(self, ended: dict[str, Failure | None], incoming: str) -> None:
        """Move the good copies out of its reach. Blocks."""
        os.makedirs(incoming, 0o700, exist_ok=True)
        for name in [name for name, failure in ended.items() if failure is None]:
            try:
                os.rename(f"{self.folder}/{name}", f"{incoming}/{name}")
            except OSError as error:
                ended[name] = Failure.of(error)


class Job(Hand):
    def __init__(self, tag: str, folder: str, native_id: str, lease: float) -> None:
        super().__init__(tag, folder)
        self.native_id = native_id
        self.detail = ""  # the batch system's reason for its waiting
        self._lease = lease
        self._mailbox: Mailbox[Orders, News] = Mailbox(f"{folder}/{TO_JOB}", f"{folder}/{FROM_JOB}", News, lease)
        self._heard: float | None = None
        self._missing_polls = 0

    def note(self, status: JobStatus | None) -> None:
        self._missing_polls = 0 if status else self._missing_polls + 1
        if status is None:
            self.end = "has left the queue" * (self._missing_polls >= MISSING_POLLS) or self.end
        elif status.state in ("ended", "stuck") or status.can_never_start:
            self.end = ("has ended" if status.state == "ended" else "cannot start") + bracketed(status.detail)
        elif status.state == "running":
            self._heard = self._heard or time.monotonic()
        elif self.has_started:
            self.end = "was put back into the queue"
        else:
            self.detail = status.detail

    async def exchange(self, thread: Executor) -> dict[str, Failure | None]:
        loop, ended = asyncio.get_running_loop(), {}
        if self.load.unsent != Orders() or (self.has_started and self._mailbox.is_due):
            orders, self.load.unsent = self.load.unsent, Orders()
            await loop.run_in_executor(thread, self._mailbox.send, orders)
        for news in await loop.run_in_executor(thread, self._mailbox.receive):
            ended.update(news.ended)
            self.has_started, self._heard, self._missing_polls = True, time.monotonic(), 0
            self.outage, self.outage_since = news.outage, self.outage_since if self.outage else self._heard
        if self._heard and time.monotonic() - self._heard > self._lease:
            self.end = self.end or "has fallen silent"
        return ended


class Substitute(Hand):
    """Users' jobs may hold every slot while they wait for these very files."""

    def __init__(self, tag: str, folder: str, store: Store) -> None:
        super().__init__(tag, folder)
        self.has_started = True
        self._mover = Mover(store, folder)
        self._reaches_store = False

    async def exchange(self, thread: Executor) -> dict[str, Failure | None]:
        orders, self.load.unsent = self.load.unsent, Orders()
        self._mover.take(orders)
        # Perhaps only the workers can reach the store, so until a copy has worked here, failed files wait for a job.
        self._reaches_store |= None in self._mover.ended.values()
        if not self._reaches_store:
            if self.load.tickets and self.load.tickets.keys() <= self._mover.ended.keys():
                failure = self._mover.ended[next(iter(self.load.tickets))]
                self.end = f"cannot copy in their place{bracketed(failure.words if failure else '')}"
            return {}
        ended, self._mover.ended = self._mover.ended, {}
        return ended

    async def close(self) -> None:
        await self._mover.close()


def bracketed(words: str) -> str:
    return f" ({words})" if words else ""
