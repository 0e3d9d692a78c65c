"""Call a batch system's library in child processes, which run library_server.

Such a library reads one configuration for its process's life, takes a job's directory and environment from that
process, cannot be interrupted, and may end it. A child has its cluster's own, and can be killed.
"""

import contextlib
import json
import math
import os
import select
import subprocess
import tempfile
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from samrm_bs.batch.commands import rides_out_hiccups, start
from samrm_bs.batch.interface import BatchError, Context, Down, Unclear
from samrm_bs.errors import cause, exit_words, one_line
from samrm_bs.launch import python_command
from samrm_bs.quantities import format_duration

LINGERING_TIMEOUTS = 5  # after which a child that was left to finish its call ends itself


class NotLoaded(Down):
    """The child ended as it loaded the library. The message has its last words."""


class _Late(Unclear):
    pass


class Child:
    def __init__(self, title: str, module: str, env: Mapping[str, str], timeout: float) -> None:
        self._title = title
        self._timeout = timeout
        command = [*python_command(module), str(math.ceil(timeout * LINGERING_TIMEOUTS))]
        with tempfile.TemporaryFile() as log:
            try:
                self._process = start(command, Context("/", env), subprocess.PIPE, subprocess.PIPE, log.fileno())
            except OSError as error:
                raise Down(f"cannot start a process for {title}: {cause(error)}") from None
            self.close = weakref.finalize(self, _end, self._process)
            try:
                self._answer(lingers=False)
            except _Late as error:
                raise Down(str(error)) from None  # nothing has been sent, so nothing is unclear
            except Unclear as error:
                log.seek(0)
                before, traceback, after = os.fsdecode(log.read()).strip().partition("Traceback")
                words = one_line(after.rpartition("\n")[2] if traceback else before)
                raise NotLoaded(words[-500:] or str(error)) from None

    @property
    def is_alive(self) -> bool:
        return self.close.alive and self._process.poll() is None

    def kill(self) -> None:
        """End a call from another thread."""
        self._process.kill()

    def ask(self, name: str, arguments: Mapping[str, object], lingers: bool = False) -> dict[str, Any]:
        """Return the "result", or an exception's "kind" and "error". A call that `lingers` may finish unheard."""
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps([name, arguments]).encode() + b"\n")
            self._process.stdin.flush()
        return self._answer(lingers)

    def _answer(self, lingers: bool) -> dict[str, Any]:
        process, waiting = self._process, select.poll()
        assert process.stdin and process.stdout
        waiting.register(process.stdout, select.POLLIN)
        if not waiting.poll(1000 * self._timeout):
            if lingers and self.close.detach():
                process.stdin.close()
                process.stdout.close()
            self.close()
            raise _Late(f"{self._title} gave no answer in {format_duration(self._timeout)}")
        if (line := process.stdout.readline()).endswith(b"\n"):
            return dict(json.loads(line))
        code = process.wait()
        self.close()
        raise Unclear(f"{self._title} ended its process: {exit_words(code)}")


class Library:
    """Calls that overlap get a child each. One that has failed is not used again: it may be in a transaction."""

    def __init__(self, new_child: Callable[[], Child], meaning: Callable[[str], BatchError]) -> None:
        self._new_child = new_child
        self._meaning = meaning
        self._idle: list[Child] = []

    def load(self) -> None:
        self._idle.append(self._child())

    def once(self, function: str, **arguments: object) -> Any:
        """Return the result, or raise the kind of BatchError that the library's words mean."""
        child = self._child()
        answer = child.ask(function, arguments)
        if "error" in answer:
            child.close()
            raise self._meaning(answer["error"])
        self._idle.append(child)
        return answer["result"]

    @rides_out_hiccups
    def repeatable(self, function: str, **arguments: object) -> Any:
        return self.once(function, **arguments)

    def _child(self) -> Child:
        with contextlib.suppress(IndexError):
            while not (child := self._idle.pop()).is_alive:
                child.close()
            return child
        return self._new_child()


def told(context: Context) -> dict[str, object]:
    """Return a submission's context as library_server.as_submitter takes it."""
    return {
        "directory": context.directory,
        "env": dict(context.env),
        "umask": context.umask,
        "limits": dict(context.limits),
    }


def _end(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), process:
        process.kill()
