"""The routes behind SAM's calls: for `samrm sam`, and for the wrapper of a loop."""

import asyncio
import re
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web

from samrm_bs.errors import NotFound, SamError, shown
from samrm_bs.protocol import MOST_JOBS, DatasetDefinition, Ending, Joining, ListedFile, ListedUnit, Registration, Terms
from samrm_bs.sam_protocol import PROJECT_NAME, SamStart
from samrm_bs.station import consumers, intake, leases, lifecycle, views
from samrm_bs.station.access import Access
from samrm_bs.station.core import Station
from samrm_bs.station.edge import body, reply
from samrm_bs.station.records import DatasetRecord, FileRecord, JobRecord, ProjectRecord, UnitRecord


class SamRoutes:
    def __init__(self, station: Station, access: Access, open_network: Callable[[], Awaitable[None]]) -> None:
        self._station = station
        self._books = station.books
        self._access = access
        self._open_network = open_network
        self._starting: dict[int, asyncio.Lock] = defaultdict(asyncio.Lock)  # by user, so that a name is taken once

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/jobs/{job:[0-9]{1,18}}/summary", self.summary_for_job),
            web.get("/v1/sam", self.names),
            web.put("/v1/sam/{name}", self.start),
            web.get("/v1/sam/{name}", self.summary),
            web.get("/v1/sam/{name}/processes", self.processes),
            web.get("/v1/sam/{name}/unconsumed", self.unconsumed),
            web.post("/v1/sam/{name}/attach", self.attach),
            web.post("/v1/sam/{name}/detach/{job:[0-9]{1,18}}", self.detach),
            web.post("/v1/sam/{name}/end", self.end),
        ]

    async def names(self, request: web.Request) -> web.Response:
        return reply(
            {"names": [record.sam_name or record.name for record in self._own(self._access.user(request).uid)]}
        )

    async def start(self, request: web.Request) -> web.Response:
        uid, name = self._access.user(request).uid, request.match_info["name"]
        asked = await body(request, SamStart)
        if not re.fullmatch(PROJECT_NAME, name):
            raise SamError(
                f"a project's name may hold letters, digits and _.+@:=-, but not digits alone: {shown(name)}"
            )
        async with self._starting[uid]:
            for record in self._own(uid):
                if name in (record.sam_name, record.name):
                    is_repeat = (record.sam_dataset, record.state, record.jobs_started) == (asked.dataset, "running", 0)
                    return reply({"refusal": None if is_repeat else f"you have a project named {name} already"})
            registration = await self._registration(uid, name, asked)
            if asked.needs_network:
                await self._open_network()
            project = await intake.register(self._station, uid, registration)
            project.record.sam_name, project.record.sam_dataset = name, asked.dataset
            if project.record.state == "submitting":
                lifecycle.activate(self._books, project)
            self._station.settle()
        return reply({"refusal": None})

    async def _registration(self, uid: int, name: str, asked: SamStart) -> Registration:
        found = await self._books.ledger.read("datasets", DatasetRecord, "uid = ? AND name = ?", uid, asked.dataset)
        if not found:
            raise NotFound(f"there is no dataset named {shown(asked.dataset)}; samrm dataset define makes one")
        if not found[0].units:
            raise SamError(f"the dataset {asked.dataset} is empty")
        return Registration(
            title=name,
            kind="loop",
            terms=Terms(max_jobs=MOST_JOBS, attempts=asked.attempts),
            units=found[0].units,
            batch="",
            needs_network=asked.needs_network,
            spool=secrets.token_hex(8),
            token_hash=asked.token_hash,
            # SAM's clients always name a group, by default the experiment.
            group=asked.group if asked.group in self._books.config.groups else None,
            mode=asked.mode,
        )

    async def attach(self, request: web.Request) -> web.Response:
        record, joining = self._access.sam_project(request), await body(request, Joining)
        if record.sam_name is None:
            raise SamError(f"project {record.name} was not started by SAM's startProject, and takes no other consumers")
        if refusal := consumers.obstacle(record):
            return reply({"refusal": refusal})
        if record.state == "running":
            number = consumers.attach(self._books, self._books.projects[record.id], joining).record.id
        else:  # a consumer that comes late is told that no file is left, as by SAM
            number = self._books.station.jobs = self._books.station.jobs + 1
            self._books.save_station()
        self._station.settle()
        is_late, heartbeat = number not in self._books.jobs, leases.heartbeat(self._books)
        return reply({"refusal": None, "job": number, "is_late": is_late, "heartbeat_s": heartbeat})

    async def detach(self, request: web.Request) -> web.Response:
        """A repeat is told apart from a call that comes after the consumer was dropped."""
        record, ending = self._access.sam_project(request), await body(request, Ending)
        number = int(request.match_info["job"])
        job = self._books.jobs.get(number)
        if job and job.project.record is record and record.sam_name:
            consumers.detach(self._books, job, ending)
            self._station.settle()
            return reply({})
        ended = await self._books.ledger.read("jobs", JobRecord, "project = ? AND id = ?", record.id, number)
        if not ended or ended[0].cancelling or ended[0].state != "ended":
            raise NotFound("the station counts this job as ended")
        return reply({})

    async def end(self, request: web.Request) -> web.Response:
        if project := self._books.projects.get(self._access.sam_project(request).id):
            consumers.end(self._books, project)
            self._station.settle()
        return reply({})

    async def summary_for_job(self, request: web.Request) -> web.Response:
        return reply(self._summary(self._access.job(request).project.record))

    async def summary(self, request: web.Request) -> web.Response:
        return reply(self._summary(self._access.sam_project(request)))

    async def processes(self, request: web.Request) -> web.Response:
        record = self._access.sam_project(request)
        jobs = await self._books.ledger.read("jobs", JobRecord, "project = ?", record.id) if record.sam_name else []
        return reply([{"process_id": job.id, "status": _status(job), "node": job.host, "counts": {}} for job in jobs])

    async def unconsumed(self, request: web.Request) -> web.Response:
        condition = "project = ? AND state NOT IN ('done', 'finished')"
        units = await self._books.ledger.read("units", UnitRecord, condition, self._access.sam_project(request).id)
        listed = [list(map(_listed, unit.files)) for unit in units if unit.files]
        return reply(DatasetDefinition([ListedUnit(line, files) for line, files in enumerate(listed, start=1)]))

    def _own(self, uid: int) -> list[ProjectRecord]:
        return [record for record in self._books.records.values() if record.uid == uid and record.state != "refused"]

    def _summary(self, record: ProjectRecord) -> dict[str, Any]:
        files = views.project_status(self._station, record)["files"]
        consumed = files["done"] + files["finished"]
        return {
            "project_id": record.id,
            "project_name": record.sam_name or record.name,
            "project_status": record.state,
            "files_in_snapshot": files["total"],
            "file_counts": {"consumed": consumed, "delivered": files["in_use"], "failed": files["failed"]},
        }


def _status(job: JobRecord) -> str:
    return "active" if job.state == "running" else "completed" if job.exit_code == 0 else "bad"


def _listed(file: FileRecord) -> ListedFile:
    checksum = None if file.is_stores_checksum else file.checksum
    size = file.size if file.store else file.size or None
    return ListedFile(file.path, file.source or None, size, file.volume, file.position, checksum)
