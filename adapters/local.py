"""Jobs as processes on this host, for machines with no batch system.

Each job is a small file, so that a new agent finds the jobs of the one before.
"""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence

import psutil
from msgspec import Struct

from samrm_bs import places, wire
from samrm_bs.batch import tags
from samrm_bs.batch.commands import start
from samrm_bs.batch.interface import Abilities, Adapter, Context, JobStatus, Submission
from samrm_bs.config import BatchSettings
from samrm_bs.errors import SamError, cause, exit_words
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.jobspec.options import unknown_option
from samrm_bs.jobspec.translation import typed_for

KILL_AFTER_SECONDS = 10


class _Job(Struct):
    tag: str
    script: str
    context: Context
    log: str
    pid: int | None = None
    started: float = 0.0  # with the pid, which may be used again, this names the process
    failure: str | None = None


class LocalAdapter(Adapter):
    abilities = Abilities(
        dialect=None,
        default_jobs=len(os.sched_getaffinity(0)),
        runs_elsewhere=False,
        holds_again=False,
    )

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._lock = threading.RLock()
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._told_to_end: dict[str, float] = {}

    def review(self, spec: JobSpec) -> list[str]:
        dialect = dialects.named(spec.dialect)
        if unknown := [o.flag for o in spec.options if dialect.flags is not None and o.flag not in dialect.flags]:
            raise unknown_option(unknown[0], dialect.flags or ())
        if spec.is_dependent:
            raise SamError(f"{typed_for(spec, 'dependencies')[0]!r} needs a batch system, and jobs run on this host")
        asked = [flag for field, flags in dialect.option_for.items() if getattr(spec, field) for flag in flags]
        idle = dict.fromkeys([*filter(spec.has, asked), *spec.unportable])
        return [f"jobs run on this host, where {', '.join(idle)} has no effect"] if idle else []

    def try_out(self, submission: Submission) -> None:
        """This host takes any job."""

    def submit(self, submission: Submission) -> list[str]:
        native_id = str(tags.number_of(submission.tag))
        log = os.path.join(submission.log_folder or submission.context.directory, f"job-{native_id}.log")
        job = _Job(submission.tag, submission.script_path, submission.context, log)
        places.write_whole(job.script, submission.script(native_id))
        with self._lock:
            os.makedirs(self.state_dir, 0o700, exist_ok=True)
            self._save(native_id, job)
            if not submission.held:
                self.release([native_id])
        return [native_id]

    def release(self, native_ids: Sequence[str]) -> None:
        with self._lock:
            for native_id, job in self._jobs(native_ids):
                if job.pid is None and job.failure is None:
                    try:
                        child = self._children[native_id] = _start(job)
                        job.pid, job.started = child.pid, _start_time(child.pid)
                    except OSError as error:
                        job.failure = f"the job could not start: {cause(error)}"
                    self._save(native_id, job)

    def hold(self, native_ids: Sequence[str]) -> None:
        """A released job is running already."""

    def cancel(self, native_ids: Sequence[str]) -> None:
        with self._lock:
            for native_id, job in self._jobs(native_ids):
                if job.pid is None:
                    job.failure = "cancelled"
                    self._save(native_id, job)
                elif native_id not in self._told_to_end:
                    self._told_to_end[native_id] = time.monotonic()
                    _signal(job, signal.SIGTERM)
                elif time.monotonic() - self._told_to_end[native_id] > KILL_AFTER_SECONDS:
                    _signal(job, signal.SIGKILL)

    def poll(self) -> list[JobStatus]:
        with self._lock:
            saved = os.listdir(self.state_dir) if os.path.isdir(self.state_dir) else []
            return [self._status(*entry) for entry in self._jobs([name for name in saved if name.isdigit()])]

    def _status(self, native_id: str, job: _Job) -> JobStatus:
        child = self._children.get(native_id)
        if child and child.poll() is not None:
            del self._children[native_id]
            job.failure = exit_words(child.returncode)
            self._save(native_id, job)
        if job.pid is None and job.failure is None:
            return JobStatus(job.tag, native_id, "held")
        if _is_alive(job):
            return JobStatus(job.tag, native_id, "running")
        by_itself = job.failure != "cancelled" and native_id not in self._told_to_end
        # The agent removes the script once the station has recorded the end.
        if not os.path.exists(job.script):
            os.remove(os.path.join(self.state_dir, native_id))
            self._told_to_end.pop(native_id, None)
        return JobStatus(job.tag, native_id, "ended", job.failure or "its process is gone", by_itself=by_itself)

    def _jobs(self, native_ids: Sequence[str]) -> list[tuple[str, _Job]]:
        jobs = []
        for native_id in native_ids:
            with contextlib.suppress(FileNotFoundError), open(os.path.join(self.state_dir, native_id)) as file:
                jobs.append((native_id, wire.decode(file.read(), _Job)))
        return jobs

    def _save(self, native_id: str, job: _Job) -> None:
        places.write_whole(os.path.join(self.state_dir, native_id), wire.encode(job))


def _start(job: _Job) -> subprocess.Popen[bytes]:
    with open(job.log, "ab") as log:
        return start(["/bin/sh", job.script], job.context, subprocess.DEVNULL, log.fileno(), log.fileno())


def _start_time(pid: int) -> float:
    """Return the time since boot, which no change of the clock can move."""
    return round(psutil.Process(pid).create_time() - psutil.boot_time(), 1)


def _is_alive(job: _Job) -> bool:
    try:
        if job.pid is None or psutil.Process(job.pid).status() == psutil.STATUS_ZOMBIE:
            return False
        return abs(_start_time(job.pid) - job.started) < 2
    except psutil.Error:
        return False


def _signal(job: _Job, number: int) -> None:
    if job.pid is not None and _is_alive(job):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(job.pid, number)
