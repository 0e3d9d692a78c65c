"""The emulated library as a server of WLCG's Tape REST API v1, so that several stations can share it.

    python -m samrm_bs.demo.library FILE HOST:PORT

FILE holds the keys of an `emulated` store. The files are below http://HOST:PORT/data, for anyone who asks. It prints a
line whenever a drive mounts, becomes busy or becomes idle, and forgets its requests and pins when it stops.
"""

import asyncio
import os
import re
import sys
import time
import uuid
from pathlib import Path

from aiohttp import web

from samrm_bs import places
from samrm_bs.config import section, split_address
from samrm_bs.config_file import read_tables
from samrm_bs.errors import SamError
from samrm_bs.stores.base import Request
from samrm_bs.stores.emulated import EmulatedSettings, EmulatedStore
from samrm_bs.stores.errors import FetchError

Progress = dict[str, str]  # of one file, as it is told


class LibraryServer:
    def __init__(self, settings: EmulatedSettings) -> None:
        self.tape = EmulatedStore(settings)
        self.requests: dict[str, list[Progress]] = {}
        self.pins: dict[tuple[str, str], float] = {}  # by path and request, with when each ends
        self._recalls: dict[tuple[str, str], asyncio.Task[None]] = {}

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/.well-known/wlcg-tape-rest-api", self.discovery),
            web.post("/api/v1/stage{slash:/?}", self.stage),
            web.get("/api/v1/stage/{id}", self.progress),
            web.post("/api/v1/stage/{id}/cancel", self.cancel),
            web.post("/api/v1/archiveinfo{slash:/?}", self.archiveinfo),
            web.post("/api/v1/release/{id}", self.release),
            web.get("/data/{name:.*}", self.file),
        ]

    def source(self, path: str) -> Path:
        name = Path(path.removeprefix("/data/"))
        if name.is_absolute() or ".." in name.parts:
            raise web.HTTPNotFound
        return self.tape.settings.root / name

    def is_online(self, path: str) -> bool:
        return any(pinned == path and until > time.monotonic() for (pinned, _), until in self.pins.items())

    async def discovery(self, request: web.Request) -> web.Response:
        endpoint = {"uri": str(request.url.with_path("/api/v1")), "version": "v1"}
        return web.json_response({"sitename": "emulated", "endpoints": [endpoint]})

    async def stage(self, request: web.Request) -> web.Response:
        name, files = str(uuid.uuid4()), []
        for asked in (await request.json())["files"]:
            files.append(file := {"path": re.sub("/+", "/", asked["path"]), "state": "STARTED"})
            lifetime = int(asked.get("diskLifetime", "PT999S")[2:-1])
            self._recalls[file["path"], name] = asyncio.create_task(self.recall(name, file, lifetime))
        self.requests[name] = files[::-1]  # the order of a reply is free
        return web.json_response({"requestId": name}, status=201, headers={"Location": f"/api/v1/stage/{name}"})

    async def recall(self, name: str, file: Progress, lifetime: float) -> None:
        try:
            if not self.is_online(file["path"]):
                await self.tape.fetch(Request(str(self.source(file["path"])), None, None, 0))
        except (FetchError, web.HTTPNotFound):
            file |= {"state": "FAILED", "error": "No such file"}
        else:
            file["state"], self.pins[file["path"], name] = "COMPLETED", time.monotonic() + lifetime

    async def progress(self, request: web.Request) -> web.Response:
        name = request.match_info["id"]
        if name not in self.requests:
            return problem(404, "No such request")
        files = [self.as_told(file) for file in self.requests[name]]
        return web.json_response({"id": name, "createdAt": 1, "startedAt": 1, "files": files})

    def as_told(self, file: Progress) -> object:
        return file

    async def cancel(self, request: web.Request) -> web.Response:
        name, paths = request.match_info["id"], (await request.json())["paths"]
        files = {file["path"]: file for file in self.requests.get(name, ())}
        if not set(paths) <= set(files):
            return problem(400, "File missing from stage request")
        for path in paths:
            if files[path]["state"] == "STARTED":
                self._recalls[path, name].cancel()
                files[path]["state"] = "CANCELLED"
        return web.Response()

    async def archiveinfo(self, request: web.Request) -> web.Response:
        return web.json_response(self.places((await request.json())["paths"]))

    def places(self, paths: list[str]) -> list[dict[str, str]]:
        return [{"path": path} | self.locality(path) for path in paths]

    def locality(self, path: str) -> dict[str, str]:
        if not self.source(path).is_file():
            return {"error": "No such file"}
        return {"locality": "DISK_AND_TAPE" if self.is_online(path) else "TAPE"}

    async def release(self, request: web.Request) -> web.Response:
        for path in (await request.json())["paths"]:
            self.pins.pop((path, request.match_info["id"]), None)
        return web.Response()

    async def file(self, request: web.Request) -> web.StreamResponse:
        if not self.source(request.path).is_file():
            return problem(404, "No such file")
        if request.method == "GET" and not self.is_online(request.path):
            return problem(409, "The file is on tape")
        return self.content(request)

    def content(self, request: web.Request) -> web.StreamResponse:
        return web.FileResponse(self.source(request.path))


def problem(status: int, title: str) -> web.Response:
    return web.json_response({"status": status, "title": title}, status=status, content_type="application/problem+json")


def serve(path: str, address: str) -> None:
    settings = section(read_tables(path) | {"kind": "emulated"}, EmulatedSettings, "library")
    settings.root = places.beside(os.path.abspath(path), settings.root)
    server, app, (host, port) = LibraryServer(settings), web.Application(), split_address(address)
    server.tape.watch = lambda event, volume: print(f"{time.time():.3f} {event} {volume}", flush=True)
    app.add_routes(server.routes())
    web.run_app(app, host=host, port=port, access_log=None, print=None, shutdown_timeout=0.2)


if __name__ == "__main__":
    try:
        serve(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
    except (SamError, OSError) as error:
        sys.exit(str(error))
