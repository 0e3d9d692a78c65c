"""Call pyslurm in a process of its own.

libslurm reads one configuration for a process's life, ends the process when it cannot, and takes no time limit.
"""

import contextlib
import json
import os
import re
import select
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Callable, Mapping
from importlib import metadata
from typing import Any

from samrm_bs.batch.commands import Phrases
from samrm_bs.batch.interface import Down, Refused, Unclear
from samrm_bs.errors import exit_words
from samrm_bs.launch import python_command
from samrm_bs.quantities import format_duration

# The first release of a series with the class pyslurm.Jobs. Later series have it from their start.
_FIRST_WITH_JOBS: dict[tuple[int, ...], tuple[int, ...]] = {(22, 5): (22, 5, 2), (23, 2): (23, 2, 1)}


def numbers_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", version)[:3]))


def unusable(problem: str, slurm: str) -> Refused:
    series = numbers_of(slurm)[:2]
    otherwise = 'set adapter = "slurm", which needs no library'
    if series < min(_FIRST_WITH_JOBS):
        return Refused(f"{problem}, and this site has Slurm {slurm}, for which no pyslurm will do: {otherwise}")
    name = ".".join(map(str, series))
    install = f"{sys.executable} -m pip install --force-reinstall 'git+https://github.com/PySlurm/pyslurm@{name}.x'"
    return Refused(
        f"{problem}, and this site has Slurm {slurm}: install the newest pyslurm {name}, built against this "
        f"site's Slurm headers ({install}), or {otherwise}"
    )


def matching_version(slurm: str) -> str:
    """Return the installed pyslurm's version, without importing it."""
    try:
        version = metadata.version("pyslurm")
    except metadata.PackageNotFoundError:
        raise unusable("pyslurm is not installed", slurm) from None
    numbers = numbers_of(version)
    if numbers[:2] != numbers_of(slurm)[:2]:
        raise unusable(f"pyslurm {version} does not match the site's Slurm: it is for another release", slurm)
    if numbers < _FIRST_WITH_JOBS.get(numbers[:2], min(_FIRST_WITH_JOBS.values())):
        raise unusable(f"pyslurm {version} is too old, having no pyslurm.Jobs", slurm)
    return version


class _Server:
    def __init__(self, env: Mapping[str, str], timeout: float) -> None:
        self._timeout = timeout
        with contextlib.ExitStack() as owned:
            self._log = owned.enter_context(tempfile.TemporaryFile())
            command, pipe = python_command(f"{__package__}.pyslurm_server"), subprocess.PIPE
            self._process = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=self._log, cwd="/", env=env, start_new_session=True
            )
            owned.enter_context(self._process)
            owned.callback(self._process.kill)
            self.close = weakref.finalize(self, owned.pop_all().close)

    def answer(self, request: list[Any] | None) -> dict[str, Any]:
        """Raise EOFError, with its last words, if the process has ended."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        with contextlib.suppress(BrokenPipeError), open(requests.fileno(), "wb", closefd=False) as stream:
            stream.write(json.dumps(request).encode() + b"\n" if request else b"")
        waiting = select.poll()
        waiting.register(answers)
        if not waiting.poll(self._timeout * 1000):
            self.close()
            raise Unclear(f"pyslurm gave no answer in {format_duration(self._timeout)}")
        if (line := answers.readline()).endswith(b"\n"):
            return dict(json.loads(line))
        code = self._process.wait()
        self._log.seek(0)
        words = os.fsdecode(self._log.read()).strip().rpartition("\n")[2]
        self.close()
        raise EOFError(f"{words or 'no message'}; {exit_words(code)}")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None


class Library:
    """Calls that overlap get a process each."""

    def __init__(self, env: Mapping[str, str], timeout: float, phrases: Phrases, slurm: Callable[[], str]) -> None:
        self._env = env
        self._timeout = timeout
        self._phrases = phrases
        self._slurm_version = slurm
        self._idle: list[_Server] = []

    def check(self) -> None:
        self._idle.append(self._server())

    def call(self, *request: Any) -> Any:
        server = self._server()
        try:
            answer = server.answer(list(request))
        except EOFError as end:
            raise Unclear(f"pyslurm ended its process: {end}") from None
        error = self._phrases.error(answer["error"]) if "error" in answer else None
        if isinstance(error, Down):
            server.close()  # Slurm may come back with another configuration or version
        else:
            self._idle.append(server)
        if error:
            raise error
        return answer["result"]

    def _server(self) -> _Server:
        with contextlib.suppress(IndexError):
            while not (server := self._idle.pop()).is_alive:
                server.close()
            return server
        slurm = self._slurm_version()
        version = matching_version(slurm)
        try:
            server = _Server(self._env, self._timeout)
            server.answer(None)
        except OSError as error:
            raise Down(f"cannot start a process for pyslurm: {error}") from None
        except EOFError as end:
            if re.search(r"configuration|slurm\.conf", str(end)):
                where = self._env.get("SLURM_CONF") or "none; set SLURM_CONF"
                problem = f"pyslurm {version}, for Slurm {slurm}, ends its process on import ({end})"
                raise Down(f"{problem}: it needs a slurm.conf that it can read (named is: {where})") from None
            raise unusable(f"pyslurm {version} cannot be imported ({end})", slurm) from None
        return server
