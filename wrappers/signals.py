"""Give the user's program each signal exactly once, as if it were the batch script itself.

Batch systems signal either the script alone or all of the job's processes. A witness process tells
which: if it got the signal too, so did the program. If the wrapper is killed, a guard kills the
rest, so that no orphan works on a file that has gone to another job.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess

ENDING = {signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGXCPU}
_NOTICES = {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGURG, *range(signal.SIGRTMIN, signal.SIGRTMAX)}
WITNESS_PATIENCE = 0.1


class Signals:
    """Make this before any thread, for it forks."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self._child: subprocess.Popen[bytes] | None = None
        relayed = {number for number in ENDING | _NOTICES if signal.getsignal(number) != signal.SIG_IGN}
        signal.pthread_sigmask(signal.SIG_BLOCK, relayed)
        questions, self._ask = os.pipe()
        self._hear, answers = os.pipe()
        self._witness = os.fork()
        if not self._witness:
            os.close(self._ask)
            _be_witness(questions, answers)
        os.close(questions)
        os.close(answers)
        self._guard = _start_guard(relayed) if os.getpgrp() == os.getpid() else None
        for number in relayed:
            signal.signal(number, self._relay)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, relayed)

    @property
    def ending(self) -> int | None:
        """The signal that has told the job to end, if any."""
        return next((number for number in self.received if number in ENDING), None)

    def wait_for(self, child: subprocess.Popen[bytes], seen_before: int) -> int:
        """`seen_before` is how many signals had been received before the child was started."""
        self._child = child
        if missed := ENDING.intersection(self.received[seen_before:]):
            child.send_signal(missed.pop())
        code = child.wait()
        self._child = None
        return code

    def end_job(self) -> None:
        if os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGTERM)
        else:
            os.kill(os.getpid(), signal.SIGTERM)

    def close(self) -> None:
        if self._guard:
            self._guard.communicate(b"goodbye\n")
        os.kill(self._witness, signal.SIGKILL)
        os.waitpid(self._witness, 0)

    def _relay(self, number: int, _frame: object) -> None:
        self.received.append(number)
        child, everyone_got_it = self._child, False
        with contextlib.suppress(OSError):
            os.write(self._ask, bytes([number]))
            everyone_got_it = os.read(self._hear, 1) == b"y"
        if child is not None and child.returncode is None and not everyone_got_it:
            with contextlib.suppress(ProcessLookupError):
                os.kill(child.pid, number)


def _be_witness(questions: int, answers: int) -> None:
    try:
        while question := os.read(questions, 1):
            os.write(answers, b"y" if signal.sigtimedwait({question[0]}, WITNESS_PATIENCE) else b"n")
    finally:
        os._exit(0)


def _start_guard(ignored: set[int]) -> subprocess.Popen[bytes]:
    """The guard is a shell, so that killing every Python or samrm process does not take it along."""
    code = f"trap '' {' '.join(str(int(number)) for number in ignored)}; read goodbye || kill -9 0"
    return subprocess.Popen(["/bin/sh", "-c", code], stdin=subprocess.PIPE)
