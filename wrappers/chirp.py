"""Read a file of the submit host through HTCondor's Chirp proxy, whose far end runs as the job's user."""

from __future__ import annotations

import os
import re
import socket

BLOCK_BYTES = 1 << 20
_ERRORS = {-2: "Permission denied", -3: "No such file or directory", -13: "Is a directory"}


def fetch(path: str, destination: str) -> None:
    with open(os.environ.get("_CONDOR_CHIRP_CONFIG") or ".chirp.config") as settings:
        host, port, cookie = settings.read().split()
    if "\n" in path:
        raise OSError(0, "HTCondor cannot fetch a file with a line break in its name", path)
    with socket.create_connection((host, int(port)), 600) as proxy, proxy.makefile("rb") as answers:

        def ask(request: bytes) -> int:
            proxy.sendall(request + b"\n")
            answer = int(answers.readline() or -1)
            if answer < 0:
                raise OSError(0, _ERRORS.get(answer, f"HTCondor's Chirp proxy answered {answer}"), path)
            return answer

        ask(f"cookie {cookie}".encode())
        number = ask(b"open %s r 0" % re.sub(rb"([\\\s])", rb"\\\1", os.fsencode(path)))
        answers.readline()  # the file's status
        with open(destination, "wb") as copy:
            while size := ask(b"read %d %d" % (number, BLOCK_BYTES)):
                if copy.write(answers.read(size)) != size:
                    raise OSError(0, "the connection to HTCondor's Chirp proxy was lost", path)
        ask(b"close %d" % number)
