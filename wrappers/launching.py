"""Do around the program what its own batch system would: its directory, streams and variables."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

from samrm_bs.plan import Launch, Plan

LOGIN_SECONDS = 120
# What batch systems set for a job. The submission's own values of these would be stale.
_OF_THE_JOB = re.compile(
    rb"(SLURM|PBS_|SGE_|LSB_|LSF_|LS_|_CONDOR_|JOB_|CUDA_|GPU_|ROCR_|OMP_NUM|KRB5CC|X509_USER_PROXY).*"
    rb"|NSLOTS|NHOSTS|NCPUS|QUEUE|PE|PE_HOSTFILE|TMP|TMPDIR|TEMP|HOSTNAME"
)


class Streams(NamedTuple):
    directory: str | None = None
    stdin: int | None = None
    stdout: int | None = None
    stderr: int = 2


class Facts(dict[str, Any]):
    """Completes templates. Facts that cost something are found only if they are asked for."""

    def __init__(self, plan: Plan, folder: str, **known: object) -> None:
        scratch = os.environ.get("_CONDOR_SCRATCH_DIR") or os.environ.get("TMPDIR", "/tmp")
        super().__init__(known, host=os.uname().nodename.partition(".")[0], scratch=scratch)
        self._plan = plan
        self._folder = folder

    def __missing__(self, name: str) -> str:
        if name == "hosts":
            code = self._plan["list_hosts"]
            listed = subprocess.run(code, shell=True, capture_output=True, text=True).stdout if code else ""
            value = ",".join(dict.fromkeys(listed.split())) or self["host"]
        elif name == "server":
            number, dot, server = os.environ.get("PBS_JOBID", "").partition(".")
            value = dot + server if number == self["job"] else ""
        elif name == "node_file":
            hosts = self["hosts"].split(",")
            os.makedirs(self._folder, 0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", prefix="nodes-", dir=self._folder, delete=False) as file:
                file.writelines(f"{host}\n" * -(-self._plan["cpus"] // len(hosts)) for host in hosts)
            value = file.name
        else:
            raise KeyError(name)
        self[name] = value
        return str(value)


class Launcher:
    def __init__(self, plan: Plan, facts: Facts) -> None:
        self.facts = facts
        self.is_array = plan["kind"] == "array"
        self._plan = plan
        self.launch = plan["launch"]
        # Where there is no shared file system, these stand between the submit host's paths and the worker.
        self.log_path: Callable[[str, bool], str] = lambda path, _keeps: path
        self.input_path: Callable[[str], str] = lambda path: path

    def environment(self, given: dict[bytes, bytes]) -> dict[bytes, bytes]:
        saved = {os.fsencode(name): os.fsencode(value) for name, value in self._plan["environment"].items()}
        env = given | {name: value for name, value in saved.items() if not (name in given and _is_jobs(name))}
        if shell := self.launch.get("login_shell"):
            env = _after_login(shell, env)
        for name, template in self._plan["single_job_variables"].items():
            env.pop(os.fsencode(name), None)
            if template is not None:
                env[os.fsencode(name)] = os.fsencode(self.filled(template))
        if not self.is_array:
            env |= {os.fsencode(name): os.fsencode(value) for name, value in self.variables().items()}
        return env

    def filled(self, template: str) -> str:
        return template.format_map(self.facts)

    def variables(self) -> dict[str, str]:
        return {name: self.filled(template) for name, template in self.launch.get("variables", {}).items()}

    def command(self) -> list[str]:
        return [self.filled(word) for word in self.launch["command"]]

    def logs(self) -> list[str]:
        """Return the output and, if it is apart, the error file that the wrapper is to open."""
        return [
            self.filled(template) for template in (self.launch.get("stdout"), self.launch.get("stderr")) if template
        ]

    def enter(self, env: dict[bytes, bytes], replaces_logs: bool) -> None:
        """Move the whole job to its directory and, unless each index has its own, to its streams."""
        if not self.is_array:
            with self._streams(replaces_logs) as streams:
                for number, stream in enumerate(streams[1:]):
                    if stream is not None:
                        os.dup2(stream, number)
        if directory := self._plan["launch"].get("directory"):
            before = os.stat(".")
            os.chdir(self.filled(directory))
            if not os.path.samestat(before, os.stat(".")):
                env[b"PWD"] = os.fsencode(os.path.normpath(self.filled(directory)))

    @contextlib.contextmanager
    def index(self, number: int, has_log: bool) -> Iterator[Streams]:
        """Turn to one index of an array."""
        own = self._plan["by_index"].get(str(number), {})
        variables = self._plan["launch"].get("variables", {}) | own.get("variables", {})
        self.launch = cast(Launch, {**self._plan["launch"], **own, "variables": variables})
        self.facts.update(index=number, index_digit=number % 10, task=f"{self.facts['job']}_{number}")
        with self._streams(not has_log, own) as streams:
            yield streams._replace(directory=own.get("directory") and self.filled(own["directory"]))

    @contextlib.contextmanager
    def _streams(self, may_replace: bool, own: dict[str, Any] | None = None) -> Iterator[Streams]:
        with contextlib.ExitStack() as files:

            def opened(path: str, flags: int) -> int:
                number = os.open(path, flags, 0o666)
                files.callback(os.close, number)
                return number

            logs = []
            for key in ("stdout", "stderr"):
                if template := cast("str | None", self.launch.get(key)):
                    # An index must not erase what the others wrote to the same file.
                    is_own = not self.is_array or key in (own or {}) or re.search(r"\{(index|task)[:}]", template)
                    keeps = self.launch.get("append", False) or not (may_replace and is_own)
                    path = self.log_path(self.filled(template), keeps)
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    logs.append(opened(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | (0 if keeps else os.O_TRUNC)))
            source = self.launch.get("stdin")
            stdin = opened(self.input_path(self.filled(source)), os.O_RDONLY) if source else None
            yield Streams(None, stdin, logs[0] if logs else None, logs[-1] if logs else 2)


def _after_login(shell: str, env: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Login files may print anything, so the environment comes back in a file. Only shells are asked."""
    name = os.path.basename(shell)
    with contextlib.suppress(OSError, subprocess.SubprocessError), tempfile.NamedTemporaryFile() as told:
        if name.endswith("sh"):
            command = [f"-{name}", "-c", f"/usr/bin/env -0 >> {shlex.quote(told.name)}"]
            quiet = subprocess.DEVNULL
            subprocess.run(command, executable=shell, env=env, stdin=quiet, stdout=quiet, timeout=LOGIN_SECONDS)
        return environment_in(told.read()) or env
    return env


def environment_in(block: bytes) -> dict[bytes, bytes]:
    return {name: value for name, _, value in (entry.partition(b"=") for entry in block.split(b"\0")) if name}


def _is_jobs(name: bytes) -> bool:
    return _OF_THE_JOB.fullmatch(name) is not None
