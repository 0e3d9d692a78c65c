"""Which of a store's transfer jobs the station counts on, kept in step with the batch system."""

import asyncio
import logging
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from samrm_bs.batch.interface import Busy
from samrm_bs.errors import cause
from samrm_bs.transfer.hands import Hand, Job
from samrm_bs.transfer.submitting import Submitter

LONGEST_PAUSE, STOP_SECONDS, LOOK_SECONDS, LONE_OUTAGE_SECONDS = 60.0, 15.0, 0.2, 10.0
OWN_TAG = "station"
log = logging.getLogger(__name__)


class Roster:
    """Whatever a third party's adapter raises is trouble to report, since files would otherwise wait for ever."""

    def __init__(self, store: str, submitter: Submitter, lease: float) -> None:
        self.hands: list[Hand] = []
        self.trouble = ""
        self.is_queue_full = False
        self.may_have_strays = True  # of a former run
        self._store, self._submitter, self._lease = store, submitter, lease
        self._thread = ThreadPoolExecutor(1)
        self._submit_at = self._poll_at = 0.0
        self._setbacks = 0

    def jobs(self) -> list[Job]:
        return [hand for hand in self.hands if isinstance(hand, Job)]

    @property
    def may_submit(self) -> bool:
        return time.monotonic() >= self._submit_at

    async def submit(self) -> Exception | None:
        """After a lost answer the tag is given up, and the next poll cancels any job that has it."""
        tag, self.may_have_strays = self._submitter.new_tag(), True
        try:
            native_id = await asyncio.get_running_loop().run_in_executor(self._thread, self._submitter.submit, tag)
        except Exception as error:
            self.is_queue_full = isinstance(error, Busy)
            self._set_back(f"none can be submitted to {self._submitter.place}: {words_of(error)}")
            return error
        log.info("transfer job %s of the store %s is submitted", native_id, self._store)
        self.hands.append(Job(tag, self._submitter.work_folder(tag), native_id, self._lease))
        self.is_queue_full = False
        return None

    async def poll_if_due(self) -> None:
        if (self.hands or self.may_have_strays) and time.monotonic() >= self._poll_at:
            await self._sweep()
            self._poll_at = time.monotonic() + self._submitter.poll_seconds

    def note_success(self) -> None:
        """A job has copied a file, so one that has long found the store down is on a bad host."""
        self.trouble, self._setbacks = "", 0
        for job in self.jobs():
            if job.outage and time.monotonic() - job.outage_since > min(LONE_OUTAGE_SECONDS, self._lease / 4):
                job.end = f"cannot reach the store, though other jobs can ({job.outage})"

    def remove(self, hand: Hand, last_words: str) -> None:
        self.hands.remove(hand)
        self.may_have_strays = True
        if hand.end and isinstance(hand, Job):
            hint = "" if hand.has_started else "; its host must see the cache and this installation"
            self._set_back(f"job {hand.native_id} {hand.end}{f', saying: {last_words}' if last_words else ''}{hint}")
        elif hand.end:
            self._tell(f"the station {hand.end}")

    async def close(self) -> None:
        """Call it when all hands are removed."""
        until = time.monotonic() + STOP_SECONDS
        while self.may_have_strays and await self._sweep() and time.monotonic() < until:
            await asyncio.sleep(LOOK_SECONDS * self.may_have_strays)

    async def _sweep(self) -> bool:
        jobs, self.may_have_strays, has_strays = self.jobs(), False, True
        sweep = partial(self._submitter.sweep, {OWN_TAG, *(job.tag for job in jobs)})
        try:
            listed, has_strays = await asyncio.get_running_loop().run_in_executor(self._thread, sweep)
        except Exception as error:
            self._tell(f"{self._submitter.place} cannot be asked about them: {words_of(error)}")
            return False
        finally:
            self.may_have_strays |= has_strays
        for job in jobs:
            job.note(listed.get(job.tag))
        return True

    def _set_back(self, trouble: str) -> None:
        self._submit_at = time.monotonic() + min(2.0 ** min(self._setbacks, 10) - 1, LONGEST_PAUSE)
        self._setbacks += 1
        self._tell(trouble)

    def _tell(self, trouble: str) -> None:
        if trouble != self.trouble:
            log.warning("transfers from the store %s: %s", self._store, trouble)
        self.trouble = trouble


def words_of(error: Exception) -> str:
    return cause(error) if isinstance(error, OSError) else str(error) or repr(error)
