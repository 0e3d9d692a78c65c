"""Submit and cancel one store's transfer jobs. The calls block, and are made one at a time."""

import contextlib
import glob
import hashlib
import itertools
import os
import secrets
import shlex
import shutil
from collections import deque
from collections.abc import Collection

from samrm_bs import launch, places, wire
from samrm_bs.batch.choice import adapter_class, new_adapter
from samrm_bs.batch.interface import Context, JobStatus, Submission
from samrm_bs.batch.tags import job_tag
from samrm_bs.config import BatchSettings, Config, StoreSettings
from samrm_bs.errors import SamError, one_line, suggestion
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.transfer.letters import BRIEF, FROM_JOB, TO_JOB, Brief


class Submitter:
    """Each job has a folder, named by its tag, for its script and log. Its letters and copies lie in `work` there."""

    def __init__(self, config: Config, store: str, folder: str) -> None:
        settings = config.stores[store]
        self._store, self._folder = store, folder
        self._brief = Brief(wire.plain(settings), config.station.lease)
        batch = settings.transfer_batch or next(iter(config.batch), "")
        try:
            if settings.in_place:
                raise SamError("it brings files online in place, so transfer jobs would have nothing to copy")
            if batch not in config.batch:
                raise SamError(
                    f"transfer jobs need a section [batch.{batch or 'NAME'}]{suggestion(batch, config.batch)}"
                )
            self._spec = _job_spec(settings, config.batch[batch])
        except SamError as error:
            raise SamError(f"[stores.{store}]: {error}") from None
        self.poll_seconds = config.batch[batch].poll
        self.place = f"the queue {settings.transfer_queue} of " * bool(settings.transfer_queue) + f"[batch.{batch}]"
        state = os.path.join(config.station.state_dir, "transfers", store)
        self._adapter = new_adapter(config.batch[batch], os.environ, state, self._spec)
        self._family = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]  # the same after a restart
        self._numbers = itertools.count(secrets.randbelow(10**9))

    def new_tag(self) -> str:
        return job_tag(self._family, next(self._numbers))

    def work_folder(self, tag: str) -> str:
        return f"{self._folder}/{tag}/work"

    def make_folders(self, tag: str) -> None:
        os.makedirs(os.path.dirname(self._folder), 0o700, exist_ok=True)
        for name in (TO_JOB, FROM_JOB):
            os.makedirs(f"{self.work_folder(tag)}/{name}")

    def submit(self, tag: str) -> str:
        folder, work, env = f"{self._folder}/{tag}", self.work_folder(tag), self._adapter.env
        self._adapter.review(self._spec)
        self.make_folders(tag)
        places.write_whole(f"{work}/{BRIEF}", wire.encode(self._brief))
        program = shlex.join([*launch.python_command("samrm_bs.transfer.job"), work])
        submission = Submission(
            script_path=f"{folder}/{tag}",
            body=f"export PATH={shlex.quote(env.get('PATH', os.defpath))}\n{launch.library_line()}exec {program}\n",
            name=f"samrm-transfer-{self._store}",
            spec=self._spec,
            context=Context(
                folder, env
            ),  # only what reaches the batch system, and none of the station's other variables
            held=False,
            log_folder=folder,
        )
        return self._adapter.submit(submission)[0]

    def cut_off(self, tag: str) -> str:
        """Take a job's work away, and return its last words."""
        shutil.rmtree(self.work_folder(tag), ignore_errors=True)
        for log in glob.glob(f"{glob.escape(self._folder)}/{tag}/job-*.log"):
            with contextlib.suppress(OSError), open(log, errors="replace") as lines:
                return one_line("".join(deque(lines, 1)))[:300]
        return ""

    def sweep(self, wanted: Collection[str]) -> tuple[dict[str, JobStatus], bool]:
        """Return the jobs that are listed, and whether any of them had to be cancelled for not being wanted."""
        listed = [status for status in self._adapter.poll() if status.tag.startswith(f"samrm-{self._family}-")]
        strays = [status for status in listed if status.tag not in wanted and status.state != "ended"]
        if strays:
            self._adapter.cancel([status.native_id for status in strays])
        with contextlib.suppress(FileNotFoundError):
            for tag in set(os.listdir(self._folder)) - {*wanted, *(status.tag for status in strays)}:
                shutil.rmtree(f"{self._folder}/{tag}", ignore_errors=True)
        return {status.tag: status for status in listed}, bool(strays)


def _job_spec(store: StoreSettings, batch: BatchSettings) -> JobSpec:
    name = adapter_class(batch.adapter).abilities_with(batch).dialect
    dialect, words = dialects.named(name or "slurm"), deque(store.transfer_options)
    options = dialect.write(JobSpec(dialect=dialect.name, queue=store.transfer_queue), batch.own)
    if name == "slurm":  # whose commands may need SLURM_JWT, which the job must not inherit
        words.extendleft(["--export=NONE"] * ("SLURM_JWT" in batch.over(os.environ)))
    while words:
        if not dialect.is_option(words[0]):
            raise SamError(f"transfer_options has {words[0]!r}, which is not an option of {dialect.command}")
        options += dialect.take_options(words)
    spec = dialect.describe([], options, {})
    if spec.array or spec.hold or spec.not_for_projects:
        raise SamError("transfer_options must describe one plain job, with no array or hold")
    return spec
