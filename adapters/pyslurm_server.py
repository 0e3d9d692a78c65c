"""The process in which pyslurm runs. It reads one request a line, and answers each with one line, in JSON."""

import contextlib
import json
import os
import sys
from importlib import import_module
from typing import Any


class Calls:
    def __init__(self) -> None:
        self._library = import_module("pyslurm")

    def submit(self, description: dict[str, Any], env: dict[str, str], directory: str) -> int:
        os.chdir(directory)  # as sbatch, fail if it is gone
        own = dict(os.environ)
        _replace_environment(env)  # the library takes any bytes from there, and only UTF-8 from a dictionary
        try:
            return int(self._library.JobSubmitDescription(**description).submit())
        finally:
            _replace_environment(own)
            os.chdir("/")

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


def _replace_environment(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # the C library prints too
    calls = Calls()
    print("{}", file=answers, flush=True)
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        try:
            answer = {"result": getattr(calls, name)(*arguments)}
        except Exception as error:  # the library has no common class for them in all versions
            answer = {"error": str(error) or type(error).__name__}
        print(json.dumps(answer), file=answers, flush=True)
