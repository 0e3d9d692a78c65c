"""The routes that look at the cache, fill it and empty it."""

from typing import Any

from aiohttp import web

from samrm_bs.policy.model import File, FileState, UnitState
from samrm_bs.protocol import CacheChoice, Pinning
from samrm_bs.station import intake, views
from samrm_bs.station.access import Access, User
from samrm_bs.station.core import Station
from samrm_bs.station.edge import body, reply
from samrm_bs.station.records import FileRecord


class CacheRoutes:
    def __init__(self, station: Station, access: Access) -> None:
        self._station = station
        self._books = station.books
        self._access = access

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/pins", self.pin),
            web.post("/v1/cache/list", self.list_copies),
            web.post("/v1/cache/evict", self.evict),
        ]

    async def pin(self, request: web.Request) -> web.Response:
        uid = self._access.user(request).uid
        project = await intake.pin(self._station, uid, await body(request, Pinning))
        return reply(views.project_status(self._station, project.record))

    async def list_copies(self, request: web.Request) -> web.Response:
        user = self._access.user(request)
        chosen = self._chosen(user, await body(request, CacheChoice))
        return reply({"files": [self._entry(user, *pair) for pair in chosen], **views.spaces(self._station)})

    async def evict(self, request: web.Request) -> web.Response:
        user, evicted, kept = self._access.user(request), list[object](), list[object]()
        for file, record in self._chosen(user, await body(request, CacheChoice)):
            is_free = not file.claims and not file.units and (user.is_administrator or record.brought_for == user.uid)
            (evicted if is_free else kept).append(self._entry(user, file, record))
            if is_free:
                self._books.lost.add(file.key)
        self._station.settle()
        await self._station.stager.evictions_done()
        return reply({"evicted": evicted, "kept": kept})

    def _chosen(self, user: User, choice: CacheChoice) -> list[tuple[File, FileRecord]]:
        """A name can be a secret, so users see only what was brought for them, or what their projects want."""
        exact, below = set(choice.paths), tuple(path.rstrip("/") + "/" for path in choice.paths)
        known, present = self._books.copies.known, self._station.policy.cache.files.values()
        pairs = ((file, known[file.key]) for file in present if file.state is FileState.PRESENT)
        return [
            (file, record)
            for file, record in pairs
            if not exact or record.source in exact or record.source.startswith(below)
            if user.is_administrator
            or record.brought_for == user.uid
            or any(unit.project.owner.user == str(user.uid) for unit in file.units)
        ]

    def _entry(self, user: User, file: File, record: FileRecord) -> dict[str, Any]:
        projects = [self._books.records[unit.project.id] for unit in file.units]
        pins = [project for project in projects if project.pin_s is not None and project.state == "running"]
        is_leased = any(unit.state is UnitState.LEASED for unit in file.units)
        return {
            "path": record.source,
            "store": record.store,
            "size": record.size,
            "state": "pinned" if pins else "in use" if is_leased else "wanted" if file.units else "spare",
            "pinned_until": max((pin.pinned_until for pin in pins if pin.pinned_until), default=None),
            "projects": [project.name for project in projects if user.is_administrator or project.uid == user.uid],
        }
