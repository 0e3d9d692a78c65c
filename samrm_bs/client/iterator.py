"""The files of a project, for a Python program that runs as one of its jobs."""

from __future__ import annotations

import os

from samrm_bs.client.job_socket import END_OF_FILES, ask


class Files:
    """Yields one path at a time; asking for the next finishes the one before.

    Several may run side by side in one job, in threads or processes.
    """

    def __init__(self) -> None:
        self.unit: list[str] = []  # every path of the unit in hand
        self._consumer = os.urandom(8).hex()

    def __iter__(self) -> Files:
        return self

    def __next__(self) -> str:
        self._ask("next")
        if not self.unit:
            raise StopIteration
        return self.unit[0]

    def release(self, failed: bool = False) -> None:
        """Finish the file in hand without taking another, or report that it failed."""
        self._ask("fail" if failed else "release")

    def _ask(self, verb: str) -> None:
        code, rest = ask(verb, self._consumer)
        if code > END_OF_FILES:
            from samrm_bs.errors import SamError  # late, because `samrm next` imports this module

            raise SamError(os.fsdecode(rest[0]))
        self.unit = [os.fsdecode(path) for path in rest]


def files() -> Files:
    """Return an iterator over this job's files: `for path in files(): ...`."""
    return Files()
