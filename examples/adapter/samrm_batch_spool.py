"""An adapter from another package, for the simplest of batch systems: a folder of scripts.

    pip install examples/adapter

    [batch.desk]
    adapter = "spool"
    folder = "/shared/spool"

Each machine that is to take jobs runs `python -m samrm_batch_spool /shared/spool`, once for each slot. A job is a
file TAG.STATE, and whoever renames it has changed its state. `samrm contract --adapter desk` checks the result.
"""

import contextlib
import os
import shlex
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from samrm_bs import places
from samrm_bs.batch import tags
from samrm_bs.batch.interface import Abilities, Adapter, Down, JobStatus, OwnSettings, Submission
from samrm_bs.jobspec.model import JobSpec


class SpoolSettings(OwnSettings, kw_only=True):
    folder: str


class SpoolAdapter(Adapter):
    abilities = Abilities(dialect=None, default_jobs=4, tells_endings=False)
    Settings = SpoolSettings

    @property
    def _folder(self) -> Path:
        folder = Path(self.settings.own_as(SpoolSettings).folder)
        if not folder.is_dir():
            raise Down(f"{folder} is not there")
        return folder

    def review(self, spec: JobSpec) -> list[str]:
        asks = spec.options or spec.walltime_s or spec.begin_at
        return ["a spool folder takes no requests for resources"] if asks else []

    def submit(self, submission: Submission) -> list[str]:
        # Nothing of the submission reaches the job by itself. The wrapper brings the directory and environment.
        native_id = f"{time.time_ns()}"
        log = shlex.quote(os.path.join(submission.log_folder or "", f"job-{native_id}.log"))
        path = self._folder / f"{submission.tag}.{native_id}.{'held' if submission.held else 'queued'}"
        places.write_whole(str(path), submission.script(native_id, header=f"exec > {log} 2>&1\n"))
        return [native_id]

    def poll(self) -> list[JobStatus]:
        names = (path.name.split(".") for path in self._folder.iterdir())
        jobs = [name for name in names if len(name) == 3 and tags.is_tag(name[0])]
        return [JobStatus(tag, native_id, state) for tag, native_id, state in jobs if state != "cancelled"]

    def release(self, native_ids: Sequence[str]) -> None:
        self._move(native_ids, "held", "queued")

    def hold(self, native_ids: Sequence[str]) -> None:
        self._move(native_ids, "queued", "held")

    def cancel(self, native_ids: Sequence[str]) -> None:
        for native_id in native_ids:
            for path in self._folder.glob(f"*.{native_id}.*"):
                if path.suffix == ".running":
                    path.with_suffix(".cancelled").touch()
                elif path.suffix != ".cancelled":
                    path.unlink(missing_ok=True)

    def _move(self, native_ids: Sequence[str], old: str, new: str) -> None:
        for native_id in native_ids:
            for path in self._folder.glob(f"*.{native_id}.{old}"):
                with contextlib.suppress(FileNotFoundError):
                    path.rename(path.with_suffix(f".{new}"))


def serve(folder: Path) -> None:
    while True:
        for path in sorted(folder.glob("*.queued"), key=lambda path: path.suffixes[0]):
            with contextlib.suppress(FileNotFoundError):  # another slot has taken it
                running, cancelled = path.rename(path.with_suffix(".running")), path.with_suffix(".cancelled")
                job = subprocess.Popen(["/bin/sh", running], start_new_session=True)
                while job.poll() is None:
                    if cancelled.exists():
                        os.killpg(job.pid, signal.SIGTERM)
                    time.sleep(0.1)
                running.unlink()
                cancelled.unlink(missing_ok=True)
        time.sleep(0.1)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
