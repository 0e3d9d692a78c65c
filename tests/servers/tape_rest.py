"""The emulated library, served over WLCG's Tape REST API v1. test_stores.py proves it with gfal2.

It forgets its requests and pins when it stops. Marks beside a file inject faults:

    dropped      its recalls never end
    on_disk      it has a disk copy that needs no pin
    stranded     its next recall ends at a disk that is offline, where it stays until the one after
    unavailable  it is said to be on disk, but cannot be read
    corrupt      its bytes come in reverse

The file `refuses_polls` holds a status with which to answer them.
"""

import asyncio
import json
import re
import ssl
import sys
import time
import uuid
import zlib
from pathlib import Path

from aiohttp import web

from samrm_bs.stores.base import Request
from samrm_bs.stores.emulated import EmulatedSettings, EmulatedStore
from samrm_bs.stores.errors import FetchError
from tests.servers.base import Server

MOST_FILES = 50


class TapeRest(Server):
    kind = "tape_rest"

    def __init__(self, lab, **behaviour):
        super().__init__(lab)
        self.root = f"{'https' if 'authority' in behaviour else 'http'}://127.0.0.1:{self.port}/data"
        self._behaviour = behaviour

    def command(self):
        return [sys.executable, "-m", __name__, self.lab.folder, self.port, json.dumps(self._behaviour)]

    def options(self):
        return {"cwd": Path(__file__).parents[2]}

    def calls(self):
        return self.lab.lines("calls")

    def priorities(self):
        return self.lab.lines("activities")

    def mark(self, name, fault):
        (self.lab / f"vault/{name}.{fault}").touch()

    def pinned(self):
        return self.lab.lines("pinned")


