"""Call HTCondor's bindings in child processes.

The bindings read one configuration, when they are imported, take the directory and environment of a submission
from their process, and cannot be interrupted. A child has its pool's own, and can be killed.
"""

import contextlib
import json
import os
import select
import subprocess
import weakref
from collections import deque
from collections.abc import Mapping
from typing import Any

from samrm_bs.batch.commands import Phrases, rides_out_hiccups, start
from samrm_bs.batch.interface import BatchError, Context, Down, Refused, Unclear
from samrm_bs.errors import cause, one_line
from samrm_bs.launch import python_command
from samrm_bs.quantities import format_duration

PHRASES = Phrases(
    busy=r"MAX_JOBS_|[Ff]ailed to create new (cluster|proc)|would exceed|Schedd says -[2-4]",
    down=r"Unable to locate|Failed to (connect|fetch|start command)|Failed communication|performing action|history"
    r"|Schedd says -1",
    unclear=r"commit transaction\W*$|Failed to (send|set|receive)|Connection reset|timed out",
)
NO_TOKEN = (
    "HTCondor's Python bindings cannot authenticate to the schedd. If condor_q works, give them a token by running "
    "`condor_token_fetch -token samrm` once on this host. They said"
)


class Bindings:
    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        self._env = env
        self._timeout = timeout
        self._idle: deque[subprocess.Popen[bytes]] = deque()  # a call that overlaps another gets a child of its own
        weakref.finalize(self, _end_all, self._idle)

    def once(self, function: str, **arguments: object) -> Any:
        """Call a function of htcondor_child, or raise the kind of BatchError that its words mean."""
        child = self._child()
        try:
            answer = self._ask(child, json.dumps([function, arguments]).encode())
            if "error" in answer:
                raise _failure(answer["error"])
        except BaseException:
            _end(child)  # it may be in the middle of a transaction
            raise
        self._idle.append(child)
        return answer["result"]

    @rides_out_hiccups
    def repeatable(self, function: str, **arguments: object) -> Any:
        return self.once(function, **arguments)

    def _child(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(IndexError):
            while (child := self._idle.pop()).poll() is not None:
                _end(child)
            return child
        named = self._env.get("CONDOR_CONFIG", "")
        if os.path.isabs(named) and not named.endswith("|") and not os.path.exists(named):
            raise Down(f"HTCondor cannot be reached: CONDOR_CONFIG names {named}, which does not exist")
        try:
            command = python_command(f"{__package__}.htcondor_child")
            return start(command, Context("/", self._env), subprocess.PIPE, subprocess.PIPE, subprocess.PIPE)
        except OSError as error:
            raise Down(f"cannot run {cause(error)}") from None

    def _ask(self, child: subprocess.Popen[bytes], request: bytes) -> Any:
        assert child.stdin and child.stdout and child.stderr
        with contextlib.suppress(BrokenPipeError):
            child.stdin.write(request + b"\n")
            child.stdin.flush()
        waiting = select.poll()
        waiting.register(child.stdout, select.POLLIN)
        if not waiting.poll(1000 * self._timeout):
            raise Unclear(f"HTCondor gave no answer in {format_duration(self._timeout)}")
        if (answer := child.stdout.readline()).endswith(b"\n"):
            return json.loads(answer)
        # The child closes its error output once the bindings are loaded, which a bad configuration prevents.
        if words := one_line(os.fsdecode(child.stderr.read())):
            raise Down(f"HTCondor's bindings cannot be loaded: {words[-500:]}")
        raise Unclear(f"HTCondor's bindings crashed, with status {child.wait()}")


def _failure(words: str) -> BatchError:
    return Refused(f"{NO_TOKEN}: {one_line(words)}") if "Failed to authenticate" in words else PHRASES.error(words)


def _end(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(BrokenPipeError), child:
        child.kill()


def _end_all(children: deque[subprocess.Popen[bytes]]) -> None:
    for child in children:
        _end(child)
