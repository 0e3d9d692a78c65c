"""The process that holds one DRMAA session."""

import contextlib
import fcntl
import os
import signal
from typing import Any

from samrm_bs.batch.library_server import as_submitter, serve


class Session:
    def __init__(self) -> None:
        import drmaa  # type: ignore[import-untyped]

        self._errors = drmaa.errors
        self._attribute_names = drmaa.helpers.attribute_names_iterator
        self._session = drmaa.Session()

    def open(self, contact: str | None) -> dict[str, str]:
        """With its old contact, a session can still wait for the jobs that it had."""
        try:
            self._session.initialize(contact)
        except self._errors.InvalidContactStringException:
            self._session.initialize()
        return {"contact": self._session.contact, "system": self._session.drmsInfo}

    def limits_time(self) -> bool:
        """The attribute for that is optional."""
        return "drmaa_wct_hlimit" in list(self._attribute_names())

    def submit(self, attributes: dict[str, Any], count: int, ids_path: str, context: dict[str, Any]) -> list[str]:
        """The ids are written down here, so that they are kept even if nobody waits for them any more."""
        with open(ids_path, "w") as record, as_submitter(**context):
            fcntl.flock(record, fcntl.LOCK_EX)
            template = self._session.createJobTemplate()
            try:
                for name, value in attributes.items():
                    setattr(template, name, os.fsencode(value) if isinstance(value, str) else value)
                if count == 1:
                    ids = [self._session.runJob(template)]
                else:
                    ids = list(self._session.runBulkJobs(template, 1, count, 1))
                record.write(" ".join(ids))
            finally:
                self._session.deleteJobTemplate(template)
        return ids

    def control(self, action: str, ids: list[str]) -> None:
        for native_id in ids:
            try:
                self._session.control(native_id, action)
            except (self._errors.DrmCommunicationException, self._errors.TryLaterException):
                raise
            except self._errors.DrmaaException:  # the job has gone, or is in that state already
                continue

    def states(self, ids: list[str]) -> dict[str, tuple[str, str, bool]]:
        """Return the state of each job that the library knows and, if it has ended, how and whether by itself."""
        found = {}
        for native_id in ids:
            with contextlib.suppress(self._errors.InvalidJobException):
                state = self._session.jobStatus(native_id)
                has_ended = state in ("done", "failed")
                found[native_id] = ("ended", *self._ending(native_id, state)) if has_ended else (state, "", False)
        return found

    def _ending(self, native_id: str, state: str) -> tuple[str, bool]:
        try:
            end = self._session.wait(native_id, self._session.TIMEOUT_NO_WAIT)
        except Exception:  # the package raises this very class for a job that has used nothing
            end = None
        if end and end.hasExited:
            return f"exit code {end.exitStatus}", True
        if end and end.hasSignal:
            name = end.terminatedSignal
            return f"signal {getattr(signal, name, name)}", name not in ("SIGKILL", "SIGTERM")
        # A job that was cancelled as it waited has no record at all.
        if end and end.wasAborted and end.resourceUsage and not float(end.resourceUsage.get("start_time", 0)):
            return "that it could not be started", True
        return ("that it is done", True) if state == "done" else ("that it was aborted", False)


def main() -> None:
    serve(Session)
