"""The project calls of SAM's web API, as samweb and ifdh make them."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

from samrm_bs.errors import SamError, StationDown, shown

from .sam_port import BASE_PATH
from .sam_process import NotReady, Process, Refusal
from .sam_project import Directory, NotServed, Project

LARGEST_BODY = 1 << 20
RETRY_SECONDS = 1
CLIENT_PATIENCE = 30
RECOVERY = "snapshot_for_project_name {0} minus (project_name {0} and consumed_status consumed)"


class Reply(NamedTuple):
    content: str | dict[str, Any] = ""
    code: int = 200
    if_unread: Callable[[], None] | None = None


def parse(target: str, body: bytes) -> tuple[list[str], dict[str, str]]:
    """Return the segments of the path, and the fields of the query and the form. Empty fields are left out."""
    path, _, query = target.partition("?")
    fields = parse_qsl(f"{query}&{body.decode(errors='surrogateescape')}", errors="surrogateescape")
    return [unquote(segment, errors="surrogateescape") for segment in path.split("/") if segment], dict(fields)


class Call:
    SERVED = "a job of sam-submit is served only SAM's calls for its own project, and no catalogue"

    def __init__(self, directory: Directory, method: str, target: str, body: bytes, accepts_json: bool) -> None:
        self._directory, self._method = directory, method
        self._path, self._fields = parse(target, body)
        self._wants_json = self._fields.get("format", "json" if accepts_json else "plain") == "json"

    def answer(self) -> Reply:
        try:
            return self._route()
        except Refusal as error:
            refusal = error
        except NotServed as error:
            refusal = self._not_served(str(error))
        except StationDown as error:
            refusal = Refusal(503, "ServiceUnavailable", str(error))
        except SamError as error:
            refusal = Refusal(410, "ProjectEnded", str(error))
        return Reply(
            {"error": refusal.kind, "message": str(refusal)} if self._wants_json else str(refusal), refusal.code
        )

    def _route(self) -> Reply:
        base = BASE_PATH.split("/")[1:]
        if self._path[: len(base)] != base:
            raise Refusal(404, "NotFound", f"SAM's calls are below {BASE_PATH}")
        path = self._path[len(base) :]
        if path[:2] != ["projects", "name"] or len(path) < 4:
            return self._about_no_project(path)
        project = self._directory.find(path[2])
        if len(path) == 6 and path[3] in ("process", "processes", "process_description"):
            find = project.described if path[3] == "process_description" else project.process
            of_process = {
                "POST getNextFile": self._next_file,
                "POST updateFileStatus": self._update_file,
                "POST releaseFile": self._release_file,
                "POST setStatus": self._set_status,
                "PUT status": self._set_status,
                "POST endProcess": self._end_process,
            }
            return self._chosen(of_process, path[5:])(find(path[4]))
        of_project = {
            "POST establishProcess": self._establish,
            "POST endProject": self._end,
            "GET status": self._status,
            "GET summary": self._summary,
            "GET recovery_dimensions": self._recovery,
        }
        return self._chosen(of_project, path[3:])(project)

    def _about_no_project(self, path: list[str]) -> Reply:
        calls = {"POST startProject": self._start, "GET findProject": self._find, "GET projects": self._list}
        return self._chosen(calls, path)()

    def _chosen(self, calls: dict[str, Any], path: list[str]) -> Callable[..., Reply]:
        name = f"{self._method} {'/'.join(path)}"
        if name not in calls:
            raise NotServed(f"{shown(name)} is not served: {self.SERVED}")
        call: Callable[..., Reply] = calls[name]
        return call

    def _not_served(self, message: str) -> Refusal:
        """Both clients repeat a call that gets a 5xx, samweb for six hours. A 400 makes them stop and show why."""
        code = 400 if message in self._directory.refused else 501
        self._directory.refused.add(message)
        return Refusal(code, "NotImplemented", message)

    def _field(self, name: str, *choices: str) -> str:
        value = self._fields.get(name)
        if value is None:
            raise Refusal(400, "BadRequest", f"the field {name} is missing")
        if choices and value not in choices:
            raise Refusal(400, "BadRequest", f"{name} must be one of {', '.join(choices)}, not {shown(value)}")
        return value

    def _url(self, project: Project) -> Reply:
        return Reply(f"{self._directory.base}/projects/name/{project.name}")

    def _start(self) -> Reply:
        return self._url(self._directory.start(self._field("name"), self._fields))

    def _find(self) -> Reply:
        return self._url(self._directory.find(self._field("name")))

    def _list(self) -> Reply:
        return Reply("\n".join(self._directory.names()))

    def _establish(self, project: Project) -> Reply:
        limit = self._fields.get("filelimit", "0")
        if not limit.isdecimal() or len(limit) > 18:
            raise Refusal(400, "BadRequest", f"filelimit must be a number, not {shown(limit)}")
        return Reply(str(project.establish(self._fields, int(limit)).number))

    def _end(self, project: Project) -> Reply:
        project.end()
        return Reply()

    def _status(self, project: Project) -> Reply:
        return Reply(project.progress()["project_status"])

    def _summary(self, project: Project) -> Reply:
        summary: dict[str, Any] = project.progress() | {"processes": project.process_summaries()}
        if self._wants_json:
            return Reply(summary)
        lines = [
            f"Project {summary['project_name']} is {summary['project_status']}",
            f"Files: {summary['files_in_snapshot']}{_counts(summary['file_counts'])}",
            *(f"Process {one['process_id']}: {one['status']}{_counts(one['counts'])}" for one in summary["processes"]),
        ]
        return Reply("\n".join(lines))

    def _recovery(self, project: Project) -> Reply:
        progress = project.progress()
        has_rest = progress["file_counts"]["consumed"] < progress["files_in_snapshot"]
        return Reply(RECOVERY.format(project.name) if has_rest else "")

    def _next_file(self, process: Process) -> Reply:
        try:
            file = process.dispenser.next_file(process)
        except NotReady:
            return Reply(f"no file is ready yet:{RETRY_SECONDS}", 202)
        if file is None:
            return Reply(code=204)
        return Reply(file.url, if_unread=lambda: process.dispenser.take_back(process, file))

    def _update_file(self, process: Process) -> Reply:
        status = self._field("status", "transferred", "consumed", "skipped")
        process.dispenser.set_file_status(process, self._field("filename"), status)
        return Reply()

    def _release_file(self, process: Process) -> Reply:
        status = "consumed" if self._field("status") == "ok" else "skipped"
        process.dispenser.set_file_status(process, self._field("filename"), status)
        return Reply()

    def _set_status(self, process: Process) -> Reply:
        process.dispenser.set_status(process, self._field("status", "completed", "finished", "bad"))
        return Reply()

    def _end_process(self, process: Process) -> Reply:
        process.dispenser.end_process(process)
        return Reply()


def _counts(counts: dict[str, int]) -> str:
    return "".join(f", {count} {status}" for status, count in counts.items())


class _Handler(BaseHTTPRequestHandler):
    """Answers in HTTP/1.0 and then closes, since ifdh reads until the end."""

    timeout = CLIENT_PATIENCE
    server: Any  # makes a Call

    def _handle(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if not length.isdecimal() or len(length) > 18 or int(length) > LARGEST_BODY:
            reply = Reply(f"Content-Length must be a number up to {LARGEST_BODY}", 400)
        elif len(body := self.rfile.read(int(length))) < int(length):
            reply = Reply("the request was cut short", 400)
        else:
            accepts_json = "application/json" in self.headers.get("Accept", "")
            reply = self.server(self.command, self.path, body, accepts_json).answer()
        try:
            self._send(reply)
        except ConnectionError:
            if reply.if_unread:
                reply.if_unread()

    do_GET = do_POST = do_PUT = do_DELETE = _handle

    def _send(self, reply: Reply) -> None:
        """Raise ConnectionError if the client goes without reading it, which resets the connection."""
        content = os.fsencode(reply.content if isinstance(reply.content, str) else json.dumps(reply.content))
        self.send_response(reply.code)
        self.send_header("Content-Type", "text/plain" if isinstance(reply.content, str) else "application/json")
        if reply.code != 204:
            self.send_header("Content-Length", str(len(content)))
        if reply.code == 202:
            self.send_header("Retry-After", str(RETRY_SECONDS))
        self.end_headers()
        self.wfile.write(content)
        if reply.if_unread:
            with contextlib.suppress(OSError):  # the reset is found below
                self.connection.shutdown(socket.SHUT_WR)
            self.connection.recv(1)
            if self.connection.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
                raise ConnectionResetError

    def log_message(self, format: str, *args: Any) -> None:
        """The job's log is the program's."""


def serve(connection: socket.socket, new_call: Callable[[str, str, bytes, bool], Call]) -> None:
    """Answer in a thread of its own."""
    threading.Thread(target=_answer, args=[connection, new_call], daemon=True).start()


def _answer(connection: socket.socket, new_call: Any) -> None:
    with connection, contextlib.suppress(OSError):
        _Handler(connection, connection.getpeername(), new_call)
