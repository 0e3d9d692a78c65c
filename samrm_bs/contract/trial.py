"""Small real jobs, submitted straight through an adapter, which leave marks in a folder."""

import contextlib
import os
import secrets
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from samrm_bs import places
from samrm_bs.batch.choice import adapter_class, new_adapter
from samrm_bs.batch.interface import Adapter, BatchError, Context, Down, JobStatus, Submission
from samrm_bs.batch.tags import job_tag
from samrm_bs.client.station import private_folder
from samrm_bs.config import BatchSettings
from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.model import JobSpec

T = TypeVar("T")


class Broken(SamError):
    """The adapter, or the site, does not keep the contract."""


class Stuck(SamError):
    """A job cannot run at all, whatever it was to check."""


class NotApplicable(SamError):
    """The check does not apply to this adapter, or lacks what it needs."""


def expect(condition: object, complaint: str) -> None:
    if not condition:
        raise Broken(complaint)


@dataclass(frozen=True, kw_only=True)
class Site:
    settings: BatchSettings
    queue: str | None = None
    account: str | None = None
    patience: float = 600.0  # for a job to start, or to be seen to end
    still_s: float = 3.0  # after which a job that has not started is taken to be kept from it
    stop: str | None = None  # shell commands for the scheduler
    start: str | None = None


@dataclass(frozen=True)
class Job:
    tag: str
    native_id: str


class Trial:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.folder = tempfile.mkdtemp(prefix="trial-", dir=private_folder(places.user_dir()))
        self.abilities = adapter_class(site.settings.adapter).abilities_with(site.settings)
        self.adapter = self.another_adapter()
        self.began = time.time()
        self._name, self._jobs = secrets.token_hex(4), 0

    def another_adapter(self, settings: BatchSettings | None = None) -> Adapter:
        """Return one that knows nothing of what has happened, as after a restart of the agent."""
        return new_adapter(settings or self.site.settings, os.environ, os.path.join(self.folder, "adapter"))

    def close(self) -> None:
        with contextlib.suppress(BatchError):
            if left := [status.native_id for status in self.listed().values() if status.state != "ended"]:
                self.adapter.cancel(left)
        shutil.rmtree(self.folder, ignore_errors=True)

    def submission(self, then: str = "", asks: Mapping[str, Any] | None = None, **facts: Any) -> Submission:
        """Its jobs make a mark as they start, and then run `then`. `asks` are fields of the JobSpec."""
        site, dialect = self.site, self.abilities.dialect
        fields = {"queue": site.queue, "account": site.account, "walltime_s": 300, **(asks or {})}
        spec = JobSpec(dialect=dialect or "slurm", **fields)
        spec.arguments = dialects.named(dialect).write(spec, site.settings.own) if dialect else []
        first, self._jobs = self._jobs + 1, self._jobs + facts.get("count", 1)
        plain = Submission(
            script_path=os.path.join(self.folder, job_tag(self._name, first)),
            body=f'echo "$samrm_id" >> {shlex.quote(self.folder)}/ran-samrm-{self._name}-$samrm_job\n{then}\n',
            name="samrm-trial",
            spec=spec,
            context=Context(self.folder, site.settings.over(os.environ)),
            held=False,
            log_folder=self.folder,
        )
        return replace(plain, **facts)

    def require(self, **asks: Any) -> None:
        """Skip the check if the adapter would refuse these fields of the JobSpec, or says that they have no effect."""
        try:
            spec = self.submission(asks=asks).spec
            spec.arguments = spec.arguments or dialects.named(spec.dialect).write(spec, {})
            notices = self.adapter.review(spec)
        except Down:
            raise
        except SamError as error:
            notices = [str(error)]
        if notices:
            raise NotApplicable(notices[0])

    def submit(self, submission: Submission) -> list[Job]:
        native_ids = self.adapter.submit(submission)
        expect(len(set(native_ids)) == submission.count, f"{submission.count} jobs got the ids {native_ids}")
        return list(map(Job, submission.tags, native_ids))

    def one(self, then: str = "", asks: Mapping[str, Any] | None = None, **facts: Any) -> Job:
        return self.submit(self.submission(then, asks, **facts))[0]

    def runs(self, job: Job) -> list[str]:
        """Return the job's id as it saw it, for each time that it has started."""
        with contextlib.suppress(FileNotFoundError), open(os.path.join(self.folder, f"ran-{job.tag}")) as marks:
            return marks.read().splitlines()
        return []

    def listed(self, adapter: Adapter | None = None) -> dict[str, JobStatus]:
        ours = [status for status in (adapter or self.adapter).poll() if f"-{self._name}-" in status.tag]
        by_tag = {status.tag: status for status in ours}
        expect(len(by_tag) == len(ours), "a poll lists one tag twice")
        return by_tag

    def until(self, what: str, found: Callable[[], T | None]) -> T:
        began = time.monotonic()
        while not (result := found()):
            waited = time.monotonic() - began
            expect(waited < self.site.patience, f"after {waited:.0f} s, still waiting for {what}")
            time.sleep(min(0.1 + waited / 20, 10))
        return result

    def reaches(self, job: Job, state: str) -> JobStatus:
        def found() -> JobStatus | None:
            status = self.listed().get(job.tag)
            if status and status.state == "stuck" != state:
                raise Stuck(f"job {job.native_id} is stuck: {status.detail}")
            return status if status and status.state == state else None

        status = self.until(f"job {job.native_id} to be {state}", found)
        expect(status.native_id == job.native_id, f"job {job.native_id} is listed as {status.native_id}")
        return status

    def starts(self, job: Job) -> None:
        self.until(f"job {job.native_id} to start", lambda: self.runs(job))

    def stay_still(self, *jobs: Job, because: str) -> None:
        """A job that is submitted later, and is free to run, shows that the scheduler has had its chance."""
        self.starts(self.one())
        time.sleep(self.site.still_s)
        expect(not any(map(self.runs, jobs)), f"a job started though {because}")

    def leaves(self, job: Job) -> JobStatus | None:
        """Wait until the job is no longer live, and return what the poll still says of it."""

        def found() -> list[JobStatus | None]:
            status = self.listed().get(job.tag)
            return [status] if status is None or status.state in ("ended", "stuck") else []

        return self.until(f"job {job.native_id} to end", found)[0]

    def ending(self, job: Job) -> JobStatus:
        status = self.leaves(job)
        if not self.abilities.tells_endings:
            raise NotApplicable("the job ended, and this adapter is not told how")

        def on_record() -> JobStatus | None:
            return next(iter(self.adapter.history({job.native_id: job.tag}, self.began - 120)), None)

        status = status or self.until(f"a record of the end of job {job.native_id}", on_record)
        expect(status.tag == job.tag, f"the record of job {job.native_id} has the tag {status.tag}")
        return status
