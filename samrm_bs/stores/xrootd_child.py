"""The process in which XRootD's bindings run."""

from functools import cache
from importlib import import_module
from typing import Any

from samrm_bs.batch.library_server import serve

_CANCEL, _STAGE, _EVICT, _QUERY_PREPARE = 1, 8, 256, 2
_IS_FOLDER, _IS_OFFLINE = 2, 8
_SMALL = 1 << 20


class Calls:
    def __init__(self) -> None:
        self._client = import_module("XRootD.client")
        self._system = cache(self._client.FileSystem)

    def stat(self, server: str, paths: list[str]) -> list[tuple[int, int, bool] | str]:
        """Return each file's size, time and whether it is offline, or what is wrong with it."""
        handlers = import_module("XRootD.client.utils")
        waiting = [handlers.AsyncResponseHandler() for _ in paths]
        for path, handler in zip(paths, waiting, strict=True):
            _checked(self._system(server).stat(path, callback=handler))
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
        _checked(self._system(server).prepare([request, *paths], _CANCEL)[0])

    def query(self, server: str, request: str, paths: list[str]) -> str:
        return _text(*self._system(server).query(_QUERY_PREPARE, "\n".join([request, *paths])))

    def evict(self, server: str, paths: list[str]) -> None:
        _checked(self._system(server).prepare(paths, _EVICT)[0])

    def copy(self, server: str, path: str, dest: str) -> None:
        if not self._copied_in_one_read(f"{server}/{path}", dest):
            self._copy_in_chunks(f"{server}/{path}", dest)

    def _copied_in_one_read(self, url: str, dest: str) -> bool:
        """Setting up a copy process takes longer than reading a small file."""
        with self._client.File() as source:
            _checked(source.open(url)[0])
            status, facts = source.stat()
            _checked(status)
            if facts.size > _SMALL:
                return False
            status, content = source.read(0, facts.size)
            _checked(status)
        with open(dest, "wb") as copy:
            copy.write(content)
        return True

    def _copy_in_chunks(self, url: str, dest: str) -> None:
        process = self._client.CopyProcess()
        process.add_job(url, dest, force=True)
        _checked(process.prepare())
        status, results = process.run()
        _checked(results[0]["status"] if results else status)


def _checked(status: Any) -> None:
    if not status.ok:
        raise RuntimeError(status.message.strip())


def _text(status: Any, answer: bytes | None) -> str:
    _checked(status)
    return (answer or b"").partition(b"\0")[0].decode(errors="replace").strip()  # stray bytes may follow its end


def main() -> None:
    serve(Calls)
