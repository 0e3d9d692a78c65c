"""Run the user's program, and keep the end of its error output."""

from __future__ import annotations

import contextlib
import errno
import os
import select
import subprocess
import threading
import time
from typing import NamedTuple

from samrm_bs.errors import cause

from .launching import Streams
from .signals import ENDING, Signals

TAIL_BYTES = 2000
_THE_JOBS = Streams()
_KILLED_FROM_OUTSIDE = {code for number in ENDING for code in (-number, 128 + number)}


class Run(NamedTuple):
    exit_code: int  # negative for a signal
    interrupted: bool
    seconds: float
    error: str


class Runner:
    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        # One pipe serves every run, so that a process left in the background can still write.
        self._errors, self._errors_in = os.pipe()
        os.set_blocking(self._errors, False)
        self._lock = threading.Lock()
        self._target, self._tail = 2, b""
        threading.Thread(target=self._copy_for_ever, daemon=True).start()

    def run(self, command: list[str], env: dict[bytes, bytes], streams: Streams = _THE_JOBS) -> Run:
        began, signals_before = time.monotonic(), len(self._signals.received)
        self.take_errors(then_to=streams.stderr)
        try:
            child = subprocess.Popen(
                command,
                env=env,
                cwd=streams.directory,
                stdin=streams.stdin,
                stdout=streams.stdout,
                stderr=self._errors_in,
            )
        except OSError as error:
            os.write(self._errors_in, os.fsencode(f"samrm: cannot run {cause(error)}\n"))
            code = 127 if isinstance(error, FileNotFoundError) else 126
        else:
            code = self._signals.wait_for(child, signals_before)
        seconds = time.monotonic() - began
        if code in _KILLED_FROM_OUTSIDE and not self._signals.ending:
            time.sleep(0.1)  # the batch system may have reached the program before us
        # A program that traps the signal to end, and exits with 0, has not done its work.
        interrupted = bool(self._signals.ending or (code and self._signals.received[signals_before:]))
        said = self.take_errors(then_to=2)
        return Run(code, interrupted, seconds, f"{said}\n{_full_disk(streams.directory)}".strip() if code else said)

    def take_errors(self, then_to: int | None = None) -> str:
        """Return the end of the error output since the last call."""
        with self._lock:
            self._copy(most_reads=16)
            tail, self._tail = self._tail, b""
            self._target = self._target if then_to is None else then_to
        return tail.decode(errors="replace").strip()

    def _copy_for_ever(self) -> None:
        while True:
            select.select([self._errors], [], [])
            with self._lock:
                self._copy(most_reads=1)

    def _copy(self, most_reads: int) -> None:
        with contextlib.suppress(OSError):  # the pipe is empty, or the log's disk is full
            for _ in range(most_reads):
                block = os.read(self._errors, 1 << 16)
                self._tail = (self._tail + block)[-TAIL_BYTES:]
                while block:
                    block = block[os.write(self._target, block) :]


def _full_disk(directory: str | None) -> str:
    """A program may fail on a full disk without saying so, or say it in another language."""
    import tempfile

    try:
        with tempfile.TemporaryFile(dir=directory or os.curdir, buffering=0) as trial:
            trial.write(bytes(4096))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return f"samrm: {os.path.abspath(directory or os.curdir)}: {error.strerror}"
    return ""
