"""The emulated library's server, with faults and a record of its calls. test_stores.py proves it with gfal2.

Marks beside a file inject faults:

    dropped      its recalls never end
    on_disk      it has a disk copy that needs no pin
    stranded     its next recall ends at a disk that is offline, where it stays until the one after
    unavailable  it is said to be on disk, but cannot be read
    corrupt      its bytes come in reverse

The file `refuses_polls` holds a status with which to answer them.
"""

import json
import ssl
import sys
import zlib
from pathlib import Path

from aiohttp import web

from samrm_bs.demo.library import LibraryServer, problem
from samrm_bs.stores.emulated import EmulatedSettings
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


class Library(LibraryServer):
    def __init__(self, folder, needs_token=False, has_tape=True, tells_on_disk=False, redirects_to=None):
        super().__init__(EmulatedSettings(kind="emulated", root=str(folder / "vault"), speedup=2000))
        self.folder, self.needs_token, self.has_tape = folder, needs_token, has_tape
        self.tells_on_disk, self.redirects_to = tells_on_disk, redirects_to
        self.stranded = set()
        self.note_pins()

    @web.middleware
    async def guard(self, request, handler):
        with (self.folder / "tokens").open("a") as seen:
            print(request.url.port, request.headers.get("Authorization"), file=seen)
        if client := request.get_extra_info("peercert"):
            self.note("/".join(part[0][1] for part in client["subject"]), "clients")
        if self.needs_token and request.headers.get("Authorization") != f"Bearer {(self.folder / 'valid').read_text()}":
            return problem(401, "The token has expired")
        return await handler(request)

    def note(self, verb, record="calls"):
        with (self.folder / record).open("a") as calls:
            print(verb, file=calls)

    def note_pins(self):
        (self.folder / "pinned").write_text("".join(f"{path}\n" for path, _ in self.pins))

    def is_marked(self, path, fault):
        return self.source(path).with_suffix(f".{fault}").exists()

    async def stage(self, request):
        self.note("stage")
        files = (await request.json())["files"]
        if len(files) > MOST_FILES:
            return problem(413, "Too many files")
        for asked in files:
            self.note(asked.get("targetedMetadata", {}).get("emulated", {}).get("activity"), "activities")
        return await super().stage(request)

    async def recall(self, name, file, lifetime):
        if self.is_marked(file["path"], "dropped"):
            return
        self.stranded.discard(file["path"])
        if self.is_marked(file["path"], "stranded"):
            self.source(file["path"]).with_suffix(".stranded").unlink()
            self.stranded.add(file["path"])
        await super().recall(name, file, lifetime)
        self.note_pins()

    def is_online(self, path):
        return self.is_marked(path, "on_disk") or not self.has_tape or super().is_online(path)

    async def progress(self, request):
        self.note("query")
        if (self.folder / "refuses_polls").exists():
            return problem(int((self.folder / "refuses_polls").read_text()), "Not for you")
        return await super().progress(request)

    def as_told(self, file):
        if self.tells_on_disk:
            return {k: v for k, v in file.items() if k != "state"} | {"onDisk": file["state"] == "COMPLETED"}
        return file

    async def cancel(self, request):
        self.note("cancel")
        return await super().cancel(request)

    def places(self, paths):
        self.note("archiveinfo")
        return super().places(paths[-MOST_FILES:])  # the rest is left out, with no error

    def locality(self, path):
        return {"locality": "TAPE"} if path in self.stranded else super().locality(path)

    async def release(self, request):
        self.note("release")
        response = await super().release(request)
        self.note_pins()
        return response

    async def file(self, request):
        if request.method == "GET" and self.redirects_to and self.source(request.path).is_file():
            raise web.HTTPFound(f"{self.redirects_to}/{request.match_info['name']}?signature=signed")
        return await super().file(request)

    def content(self, request):
        if request.method == "GET" and (self.is_marked(request.path, "unavailable") or request.path in self.stranded):
            raise web.HTTPServiceUnavailable
        content = self.source(request.path).read_bytes()
        body = content[::-1] if self.is_marked(request.path, "corrupt") else content
        headers = {"Digest": f"adler32={zlib.adler32(content):08x}"}
        return web.Response(body=body, headers=headers | {"Content-Length": str(len(body))})  # also if it is 0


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
