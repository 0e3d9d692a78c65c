"""The process in which pyslurm runs."""

import contextlib
import os
from importlib import import_module
from typing import Any

from samrm_bs.batch.library_server import as_submitter, serve


class Calls:
    def __init__(self) -> None:
        self._library = import_module("pyslurm")

    def submit(self, description: dict[str, Any], context: dict[str, Any]) -> int:
        # The library takes any bytes from its own environment, and only UTF-8 from a dictionary.
        with as_submitter(**context):
            return int(self._library.JobSubmitDescription(**description).submit())

    def jobs(self) -> list[dict[str, Any]]:
        fields = """id array_id array_task_id array_tasks_waiting command state state_reason exit_code
            exit_code_signal nice time_limit"""
        listed = []
        for job in self._library.Jobs.load().values():
            with contextlib.suppress(UnicodeError):  # one odd job must not spoil the poll
                if job.user_id == os.getuid():
                    listed.append({field: getattr(job, field) for field in fields.split()})
        return listed

    def act(self, verb: str, number: int) -> None:
        getattr(self._library.Job(number), verb)()


def main() -> None:
    serve(Calls)
