"""The process that copies from XRootD. Small files are read all at once, and large ones a few at a time.

It reads lines of JSON, [NUMBER, URL, DEST] for a copy or [NUMBER] to cancel one.
It answers with lines that each list some [NUMBER, ERROR, ERRNO].
"""

import contextlib
import json
import os
import sys
import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from queue import SimpleQueue
from typing import Any

from samrm_bs.stores.xrootd_child import checked

_SMALL = 1 << 20  # up to here, one read is quicker than setting up a copy process
_GATHERING = 0.005  # of answers while many copies are open, so that the station wakes once for several
_Steps = Generator[None, Any, None]


class _Copy:
    """`steps` yields whenever it awaits a call to `wake`. The object is also its copy process's progress handler."""

    def __init__(self, url: str, dest: str, threads: Executor, wake: Callable[..., None]) -> None:
        self.is_cancelled = False
        self._url, self._dest, self._threads, self._wake = url, dest, threads, wake
        self.steps = self._steps()

    def _steps(self) -> _Steps:
        # XRootD.client.File makes objects of every answer's list of hosts, which costs more than a small read.
        source, content = _module("pyxrootd.client").File(), None
        _good(source.open(self._url, callback=self._wake))
        _good(*(yield))
        try:
            if (size := _good(*source.stat())["size"]) == 0:  # the answer to the open has told
                content = b""
            elif size <= _SMALL:
                _good(source.read(0, size, callback=self._wake))
                content = _good(*(yield))
        finally:
            if source.close(callback=self._wake)["ok"]:
                yield
        if content is None:
            self._threads.submit(self._in_chunks).add_done_callback(self._wake)
            (yield)[0].result()
        elif not self.is_cancelled:
            with open(self._dest, "wb") as copy:
                copy.write(content)

    def _in_chunks(self) -> None:
        if self.is_cancelled:
            return
        process = _module("XRootD.client").CopyProcess()
        process.add_job(self._url, self._dest, force=True)
        checked(process.prepare())
        status, results = process.run(self)
        if self.is_cancelled:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(self._dest)
        else:
            checked(results[0]["status"] if results else status)

    def should_cancel(self, job: int) -> bool:
        return self.is_cancelled

    def begin(self, *_: object) -> None:
        pass

    update = end = begin


def _good(status: dict[str, Any], answer: Any = None, *_: object) -> Any:
    if not status["ok"]:
        raise RuntimeError(status["message"].strip())
    return answer


@cache
def _module(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError as error:
        raise RuntimeError(f"[FATAL] XRootD's bindings cannot be loaded ({error}); install samrm-bs[xrootd]") from None


class _Copier:
    def __init__(self, at_once: int) -> None:
        self._at_once = at_once
        self._threads = ThreadPoolExecutor(at_once)
        self._copies: dict[int, _Copy] = {}
        self._woken: SimpleQueue[tuple[int, object]] = SimpleQueue()
        self._ended: SimpleQueue[tuple[int, str | None, int | None]] = SimpleQueue()

    def begin(self, number: int, url: str, dest: str) -> None:
        self._copies[number] = _Copy(url, dest, self._threads, lambda *answer: self._woken.put((number, answer)))
        self._woken.put((number, None))

    def cancel(self, number: int) -> None:
        if copy := self._copies.get(number):
            copy.is_cancelled = True

    def advance(self) -> None:
        while True:
            number, answer = self._woken.get()
            try:
                self._copies[number].steps.send(answer)
                continue
            except StopIteration:
                self._ended.put((number, None, None))
            except Exception as error:  # the library has no common class for them
                words = getattr(error, "strerror", None) or str(error) or type(error).__name__
                self._ended.put((number, words, getattr(error, "errno", None)))
            del self._copies[number]

    def report(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "w", buffering=1) as answers:
            while True:
                first = self._ended.get()
                if len(self._copies) > self._at_once:
                    time.sleep(_GATHERING)
                answers.write(json.dumps([first, *(self._ended.get() for _ in range(self._ended.qsize()))]) + "\n")


def main() -> None:
    copier = _Copier(int(sys.argv[1]))
    threading.Thread(target=copier.report, args=[os.dup(1)], daemon=True).start()
    os.dup2(2, 1)  # the library prints too
    threading.Thread(target=copier.advance, daemon=True).start()
    for line in sys.stdin:
        number, *what = json.loads(line)
        if what:
            copier.begin(number, *what)
        else:
            copier.cancel(number)
    os._exit(0)
