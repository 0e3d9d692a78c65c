"""A user's way to their station, which starts a personal station and the agent when they are needed."""

import contextlib
import os
import time
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.config_file import read_tables
from samrm_bs.errors import AlreadyRunning, SamError, StationDown, cause

START_SECONDS = 60


class StationClient:
    def __init__(self, config_path: str | None = None, name: str | None = None) -> None:
        """A station that is one of several has a `name`, which its projects then carry, as in process-7@north."""
        self.name = name
        self.config_path = config_path or places.find_config()
        self.is_personal = places.is_personal(self.config_path)
        tables = read_tables(self.config_path)
        self.lists_stations = bool(tables.get("stations"))
        section = tables.get("station")
        setting = section.get("state_dir") if isinstance(section, dict) else None
        self.state_dir = places.state_dir(self.config_path, setting and str(setting))
        self.id = ""
        self._connection: Connection | None = None

    def new_connection(self) -> Connection:
        token = None
        with contextlib.suppress(OSError), open(os.path.join(self.state_dir, places.OWNER_TOKEN)) as file:
            token = file.read()
        address, unix = (os.path.join(self.state_dir, name) for name in (places.ADDRESS, places.SOCKET))
        return Connection([address], token, unix)

    def call(self, method: str, path: str, body: str | None = None, timeout: float = 60) -> Any:
        self._connection = self._connection or self.new_connection()
        try:
            return self._named(self._connection.call(method, path, body, timeout))
        except StationDown:
            self._connection = None
            raise

    def _named(self, answer: Any) -> Any:
        if self.name and "project" in answer:
            answer |= {"project": self.whole_name(answer["project"]), "station": self.name}
        return answer

    def whole_name(self, project: str) -> str:
        return f"{project}@{self.name}" if self.name else project

    def own_name(self, project: str) -> str:
        return project.removesuffix(f"@{self.name}") if self.name else project

    def steer(self, name: str, verb: str, body: str | None = None, timeout: float = 60) -> Any:
        return self.call("POST", f"{project_path(self.own_name(name))}/{verb}", body, timeout)

    def project(self, name: str, route: str = "", **query: object) -> Any:
        given = urlencode({key: value for key, value in query.items() if value is not None}, errors="replace")
        return self.call("GET", f"{project_path(self.own_name(name))}{route}?{given}")

    def connect(self) -> "StationClient":
        """Reach the station, and restart this user's agent if it has work and is dead."""
        if self.identify()["needs_agent"]:
            self.ensure_agent()
        return self

    def identify(self) -> dict[str, Any]:
        try:
            facts: dict[str, Any] = self.call("GET", "/v1/station")
        except StationDown as error:
            if not self.is_personal:
                raise StationDown(f"{error}; start it with: samrm station run --config {self.config_path}") from None
            facts = self._start_personal_station()
        self.id = facts["id"]
        return facts

    def ensure_agent(self) -> None:
        folder = private_folder(places.spool_dir(self.id))
        if lock := places.try_lock(os.path.join(folder, places.AGENT_LOCK)):
            from samrm_bs.launch import start_detached

            lock.close()
            start_detached(["agent"], os.path.join(folder, places.AGENT_LOG), self.config_path)

    def _start_personal_station(self) -> dict[str, Any]:
        from samrm_bs.launch import start_detached

        log_path = os.path.join(private_folder(self.state_dir), "station.log")
        start = partial(start_detached, ["station", "run"], log_path, self.config_path)
        process, deadline = start(), time.monotonic() + START_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.02)
            with contextlib.suppress(StationDown):
                facts: dict[str, Any] = self.call("GET", "/v1/station")
                return facts
            if process.poll() == AlreadyRunning.EXIT_CODE:  # another is just starting, or just stopping
                process = start()
            elif process.returncode is not None:
                with open(log_path, errors="replace") as log:
                    last_words = log.read().strip().rpartition("\n")[2].removeprefix("samrm: ")
                raise SamError(f"your personal station did not start: {last_words}")
        raise StationDown(f"your personal station does not answer; it may run on another host: see {log_path}")


def project_path(name: str) -> str:
    return f"/v1/projects/{quote(name, safe='', errors='replace') or '-'}"


def private_folder(path: str) -> str:
    try:
        os.makedirs(places.user_dir(), 0o700, exist_ok=True)
        os.makedirs(path, 0o700, exist_ok=True)
    except OSError as error:
        raise SamError(f"cannot write to {cause(error)}; set SAMRM_HOME to a folder that workers can see") from None
    return path
