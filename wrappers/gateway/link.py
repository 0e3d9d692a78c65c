"""The gateway's way to the station: as its user where the station knows users, and elsewhere by a project's token."""

import contextlib
import hashlib
import os
import secrets
import sys
from typing import Any
from urllib.parse import quote

from samrm_bs import places, wire
from samrm_bs.client.station import StationClient, private_folder
from samrm_bs.client.transport import Connection
from samrm_bs.errors import Forbidden, NotFound, SamError, StationDown, cause
from samrm_bs.protocol import CHECKING_SECONDS

from ..sam_process import Refusal


class Link:
    def __init__(self) -> None:
        self.station = StationClient()
        self._has_told_outage = self._may_restart = False

    def require_station(self) -> None:
        try:
            with contextlib.suppress(Forbidden), contextlib.closing(self.connection()) as connection:
                connection.call("GET", "/v1/station")
        except StationDown:
            self.station.identify()  # starts a personal station, or says how to start another
        local = Connection([], None, os.path.join(self.station.state_dir, places.SOCKET))
        with contextlib.suppress(SamError), contextlib.closing(local):
            local.call("GET", "/v1/station")
            self._may_restart = self.station.is_personal

    def connection(self, project: str | None = None) -> Connection:
        if os.access(os.path.join(self.station.state_dir, places.OWNER_TOKEN), os.R_OK):
            return self.station.new_connection()
        # Any token gets a call as far as the station. One that others could guess might be that of their project.
        token = (project and self._saved_token(project)) or secrets.token_hex(32)
        return Connection([os.path.join(self.station.state_dir, places.ADDRESS)], token)

    def call(self, method: str, path: str, body: object, missing: str, project: str | None = None) -> Any:
        """`missing` is SAM's name for the error that the station's "not found" stands for."""
        try:
            with contextlib.closing(self.connection(project)) as connection:
                answer = connection.call(method, path, None if body is None else wire.encode(body), CHECKING_SECONDS)
        except StationDown as outage:
            self.meet_outage(outage)
            raise
        except NotFound as error:
            raise Refusal(404, missing, str(error)) from None
        except Forbidden as error:
            raise Refusal(403, "Forbidden", str(error)) from None
        except SamError as error:
            raise Refusal(400, "BadRequest", str(error)) from None
        self._has_told_outage = False
        return answer

    def about(self, project: str, method: str, verb: str = "", body: object = None) -> Any:
        return self.call(method, route(project) + verb, body, "ProjectNotFound", project)

    def meet_outage(self, outage: StationDown) -> None:
        """Restart a personal station of this host, or else say why SAM's clients wait, which they do in silence."""
        if self._may_restart:
            with contextlib.suppress(SamError):
                StationClient().identify()
                return
        if not self._has_told_outage:
            self._has_told_outage = True
            print(f"samrm: waiting, because {outage}", file=sys.stderr)

    def token_hash(self, project: str) -> str:
        """Make the token by which the user's batch jobs will reach a new project."""
        if not self._saved_token(project):
            private_folder(os.path.dirname(self._token_file(project)))
            try:
                places.write_whole(self._token_file(project), secrets.token_hex(32))
            except OSError as error:
                raise SamError(f"cannot save the project's token: {cause(error)}") from None
        return hashlib.sha256(self._saved_token(project).encode()).hexdigest()

    def _saved_token(self, project: str) -> str:
        with contextlib.suppress(OSError), open(self._token_file(project)) as file:
            return file.read()
        return ""

    def _token_file(self, project: str) -> str:
        key = hashlib.sha256(os.fsencode(f"{self.station.state_dir}\0{project}")).hexdigest()
        return os.path.join(places.user_dir(), "sam-tokens", key)


def segment(name: str) -> str:
    return quote(name, safe="", errors="replace")


def route(project: str) -> str:
    return f"/v1/sam/{segment(project)}"
