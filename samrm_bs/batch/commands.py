"""Run a batch system's commands: time-outs, retries, bulk calls and the meaning of a failure."""

import errno
import logging
import os
import re
import resource
import signal
import subprocess
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tenacity import retry, retry_if_exception_type, stop_after_attempt, stop_after_delay, wait_fixed

from samrm_bs.batch.interface import BatchError, Busy, Context, Down, Refused, Unclear
from samrm_bs.batch.programs import native_program
from samrm_bs.errors import cause, one_line
from samrm_bs.quantities import format_duration

IDS_PER_CALL = 500
NEVER = "(?!)"  # a pattern
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Phrases:
    """Patterns for what a batch system's commands print when they fail."""

    busy: str
    down: str
    unclear: str
    retrying: str = NEVER  # the command has begun to wait and try again by itself, which is our job

    def error(self, words: str) -> BatchError:
        kinds = ((self.unclear, Unclear), (self.down, Down), (self.busy, Busy))
        return next((kind for pattern, kind in kinds if re.search(pattern, words)), Refused)(one_line(words))


class Ran(NamedTuple):
    code: int
    output: str
    errors: str


rides_out_hiccups = retry(
    retry=retry_if_exception_type(Down),
    stop=stop_after_attempt(3) | stop_after_delay(5),
    wait=wait_fixed(0.2),
    reraise=True,
)


class Commands:
    def __init__(self, phrases: Phrases, timeout: float, context: Context) -> None:
        self._phrases = phrases
        self._timeout = timeout
        self._context = context

    def once(self, command: list[str], context: Context | None = None, stdin: str | None = None) -> str:
        """Return the command's output, or raise the kind of BatchError that its words mean."""
        ran = self._run(command, context or self._context, stdin)
        if ran.code:
            raise self._failure(command, ran)
        return ran.output

    @rides_out_hiccups
    def repeatable(self, command: list[str]) -> str:
        """Run a command that does no harm if it runs twice."""
        return self.once(command)

    @rides_out_hiccups
    def lenient(self, command: list[str]) -> Ran:
        """Run such a command, which also fails for what it was asked about. Only an outage is raised."""
        ran = self._run(command, self._context, None)
        if ran.code and isinstance(failure := self._failure(command, ran), Down):
            raise failure
        return ran

    def for_jobs(self, command: list[str], ids: Sequence[str]) -> None:
        """Act on many jobs in few calls. One that has ended meanwhile is no error: the next poll tells."""
        for some in in_calls(ids):
            if (ran := self.lenient([*command, *some])).code:
                log.info("%s: %s", command[0], self._failure(command, ran))

    def _failure(self, command: list[str], ran: Ran) -> BatchError:
        return self._phrases.error(ran.errors or ran.output[-2000:] or f"{command[0]} exited with {ran.code}")

    def _run(self, command: list[str], context: Context, stdin: str | None) -> Ran:
        process = self._start(command, context, stdin)
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                output, errors = map(os.fsdecode, process.communicate(timeout=min(0.5, self._timeout)))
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
        return Ran(process.returncode, output, errors)

    def _start(self, command: list[str], context: Context, stdin: str | None) -> subprocess.Popen[bytes]:
        try:
            with open(os.memfd_create("input"), "w+b") as given:
                given.write(os.fsencode(stdin or ""))
                given.seek(0)
                if (program := native_program(command[0], context.env)) is None:
                    raise FileNotFoundError(errno.ENOENT, "there is no such command", command[0])
                return start([program, *command[1:]], context, given.fileno(), subprocess.PIPE, subprocess.PIPE)
        except OSError as error:
            is_passing = error.errno in (errno.EAGAIN, errno.ENOMEM, errno.EMFILE, errno.ENFILE)
            raise (Down if is_passing else Refused)(f"cannot run {cause(error)}") from None


def in_calls(ids: Sequence[str], most: int = IDS_PER_CALL) -> list[Sequence[str]]:
    return [ids[first : first + most] for first in range(0, len(ids), most)]


def new_id(found: str | None, output: str) -> str:
    """A submit command that succeeds and prints no id may well have submitted the job."""
    if found is None:
        raise Unclear(f"the submit command printed no job id: {output.strip()[-200:]!r}")
    return found


def runs_of(numbers: Iterable[int]) -> list[tuple[int, int]]:
    """Return the first and last of each run of numbers, as for naming the tasks of an array."""
    runs: list[tuple[int, int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1] = (runs[-1][0], number)
        else:
            runs.append((number, number))
    return runs


def start(command: list[str], context: Context, stdin: int, stdout: int, stderr: int) -> subprocess.Popen[bytes]:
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
        stdin=stdin,
        stdout=stdout,
        stderr=stderr,
        cwd=context.directory,
        env=context.env,
        umask=context.umask,
        preexec_fn=set_limits if changes else None,
        start_new_session=True,
    )
