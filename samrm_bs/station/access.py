"""Who is calling. Users are known by their Unix socket's peer; over the network, only tokens count."""

import hashlib
import hmac
import os
import secrets
import socket
from dataclasses import dataclass

from aiohttp import web

from samrm_bs import places
from samrm_bs.errors import Forbidden, NotFound
from samrm_bs.station.books import Books, Job
from samrm_bs.station.records import ProjectRecord


@dataclass(frozen=True)
class User:
    uid: int

    @property
    def is_administrator(self) -> bool:
        return self.uid in (0, os.getuid())


class Access:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._is_personal = places.is_personal(books.config.path)
        self._owner_token = self._kept_token(places.OWNER_TOKEN)  # for the owner's other login nodes
        self._hook_token = self._kept_token(places.HOOK_TOKEN)

    def _kept_token(self, name: str) -> bytes:
        path = os.path.join(self._books.config.station.state_dir, name)
        if not os.path.exists(path):
            places.write_whole(path, secrets.token_hex(32))
        with open(path, "rb") as file:
            return file.read()

    def user(self, request: web.Request) -> User:
        connection = request.get_extra_info("socket")
        if connection is not None and connection.family == socket.AF_UNIX:
            user = User(places.peer_uid(connection))
            if user.is_administrator or not self._is_personal:
                return user
        elif hmac.compare_digest(_token(request), self._owner_token):
            return User(os.getuid())
        raise Forbidden("the station does not know you; users are known only on the station's own host")

    def job(self, request: web.Request) -> Job:
        job = self._books.jobs.get(int(request.match_info["job"]))
        if job is None:
            raise NotFound("the station counts this job as ended")
        record = job.project.record
        if not _has_token_of(request, record) and not (record.sam_name and self.user(request).uid == record.uid):
            raise Forbidden("the token is not that of this job's project")
        return job

    def sam_project(self, request: web.Request) -> ProjectRecord:
        """Return the project that the caller has the token of, or owns."""
        name = request.match_info["name"]
        namesakes = [record for record in self._books.records.values() if record.sam_name == name]
        for record in namesakes:
            if _has_token_of(request, record):
                return record
        uid = self.user(request).uid
        return next((record for record in namesakes if record.uid == uid), None) or self._books.find(name, uid, False)

    def require_hook(self, request: web.Request) -> None:
        if not hmac.compare_digest(_token(request), self._hook_token):
            raise Forbidden("the token is not the station's hook token")


def _has_token_of(request: web.Request, record: ProjectRecord) -> bool:
    given = hashlib.sha256(_token(request)).hexdigest().encode()
    return hmac.compare_digest(given, record.token_hash.encode(errors="replace"))


def _token(request: web.Request) -> bytes:
    return request.headers.get("Authorization", "").removeprefix("Bearer ").encode(errors="replace")
