"""The loopback port at which a program finds SAM's web API, and the variables that name it.

SAM's clients send no token, and show their URLs in `ps`. So the kernel is asked who is calling.
"""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .feed import Feed
    from .hands import Hands
    from .sam_project import JobDirectory
    from .setting import Setting

HOST, BASE_PATH = "127.0.0.1", "/sam/samrm/api"
_REFUSAL = b"HTTP/1.0 403 Forbidden\r\nContent-Type: text/plain\r\n\r\nthis port belongs to another user"
_REFUSED_KEPT_OPEN = 8


def listen(serve: Callable[[socket.socket], None]) -> str:
    """Give each connection of this user's to `serve`, and return the API's URL."""
    listener = socket.create_server((HOST, 0), backlog=128)
    threading.Thread(target=_accept, args=[listener, serve], daemon=True).start()
    return f"http://{HOST}:{listener.getsockname()[1]}{BASE_PATH}"


def variables(base: str, env: Mapping[bytes, bytes], group: str | None) -> dict[str, str]:
    """Return what SAM's clients need beyond `env`."""
    usual = {
        "SAM_EXPERIMENT": "samrm",
        "SAM_STATION": "samrm",
        "SAM_GROUP": group or "samrm",
        "SAM_USER": os.fsdecode(env.get(b"USER") or env.get(b"LOGNAME") or b"%d" % os.getuid()),
    }
    missing = {name: value for name, value in usual.items() if not env.get(name.encode())}
    return missing | dict.fromkeys(("SAM_WEB_BASE_URL", "SAM_WEB_BASE_SSL_URL", "IFDH_BASE_URI"), base)


class SamPort:
    """The port of a loop's job."""

    def __init__(self, feed: Feed, setting: Setting) -> None:
        self._feed = feed
        self._setting = setting
        self._directory: JobDirectory | None = None
        self._base = f"http://{HOST}:0{BASE_PATH}"

    def open(self, hands: Hands) -> dict[str, str]:
        """Begin to listen, and return the variables for the program."""
        with contextlib.suppress(OSError):  # a node with no loopback can still run other loops
            self._base = listen(partial(self._serve, hands))
        plan = self._setting.plan
        own = {"SAM_PROJECT_NAME": self._setting.project, "SAM_DATASET": plan.get("dataset") or ""}
        return variables(self._base, self._setting.env, plan.get("group")) | own

    def complaint(self) -> str | None:
        """Return why the job has not ended well, whatever its exit code."""
        return self._directory.project.complaint() if self._directory else None

    def _serve(self, hands: Hands, connection: socket.socket) -> None:
        from .sam_http import Call, serve  # late, since most loops never call
        from .sam_project import JobDirectory, JobProject

        if self._directory is None:
            project = JobProject(hands, self._feed, self._setting)
            self._directory = JobDirectory(self._base, project, self._setting.plan.get("dataset"))
        serve(connection, partial(Call, self._directory))


def _accept(listener: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    refused: deque[socket.socket] = deque()  # closing at once would reset them before they read why
    while True:
        with contextlib.suppress(OSError):
            connection, _ = listener.accept()
            if _caller(connection) == os.getuid():
                serve(connection)
                continue
            refused.append(connection)
            if len(refused) > _REFUSED_KEPT_OPEN:
                refused.popleft().close()
            connection.sendall(_REFUSAL)
            connection.shutdown(socket.SHUT_WR)


def _caller(connection: socket.socket) -> int | None:
    """Return the owner of the connection's other end, or None if no process holds it."""
    ends = connection.getpeername(), connection.getsockname()
    # A table that changes while it is read may leave out a row. IPv6 sockets can call IPv4 addresses too.
    for table, prefix in (("tcp", b""), ("tcp6", bytes(10) + b"\xff\xff")) * 3:
        wanted = [_as_listed(prefix + socket.inet_aton(host), port) for host, port in ends]
        with contextlib.suppress(FileNotFoundError), open(f"/proc/net/{table}") as rows:
            for fields in map(str.split, rows):
                if fields[1:3] == wanted and fields[9] != "0":  # a closed socket has no inode, and is listed as root's
                    return int(fields[7])
    return None


def _as_listed(address: bytes, port: int) -> str:
    words = (int.from_bytes(address[start : start + 4], sys.byteorder) for start in range(0, len(address), 4))
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"