class Library:
    def __init__(self, folder, needs_token=False, has_tape=True, tells_on_disk=False, redirects_to=None):
        self.folder, self.needs_token, self.has_tape = folder, needs_token, has_tape
        self.tells_on_disk, self.redirects_to = tells_on_disk, redirects_to
        self.tape = EmulatedStore(EmulatedSettings(kind="emulated", root=str(folder / "vault"), speedup=2000))
        self.requests, self.pins, self.tasks = {}, {}, {}
        self.stranded = set()
        self.note_pins()

    def routes(self):
        return [
            web.get("/.well-known/wlcg-tape-rest-api", self.discovery),
            web.post("/api/v1/stage{slash:/?}", self.stage),
            web.get("/api/v1/stage/{id}", self.progress),
            web.post("/api/v1/stage/{id}/cancel", self.cancel),
            web.post("/api/v1/archiveinfo{slash:/?}", self.archiveinfo),
            web.post("/api/v1/release/{id}", self.release),
            web.get("/data/{name:.*}", self.file),
        ]

    @web.middleware
    async def guard(self, request, handler):
        with (self.folder / "tokens").open("a") as seen:
            print(request.url.port, request.headers.get("Authorization"), file=seen)
        if client := request.get_extra_info("peercert"):
            self.note("/".join(part[0][1] for part in client["subject"]), "clients")
        if self.needs_token and request.headers.get("Authorization") != f"Bearer {(self.folder / 'valid').read_text()}":
            return problem(401, "The token has expired")
        return await handler(request)

    def source(self, path):
        return self.folder / "vault" / path.removeprefix("/data/")

    def note(self, verb, record="calls"):
        with (self.folder / record).open("a") as calls:
            print(verb, file=calls)

    def note_pins(self):
        (self.folder / "pinned").write_text("".join(f"{path}\n" for path, _ in self.pins))

    async def discovery(self, request):
        endpoint = {"uri": str(request.url.with_path("/api/v1")), "version": "v1"}
        return web.json_response({"sitename": "emulated", "endpoints": [endpoint]})

    async def stage(self, request):
        self.note("stage")
        files, name = (await request.json())["files"], str(uuid.uuid4())
        if len(files) > MOST_FILES:
            return problem(413, "Too many files")
        self.requests[name] = []
        for asked in reversed(files):  # the order of a reply is free
            self.requests[name].append(file := {"path": re.sub("/+", "/", asked["path"]), "state": "STARTED"})
            lifetime = int(asked.get("diskLifetime", "PT999S")[2:-1])
            self.tasks[file["path"], name] = asyncio.create_task(self.recall(name, file, lifetime))
            self.note(asked.get("targetedMetadata", {}).get("emulated", {}).get("activity"), "activities")
        return web.json_response({"requestId": name}, status=201, headers={"Location": f"/api/v1/stage/{name}"})

    async def recall(self, name, file, lifetime):
        source = self.source(file["path"])
        if source.with_suffix(".dropped").exists():
            return
        self.stranded.discard(file["path"])
        if source.with_suffix(".stranded").exists():
            source.with_suffix(".stranded").unlink()
            self.stranded.add(file["path"])
        try:
            if not self.is_online(file["path"]):
                await self.tape.fetch(Request(str(source), None, None, 0))
        except FetchError:
            file |= {"state": "FAILED", "error": "No such file"}
        else:
            file["state"], self.pins[file["path"], name] = "COMPLETED", time.monotonic() + lifetime
            self.note_pins()

    def is_online(self, path):
        if self.source(path).with_suffix(".on_disk").exists() or not self.has_tape:
            return True
        return any(pinned == path and until > time.monotonic() for (pinned, _), until in self.pins.items())

    async def progress(self, request):
        self.note("query")
        if (self.folder / "refuses_polls").exists():
            return problem(int((self.folder / "refuses_polls").read_text()), "Not for you")
        if (files := self.requests.get(request.match_info["id"])) is None:
            return problem(404, "No such request")
        if self.tells_on_disk:
            files = [
                {k: v for k, v in f.items() if k != "state"} | {"onDisk": f["state"] == "COMPLETED"} for f in files
            ]
        return web.json_response({"id": request.match_info["id"], "createdAt": 1, "startedAt": 1, "files": files})

    async def cancel(self, request):
        self.note("cancel")
        name, paths = request.match_info["id"], (await request.json())["paths"]
        files = {file["path"]: file for file in self.requests.get(name, ())}
        if not set(paths) <= set(files):
            return problem(400, "File missing from stage request")
        for path in paths:
            if files[path]["state"] == "STARTED":
                self.tasks[path, name].cancel()
                files[path]["state"] = "CANCELLED"
        return web.Response()

    async def archiveinfo(self, request):
        self.note("archiveinfo")
        paths = (await request.json())["paths"][-MOST_FILES:]  # the rest is left out, with no error
        return web.json_response([{"path": path} | self.locality(path) for path in paths])

    def locality(self, path):
        if not self.source(path).is_file():
            return {"error": "No such file"}
        return {"locality": "DISK_AND_TAPE" if self.is_online(path) and path not in self.stranded else "TAPE"}

    async def release(self, request):
        self.note("release")
        for path in (await request.json())["paths"]:
            self.pins.pop((path, request.match_info["id"]), None)
        self.note_pins()
        return web.Response()

    async def file(self, request):
        source = self.source(request.path)
        if not source.is_file():
            return problem(404, "No such file")
        if request.method == "GET" and self.redirects_to:
            raise web.HTTPFound(f"{self.redirects_to}/{request.match_info['name']}?signature=signed")
        if request.method == "GET" and not self.is_online(request.path):
            return problem(409, "The file is on tape")
        content = source.read_bytes()
        if request.method == "GET" and (source.with_suffix(".unavailable").exists() or request.path in self.stranded):
            raise web.HTTPServiceUnavailable
        body = content[::-1] if source.with_suffix(".corrupt").exists() else content
        headers = {
            "Digest": f"adler32={zlib.adler32(content):08x}",
            "Content-Length": str(len(body)),
        }  # also if it is 0
        return web.Response(body=body, headers=headers)


def problem(status, title):
    return web.json_response({"status": status, "title": title}, status=status, content_type="application/problem+json")


def tls(authority):
    """Demand a client certificate, or a proxy of one, from the authority in that folder."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority / "ca.pem")
    context.load_cert_chain(authority / "server.pem")
    context.verify_mode = ssl.CERT_REQUIRED
    context.verify_flags |= ssl.VERIFY_ALLOW_PROXY_CERTS
    return context


if __name__ == "__main__":
    behaviour = json.loads(sys.argv[3])
    context = tls(Path(behaviour.pop("authority"))) if "authority" in behaviour else None
    library = Library(Path(sys.argv[1]), **behaviour)
    app = web.Application(middlewares=[library.guard])
    app.add_routes(library.routes())
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[2]), access_log=None, ssl_context=context)
