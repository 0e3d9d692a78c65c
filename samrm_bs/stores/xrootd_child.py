"""The process in which XRootD's bindings ask and recall."""

from functools import cache
from importlib import import_module
from typing import Any

from samrm_bs.batch.library_server import serve

_CANCEL, _STAGE, _EVICT, _QUERY_PREPARE = 1, 8, 256, 2
_IS_FOLDER, _IS_OFFLINE = 2, 8


class Calls:
    def __init__(self) -> None:
        self._client = import_module("XRootD.client")
        self._system = cache(self._client.FileSystem)

    def stat(self, server: str, paths: list[str]) -> list[tuple[int, int, bool] | str]:
        """Return each file's size, time and whether it is offline, or what is wrong with it."""
        handlers = import_module("XRootD.client.utils")
        waiting = [handlers.AsyncResponseHandler() for _ in paths]
        for path, handler in zip(paths, waiting, strict=True):
            checked(self._system(server).stat(path, callback=handler))
        answers = (handler.wait()[:2] for handler in waiting)
        return [
            status.message.strip()
            if not status.ok
            else "it is a folder"
            if facts.flags & _IS_FOLDER
            else (facts.size, facts.modtime, bool(facts.flags & _IS_OFFLINE))
            for status, facts in answers
        ]

    def stage(self, server: str, paths: list[str], priority: int) -> str:
        return _text(*self._system(server).prepare(paths, _STAGE, priority))

    def cancel(self, server: str, request: str, paths: list[str]) -> None:
        checked(self._system(server).prepare([request, *paths], _CANCEL)[0])

    def query(self, server: str, request: str, paths: list[str]) -> str:
        return _text(*self._system(server).query(_QUERY_PREPARE, "\n".join([request, *paths])))

    def evict(self, server: str, paths: list[str]) -> None:
        checked(self._system(server).prepare(paths, _EVICT)[0])


def checked(status: Any, answer: Any = None) -> Any:
    if not status.ok:
        raise RuntimeError(status.message.strip())
    return answer


def _text(status: Any, answer: bytes | None) -> str:
    checked(status)
    return (answer or b"").partition(b"\0")[0].decode(errors="replace").strip()  # stray bytes may follow its end


def main() -> None:
    serve(Calls)
