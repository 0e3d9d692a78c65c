"""Run a batch system's commands: time-outs, retries, bulk calls and the meaning of a failure."""

import contextlib
import errno
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tenacity import retry, retry_if_exception_type, stop_after_attempt, stop_after_delay, wait_fixed

from samrm_bs.batch.interface import BatchError, Busy, Context, Down, Refused, Unclear
from samrm_bs.errors import cause, one_line
from samrm_bs.quantities import format_duration

IDS_PER_CALL = 500


@dataclass(frozen=True)
class Phrases:
    """Patterns for what a batch system's commands print when they fail."""

    busy: str
    down: str
    unclear: str
    retrying: str  # the command has begun to wait and try again by itself, which is our job

    def error(self, words: str) -> BatchError:
        kinds = ((self.unclear, Unclear), (self.down, Down), (self.busy, Busy))
        return next((kind for pattern, kind in kinds if re.search(pattern, words)), Refused)(one_line(words))


class Commands:
    def __init__(self, phrases: Phrases, timeout: float, context: Context) -> None:
        self._phrases = phrases
        self._timeout = timeout
        self._context = context

    def once(self, command: list[str], context: Context | None = None) -> str:
        """Return the command's output, or raise the kind of BatchError that its words mean."""
        process = self._start(command, context or self._context)
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                output, errors = map(os.fsdecode, process.communicate(timeout=0.5))
                break
            except subprocess.TimeoutExpired as waiting:
                errors = os.fsdecode(waiting.stderr or b"")
                is_retrying = re.search(self._phrases.retrying, errors)
                if is_retrying or time.monotonic() > deadline:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.communicate()
                    late = f"{command[0]} gave no answer in {format_duration(self._timeout)}"
                    raise (Busy(one_line(errors)) if is_retrying else Unclear(late)) from None
        if process.returncode < 0:
            raise Unclear(f"{command[0]} was killed by signal {-process.returncode}")
        if process.returncode:
            raise self._phrases.error(errors or output or f"{command[0]} exited with {process.returncode}")
        return output

    @retry(
        retry=retry_if_exception_type(Down),
        stop=stop_after_attempt(3) | stop_after_delay(5),
        wait=wait_fixed(0.2),
        reraise=True,
    )
    def repeatable(self, command: list[str]) -> str:
        """Run a command that does no harm if it runs twice, and ride out a hiccup."""
        return self.once(command)

    def for_jobs(self, command: list[str], ids: Sequence[str]) -> None:
        """Act on many jobs in few calls. One that has ended meanwhile is no error: the next poll tells."""
        for first in range(0, len(ids), IDS_PER_CALL):
            with contextlib.suppress(Refused):
                self.repeatable([*command, *ids[first : first + IDS_PER_CALL]])

    def _start(self, command: list[str], context: Context) -> subprocess.Popen[bytes]:
        try:
            return start(command, context, subprocess.PIPE, subprocess.PIPE)
        except OSError as error:
            is_passing = error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
            raise (Down if is_passing else Refused)(f"cannot run {cause(error)}") from None


def start(command: list[str], context: Context, stdout: int, stderr: int) -> subprocess.Popen[bytes]:
    """Start a command in its own session, as if from the process that the user submitted from."""
    changes = {}
    for limit, soft in context.limits.items():
        now, hard = resource.getrlimit(limit)
        if soft != now:
            changes[limit] = (soft if hard < 0 or 0 <= soft <= hard else hard, hard)

    def set_limits() -> None:
        for limit, values in changes.items():
            resource.setrlimit(limit, values)

    return subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=stderr,
        cwd=context.directory,
        env=context.env,
        umask=context.umask,
        preexec_fn=set_limits if changes else None,
        start_new_session=True,
    )
