"""What a job's wrapper asks about its project, to answer SAM's summary and recovery calls."""

from aiohttp import web

from samrm_bs.station import views
from samrm_bs.station.access import Access
from samrm_bs.station.core import Station
from samrm_bs.station.edge import reply
from samrm_bs.station.records import UnitRecord


class SamRoutes:
    def __init__(self, station: Station, access: Access) -> None:
        self._station = station
        self._access = access

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/jobs/{job:[0-9]{1,18}}/summary", self.summary),
            web.post("/v1/jobs/{job:[0-9]{1,18}}/unconsumed", self.unconsumed),
        ]

    async def summary(self, request: web.Request) -> web.Response:
        record = self._access.job(request).project.record
        files = views.project_status(self._station, record)["files"]
        counts = {
            "consumed": files["done"] + files["finished"],
            "delivered": files["in_use"],
            "failed": files["failed"],
        }
        return reply(
            {
                "project_id": record.id,
                "project_name": record.name,
                "project_status": record.state,
                "files_in_snapshot": files["total"],
                "file_counts": counts,
            }
        )

    async def unconsumed(self, request: web.Request) -> web.Response:
        project = self._access.job(request).project.record.id
        condition = "project = ? AND state NOT IN ('done', 'finished')"
        units = await self._station.books.ledger.read("units", UnitRecord, condition, project)
        return reply({"paths": [file.path for unit in units for file in unit.files]})
