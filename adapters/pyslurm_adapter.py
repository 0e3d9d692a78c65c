"""Slurm, by the pyslurm library. What the library cannot say exactly is left to the commands."""

import contextlib
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from samrm_bs import places
from samrm_bs.batch import tags
from samrm_bs.batch.interface import BatchError, Busy, Finding, JobStatus, Refused, Submission
from samrm_bs.batch.library import Library, told
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.model import JobSpec

from .pyslurm_description import description, environment
from .pyslurm_loading import matching_version, new_child
from .slurm import PHRASES, SlurmAdapter, job_script, task_ids
from .slurm_queue import job_status, members


class PyslurmAdapter(SlurmAdapter):
    # What submits is a Python process.
    abilities = replace(SlurmAdapter.abilities, commands=(sys.executable, *SlurmAdapter.abilities.commands))

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._library = Library(lambda: new_child(env, settings.timeout, self._slurm_version()), PHRASES.error)
        self._is_elsewhere = "SLURM_CLUSTERS" in env  # the library reaches this host's cluster only

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        return False

    def _slurm_version(self) -> str:
        try:
            told = self._commands.once(["scontrol", "--version"])
        except BatchError as error:
            need = "pyslurm needs Slurm's commands and a slurm.conf, without which its import ends the process"
            raise type(error)(f"{need}; check PATH and SLURM_CONF: {error}") from None
        if found := re.search(r"[0-9]+\.[0-9]+\S*", told):
            return found[0]
        raise Refused(f"pyslurm must match the site's Slurm, whose version is unknown: scontrol says {told.strip()!r}")

    @cached_property
    def _propagation(self) -> dict[str, str]:
        return self._config()

    def review(self, spec: JobSpec) -> list[str]:
        notices = super().review(spec)
        self._library.load()
        return notices

    def examine(self) -> list[Finding]:
        try:
            self._library.load()
            library = Finding("ok", f"pyslurm {matching_version(self._slurm_version())}")
        except BatchError as error:
            library = Finding("fault", str(error))
        return [*super().examine(), library]

    def submit(self, submission: Submission) -> list[str]:
        fields = None if self._is_elsewhere else description(submission)
        if fields is None:
            return super().submit(submission)
        places.write_whole(submission.script_path, job_script(submission))
        context = submission.context
        env = environment(fields, context, self._propagation)
        number = self._library.once("submit", description=fields, context=told(replace(context, env=env)))
        return task_ids(str(number), submission.count)

    def poll(self) -> list[JobStatus]:
        if self._is_elsewhere:
            return super().poll()
        return [status for job in self._library.repeatable("jobs") for status in _statuses(job)]

    def release(self, native_ids: Sequence[str]) -> None:
        super().release(self._left_after("release", native_ids))

    def cancel(self, native_ids: Sequence[str]) -> None:
        super().cancel(self._left_after("cancel", native_ids))

    def _left_after(self, verb: str, native_ids: Sequence[str]) -> list[str]:
        """Act on plain jobs. The library has no name for an array's task that has never run."""
        plain = [native_id for native_id in native_ids if native_id.isdecimal() and not self._is_elsewhere]
        if plain:
            self._library.load()
        for native_id in plain:
            with contextlib.suppress(Refused, Busy):  # it has ended meanwhile
                self._library.repeatable("act", verb=verb, number=int(native_id))
        return sorted(set(native_ids).difference(plain))


def _statuses(job: dict[str, Any]) -> list[JobStatus]:
    tag = os.path.basename(job["command"] or "")
    if not re.fullmatch(tags.TAG, tag):
        return []
    tasks = job["array_tasks_waiting"] or (str(job["array_task_id"] or 0) if job["array_id"] else None)
    status = job["exit_code_signal"] or (job["exit_code"] or 0) << 8
    limit_s = job["time_limit"] * 60 if isinstance(job["time_limit"], int) else None
    return [
        job_status(own_tag, native_id, job["state"], status, job["state_reason"] or "", limit_s, job["nice"] or 0)
        for native_id, own_tag in members(str(job["array_id"] or job["id"]), tasks, tag)
    ]
