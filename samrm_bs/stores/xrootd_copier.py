"""The process that copies from XRootD, many files at once over one connection.

It reads lines of JSON, [NUMBER, URL, DEST] for a copy or [NUMBER] to cancel one, and answers [NUMBER, ERROR, ERRNO].
"""

import contextlib
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Any

from samrm_bs.stores.xrootd_child import checked

_SMALL = 8 << 20  # up to here, one read is quicker than setting up a copy process


class _Copy:
    """It is also the progress handler of its copy process."""

    def __init__(self, url: str, dest: str) -> None:
        self.is_cancelled = False
        self._url, self._dest = url, dest

    def run(self) -> None:
        try:
            if not (self.is_cancelled or self._is_done_in_one_read() or self.is_cancelled):
                self._in_chunks()
        finally:
            if self.is_cancelled:
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._dest)

    def _is_done_in_one_read(self) -> bool:
        source = _client().File()
        checked(source.open(self._url)[0])
        try:
            size = checked(*source.stat()).size
            if size > _SMALL:
                return False
            content = checked(*source.read(0, size)) if size else b""
        finally:
            source.close()
        with open(self._dest, "wb") as copy:
            copy.write(content)
        return True

    def _in_chunks(self) -> None:
        process = _client().CopyProcess()
        process.add_job(self._url, self._dest, force=True)
        checked(process.prepare())
        status, results = process.run(self)
        checked(results[0]["status"] if results else status)

    def should_cancel(self, job: int) -> bool:
        return self.is_cancelled

    def begin(self, *_: object) -> None:
        pass

    update = end = begin


@cache
def _client() -> Any:
    try:
        return import_module("XRootD.client")
    except ImportError as error:
        raise RuntimeError(f"[FATAL] XRootD's bindings cannot be loaded ({error}); install samrm-bs[xrootd]") from None


def main() -> None:
    answers, turn = os.fdopen(os.dup(1), "w", buffering=1), threading.Lock()
    os.dup2(2, 1)  # the library prints too
    threads = ThreadPoolExecutor(int(sys.argv[1]))
    copies: dict[int, _Copy] = {}

    def work(number: int) -> None:
        trouble: tuple[str | None, int | None] = (None, None)
        try:
            copies[number].run()
        except OSError as error:
            trouble = (error.strerror, error.errno)
        except Exception as error:  # the library has no common class for them
            trouble = (str(error) or type(error).__name__, None)
        del copies[number]
        with turn:
            answers.write(json.dumps([number, *trouble]) + "\n")

    for line in sys.stdin:
        number, *what = json.loads(line)
        if what:
            copies[number] = _Copy(*what)
            threads.submit(work, number)
        elif copy := copies.get(number):
            copy.is_cancelled = True
    os._exit(0)
