"""One store's transfer jobs: started when files wait, replaced when they are lost, and let go when none does.

A job writes only into its own folder, and the station takes a copy out of it only when a job that it still counts on
has reported that copy. So any job can be given up at any time, and its files go to another at no cost to them.
"""

import asyncio
import contextlib
import errno
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor

from samrm_bs.config import Config
from samrm_bs.quantities import counted
from samrm_bs.station.signals import Signal
from samrm_bs.stores.base import Store
from samrm_bs.transfer.backlog import Backlog, Ticket
from samrm_bs.transfer.hands import Hand, Job, Substitute, bracketed
from samrm_bs.transfer.letters import Order, gap_after
from samrm_bs.transfer.roster import LOOK_SECONDS, OWN_TAG, Roster, words_of
from samrm_bs.transfer.submitting import Submitter

COMING_SECONDS = 5.0  # for which a new job is taken to be about to start


class Crew:
    def __init__(
        self, config: Config, name: str, folder: str, incoming: str, discard: Callable[[str], Awaitable[None]]
    ) -> None:
        self._name, self._settings, self._lease = name, config.stores[name], config.station.lease
        self._incoming, self._discard = incoming, discard
        self._submitter = Submitter(config, name, folder)
        self._roster = Roster(name, self._submitter, self._lease)
        self._hands = self._roster.hands
        self._backlog = Backlog(getattr(self._settings, "transfers", self._settings.drives))
        self._store: Store | None = None
        self._file_thread = ThreadPoolExecutor(1)
        self._arrived = Signal()
        self._active_at = self._served_at = 0.0
        self._tasks = [asyncio.create_task(work) for work in (self._hire(), self._mind_hands())]

    async def copy(self, store: Store, order: Order) -> None:
        """Return when the copy lies in `incoming`, checked and flushed."""
        ticket = Ticket(order, asyncio.get_running_loop().create_future())
        self._store, self._active_at = store, time.monotonic()
        self._backlog.add(ticket)
        self._arrived.fire()
        try:
            await ticket.done
        finally:
            self._backlog.withdraw(ticket)

    def notes(self) -> list[str]:
        jobs, lines = self._roster.jobs(), []
        ours, place = f"the store {self._name}", self._submitter.place
        if working := [job.native_id for job in jobs if job.load.tickets]:
            lines.append(f"Copying from {ours}: {counted(len(working), 'transfer job')} ({', '.join(working)}).")
        if any(isinstance(hand, Substitute) and hand.load.tickets for hand in self._hands):
            lines.append(f"No transfer job of {ours} has started in time, so the station tries the copies itself.")
        if self._has_work():
            waiting = (job for job in jobs if not job.has_started)
            lines += [f"Transfer job {j.native_id} of {ours} waits in {place}{bracketed(j.detail)}." for j in waiting]
            if self._roster.trouble:
                lines.append(f"The latest trouble with the transfer jobs of {ours}: {self._roster.trouble}")
        return lines

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for hand in list(self._hands):
            await self._drop(hand)
        await self._roster.close()

    def _has_work(self) -> bool:
        return bool(self._backlog) or any(hand.load.tickets for hand in self._hands)

    def _lacks_jobs(self) -> bool:
        needed = self._backlog.jobs_needed([hand.load for hand in self._hands])
        return len(self._roster.jobs()) < min(needed, self._settings.transfer_jobs)

    async def _mind_hands(self) -> None:
        while True:
            if not (self._hands or self._backlog):
                await self._arrived.until(lambda: self._hands or self._backlog, None)
                self._served_at = time.monotonic()
            await self._substitute_if_starved()
            now = time.monotonic()
            coming = sum(not job.has_started and now - job.made < COMING_SECONDS for job in self._roster.jobs())
            self._backlog.deal([hand.load for hand in self._hands if hand.has_started and not hand.end], coming)
            for hand in list(self._hands):
                await self._mind(hand)
            if self._store:
                self._store.outage.elsewhere = next((hand.outage for hand in self._hands if hand.outage), "")
            await asyncio.sleep(gap_after(self._active_at, self._lease))

    async def _mind(self, hand: Hand) -> None:
        is_over = bool(hand.end)  # so this is the last look at its letters
        try:
            await self._hear(hand)
        except (OSError, ValueError) as error:
            hand.end, is_over = hand.end or f"cannot be reached: {words_of(error)}", True
            self._fail_if_full(error)
        if hand.load.tickets or (not hand.has_started and self._has_work()):
            hand.busy_at = time.monotonic()
        if is_over or time.monotonic() - hand.busy_at > self._settings.transfer_idle:
            await self._drop(hand)

    async def _hear(self, hand: Hand) -> None:
        had_started = hand.has_started
        ended = await hand.exchange(self._file_thread)
        if ended or hand.has_started != had_started:
            self._active_at = hand.busy_at = time.monotonic()
        if not ended:
            return
        await asyncio.get_running_loop().run_in_executor(self._file_thread, hand.collect, ended, self._incoming)
        if isinstance(hand, Job) and None in ended.values():
            self._roster.note_success()
        unwanted = []
        for name, failure in ended.items():
            ticket = hand.load.tickets.pop(name, None)
            if ticket is None or ticket.done.done():
                unwanted.append(name)
            elif failure:
                ticket.done.set_exception(failure.error())
            else:
                ticket.done.set_result(None)
        await asyncio.gather(*map(self._discard, unwanted))

    async def _drop(self, hand: Hand) -> None:
        if isinstance(hand, Substitute):
            await hand.close()
            self._served_at = time.monotonic()
        said = await asyncio.get_running_loop().run_in_executor(self._file_thread, self._submitter.cut_off, hand.tag)
        self._roster.remove(hand, said)
        if isinstance(hand, Job) and not hand.outage:
            hand.load.note_loss()
        self._backlog.take_back(hand.load)

    async def _substitute_if_starved(self) -> None:
        own = next((hand for hand in self._hands if isinstance(hand, Substitute)), None)
        if any(job.has_started for job in self._roster.jobs()):
            self._served_at = time.monotonic()
            if own:
                await self._drop(own)
        elif not own and self._store and self._is_starved():
            with contextlib.suppress(OSError):  # the copies then fail, with the cause
                await asyncio.to_thread(self._submitter.make_folders, OWN_TAG)
            self._hands.append(Substitute(OWN_TAG, self._submitter.work_folder(OWN_TAG), self._store))

    def _is_starved(self) -> bool:
        waits_for_slot = self._backlog and (self._roster.jobs() or self._roster.is_queue_full)
        return bool(waits_for_slot) and time.monotonic() - self._served_at >= self._settings.transfer_wait

    def _fail_if_full(self, error: Exception) -> None:
        """A full disk is told to every file, since the station has its own way to wait for room."""
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            for ticket in [*self._backlog.take_all(), *(t for h in self._hands for t in h.load.tickets.values())]:
                if not ticket.done.done():
                    ticket.done.set_exception(OSError(error.errno, error.strerror))

    async def _hire(self) -> None:
        while True:
            await self._roster.poll_if_due()
            while self._roster.may_submit and self._lacks_jobs():
                if error := await self._roster.submit():
                    self._fail_if_full(error)
                self._arrived.fire()
            await asyncio.sleep(LOOK_SECONDS)
            await self._arrived.until(lambda: self._hands or self._backlog or self._roster.may_have_strays, None)
