"""The child's side of library.py. It reads one request a line, and answers each with one line, in JSON."""

import contextlib
import json
import os
import resource
import signal
import sys
from collections.abc import Callable, Iterator


def serve(load: Callable[[], object]) -> None:
    """Call the methods of what `load` returns. Until it has, standard error is read by the parent."""
    answers, patience = os.fdopen(os.dup(1), "w"), int(sys.argv[1])
    os.dup2(2, 1)  # C libraries print too
    calls = load()
    with open(os.devnull, "w") as nowhere:
        for stream in (1, 2):
            os.dup2(nowhere.fileno(), stream)
    print("{}", file=answers, flush=True)
    for line in sys.stdin:
        signal.alarm(patience)
        name, arguments = json.loads(line)
        try:
            answer = {"result": getattr(calls, name)(**arguments)}
        except Exception as error:  # no library has a common class for them
            answer = {"kind": type(error).__name__, "error": str(error) or type(error).__name__}
        with contextlib.suppress(BrokenPipeError):
            print(json.dumps(answer), file=answers, flush=True)
        signal.alarm(0)
    os._exit(0)  # closing a session can take seconds, and changes nothing for its jobs


@contextlib.contextmanager
def as_submitter(directory: str, env: dict[str, str], umask: int, limits: dict[str, int]) -> Iterator[None]:
    """Be for a moment like the process that the user submitted from."""
    with contextlib.chdir(directory), contextlib.ExitStack() as afterwards:
        afterwards.callback(_replace_environment, dict(os.environ))
        _replace_environment(env)
        if umask >= 0:
            afterwards.callback(os.umask, os.umask(umask))
        for limit, soft in limits.items():
            with contextlib.suppress(ValueError):
                before = resource.getrlimit(int(limit))
                resource.setrlimit(int(limit), (soft, before[1]))
                afterwards.callback(resource.setrlimit, int(limit), before)
        yield


def _replace_environment(env: dict[str, str]) -> None:
    os.environ.clear()
    os.environ.update(env)
