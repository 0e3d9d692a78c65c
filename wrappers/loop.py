"""The kind of job whose program asks for files itself, over a socket that only its user can use."""

from __future__ import annotations

import contextlib
import os
import socket
import threading
from typing import Any

from samrm_bs import places
from samrm_bs.client.job_socket import END_OF_FILES, TROUBLE

from .feed import Feed, Unit
from .hands import Hands
from .parts import Part
from .runner import Runner
from .sam_port import SamPort
from .setting import Setting, on_one_line

NEVER_ASKED = (
    "the program never asked for one. With --each it is run once for each file, and with --whole once with all; "
    'otherwise it must loop, as in: while file=$("$SAMRM" next); do ...; done'
)


class Loop:
    def __init__(self, first: Unit, feed: Feed | Part, runner: Runner, setting: Setting) -> None:
        self._hands = Hands(feed, first, setting.plan["done_at_release"], runner.take_errors)
        self._feed = feed
        self._runner = runner
        self._setting = setting

    def run(self, sam: SamPort) -> dict[str, Any]:
        """Run the program once, and return the job's ending."""
        name = f"samrm-{os.urandom(12).hex()}"
        listener = socket.socket(socket.AF_UNIX)
        listener.bind("\0" + name)
        listener.listen(128)
        threading.Thread(target=self._serve, args=[listener], daemon=True).start()
        env = self._setting.with_variables({"SAMRM_JOB_SOCKET": name, **sam.open(self._hands)})
        run = self._runner.run(self._setting.command, env)
        if not run.exit_code and (complaint := sam.complaint()):
            run = run._replace(exit_code=1, error=f"{run.error}\n{complaint}".strip())
        self._hands.close(run)
        error = run.error
        if self._hands.first is not None:
            error = f"{NEVER_ASKED} (it exited with {run.exit_code}{': ' * bool(error)}{error[-300:]})"
        elif run.interrupted:
            error = "its job was told to end"
        fruitless = self._hands.first is not None and not run.interrupted
        return {"exit_code": run.exit_code, "interrupted": run.interrupted, "fruitless": fruitless, "error": error}

    def _serve(self, listener: socket.socket) -> None:
        while True:
            connection, _ = listener.accept()
            with connection, contextlib.suppress(OSError):
                if places.peer_uid(connection) == os.getuid():
                    connection.settimeout(10)
                    with connection.makefile("rb") as request:
                        verb, _, consumer = request.read(4096).partition(b"\0")
                    code, words = self._answer(verb, consumer)
                    try:
                        connection.sendall(b"\0".join(map(os.fsencode, [str(code), *words])))
                    except OSError:
                        self._hands.take_back(consumer)

    def _answer(self, verb: bytes, consumer: bytes) -> tuple[int, list[str]]:
        self._hands.release(consumer, failed=verb == b"fail")
        if not verb.startswith(b"next"):
            return 0, []
        unit = self._hands.take()
        if unit is None or not self._hands.begin(consumer, unit):
            return (TROUBLE, [self._feed.trouble]) if self._feed.trouble else (END_OF_FILES, [])
        # $(samrm next) keeps a line break within a name, but would drop one at its end.
        is_cut = verb == b"next-line" and any(path.endswith("\n") for path in unit.paths)
        return 0, [on_one_line(path, self._setting.folder) for path in unit.paths] if is_cut else unit.paths
