"""The routes that users' commands call."""

import os
import re
import time
from collections.abc import Awaitable, Callable

from aiohttp import web

from samrm_bs.errors import Forbidden, NotFound, SamError, shown
from samrm_bs.protocol import DATASET_NAME, DatasetDefinition, Registration, Revision
from samrm_bs.station import agents, intake, lifecycle, outcomes, recording, views
from samrm_bs.station.access import Access
from samrm_bs.station.books import Project
from samrm_bs.station.core import Station
from samrm_bs.station.edge import LONGEST_WAIT, body, number, reply
from samrm_bs.station.records import DatasetRecord, DatasetSummary, ProjectRecord


class UserRoutes:
    def __init__(self, station: Station, access: Access, open_network: Callable[[], Awaitable[None]]) -> None:
        self._station = station
        self._books = station.books
        self._access = access
        self._open_network = open_network

    def table(self) -> list[web.RouteDef]:
        return [
            web.get("/v1/station", self.identify),
            web.post("/v1/station/stop", self.stop),
            web.get("/v1/projects", self.overview),
            web.post("/v1/projects", self.register),
            web.get("/v1/projects/{name}", self.status),
            web.get("/v1/projects/{name}/why", self.why),
            web.get("/v1/projects/{name}/logs", self.logs),
            web.post("/v1/projects/{name}/pause", self.pause),
            web.post("/v1/projects/{name}/cancel", self.cancel),
            web.post("/v1/projects/{name}/revise", self.revise),
            web.get("/v1/workload", self.workload),
            web.get("/v1/datasets", self.list_datasets),
            web.get("/v1/datasets/{name}", self.dataset),
            web.put("/v1/datasets/{name}", self.define_dataset),
        ]

    def _record(self, request: web.Request) -> ProjectRecord:
        user, name = self._access.user(request), request.match_info["name"]
        uid, cause = self._books.refusals.get(name, (None, ""))
        if uid == user.uid:
            del self._books.refusals[name]
            raise SamError(cause)
        return self._books.find(name, user.uid, user.is_administrator)

    def _live(self, request: web.Request) -> Project:
        record = self._record(request)
        if record.is_over:
            raise SamError(f"project {record.name} has ended already ({record.state})")
        return self._books.projects[record.id]

    async def identify(self, request: web.Request) -> web.Response:
        uid = self._access.user(request).uid
        needed = agents.user_needs_agent(self._books, uid)
        return reply({"id": self._books.station.id, "pid": os.getpid(), "uid": os.getuid(), "needs_agent": needed})

    async def stop(self, request: web.Request) -> web.Response:
        if not self._access.user(request).is_administrator:
            raise Forbidden("only the station's own user, or root, may stop it")
        self._station.stopping.set()
        return reply({})

    async def overview(self, request: web.Request) -> web.Response:
        user = self._access.user(request)
        return reply(views.station_status(self._station, None if user.is_administrator else user.uid))

    async def register(self, request: web.Request) -> web.Response:
        uid = self._access.user(request).uid
        asked = await body(request, Registration)
        if asked.needs_network:
            await self._open_network()
        project = await intake.register(self._station, uid, asked)
        return reply(views.project_status(self._station, project.record))

    async def status(self, request: web.Request) -> web.Response:
        """With `while=STATE`, wait up to `wait` seconds for the project to leave that state."""
        record, state = self._record(request), request.query.get("while")
        seconds = min(number(request, "wait", 0), LONGEST_WAIT)
        await self._books.project_changed.until(lambda: record.shown_state != state, seconds)
        self._record(request)  # it may have been refused meanwhile
        failures = await views.failures(self._station, record, int(number(request, "failures", 20)))
        return reply(views.project_status(self._station, record) | {"failures": failures})

    async def why(self, request: web.Request) -> web.Response:
        record = self._record(request)
        return reply({"project": record.name, "reasons": views.why(self._station, record)})

    async def logs(self, request: web.Request) -> web.Response:
        return reply({"logs": await views.logs(self._station, self._record(request), dict(request.query))})

    async def pause(self, request: web.Request) -> web.Response:
        project = self._live(request)
        if project.record.state not in ("running", "paused"):
            raise SamError(f"project {project.record.name} is {project.record.state}, and cannot be paused")
        lifecycle.pause(self._books, project)
        return self._changed(project.record)

    async def cancel(self, request: web.Request) -> web.Response:
        record = self._record(request)
        if record.shown_state == "pinned":  # it has done its work
            outcomes.finish_all(self._books, self._books.projects[record.id])
        elif not record.is_over:
            lifecycle.cancel(self._books, self._books.projects[record.id])
        return self._changed(record)

    async def revise(self, request: web.Request) -> web.Response:
        record = self._record(request)
        asked = await body(request, Revision)
        if record.needs_network:
            await self._open_network()
        notices = await intake.revise(self._station, record, asked)
        return reply(views.project_status(self._station, record) | {"notices": notices})

    def _changed(self, record: ProjectRecord) -> web.Response:
        self._station.settle()
        return reply(views.project_status(self._station, record))

    async def workload(self, request: web.Request) -> web.Response:
        user = self._access.user(request)
        return reply(await recording.recorded_load(self._books, None if user.is_administrator else user.uid))

    async def list_datasets(self, request: web.Request) -> web.Response:
        uid = self._access.user(request).uid
        return reply({"datasets": await self._books.ledger.read("datasets", DatasetSummary, "uid = ?", uid)})

    async def dataset(self, request: web.Request) -> web.Response:
        key = (self._access.user(request).uid, request.match_info["name"])
        for found in await self._books.ledger.read("datasets", DatasetRecord, "uid = ? AND name = ?", *key):
            return reply(DatasetDefinition(found.units))
        raise NotFound(f"there is no dataset named {shown(key[1])}")

    async def define_dataset(self, request: web.Request) -> web.Response:
        uid, name = self._access.user(request).uid, request.match_info["name"]
        if not re.fullmatch(DATASET_NAME, name):
            raise SamError(f"a dataset's name may hold only letters, digits and _.-, not {shown(name)}")
        units = (await body(request, DatasetDefinition)).units
        record = DatasetRecord(
            name=name, files=sum(len(unit.files) for unit in units), defined=time.time(), units=units
        )
        self._books.ledger.put("datasets", (uid, name), record)
        return reply(DatasetSummary(name=name, files=record.files, defined=record.defined))
