"""Where the configuration and a user's own state lie, and how files there are written."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

SITE_CONFIG = "/etc/samrm/station.toml"
SOCKET, ADDRESS, STATION_LOCK = "station.sock", "address.json", "station.lock"
BROKER_SOCKET, BROKER_LOCK = "broker.sock", "broker.lock"
OWNER_TOKEN, HOOK_TOKEN = "owner.token", "hook.token"
AGENT_LOCK, AGENT_LOG, JOURNAL = "agent.lock", "agent.log", "journal"


def user_dir() -> str:
    """Return the folder of this user's saved jobs and personal station. Workers must see it."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return os.path.abspath(os.environ.get("SAMRM_HOME") or os.path.join(state, "samrm"))


def spool_dir(station_id: str) -> str:
    return os.path.join(user_dir(), "spool", os.path.basename(station_id))


def job_dir(project_spool: str, job: int) -> str:
    """Return where a job keeps its journal and its lists of files."""
    return os.path.join(project_spool, f"job-{job}")


def returned(project_spool: str, job: int | str) -> str:
    """Return where a job's journal and logs arrive from a worker with no shared file system."""
    return os.path.join(project_spool, f"return-{job}.zip")


def personal_config() -> str:
    folder = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    return os.path.join(folder, "samrm", "station.toml")


def find_config() -> str | None:
    if named := os.environ.get("SAMRM_CONFIG"):
        return os.path.abspath(named)
    return next(filter(os.path.exists, (personal_config(), SITE_CONFIG)), None)


def is_personal(config: str | None) -> bool:
    return config in (None, personal_config())


def state_dir(config: str | None, setting: str | None) -> str:
    return beside(config, setting) if config and setting else os.path.join(user_dir(), "station")


def beside(config: str, path: str) -> str:
    """Resolve a path that a configuration file gives."""
    return os.path.normpath(os.path.join(os.path.dirname(config), os.path.expanduser(path)))


def write_whole(path: str, content: str | bytes, mode: int = 0o600) -> None:
    """Replace a file so that a reader, or a crash, never meets half of it."""
    temporary = f"{path}.{os.getpid()}.new"
    with open(temporary, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        os.fchmod(file.fileno(), mode)
        file.write(os.fsencode(content))
        file.flush()
        os.fsync(file.fileno())
    os.replace(temporary, path)


def try_lock(path: str) -> IO[bytes] | None:
    """Return an open file that holds the lock until it is closed, or None if another process has it."""
    import fcntl

    file = open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


@contextmanager
def short_name(path: str) -> Iterator[str]:
    """Yield a name for `path` that is within the 107 bytes of a Unix socket's address."""
    folder = os.open(os.path.dirname(path), os.O_PATH)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def peer_uid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)  # pid, uid, gid
    return memoryview(credentials).cast("I")[1]
