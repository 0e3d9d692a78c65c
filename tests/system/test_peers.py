"""Two stations that share their caches, as processes, over TLS."""

import asyncio
import hashlib
import json
import os
import re
import signal
import stat
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import aiohttp
import pytest

from samrm_bs import places
from samrm_bs.broker.uplink import Uplink, Way
from samrm_bs.config import load_config
from samrm_bs.errors import SamError
from samrm_bs.peers.directory import Directory
from samrm_bs.peers.messages import COPY_PATH
from tests.system.lab import FILE_BYTES, until
from tests.system.pair import counters, new_pair, peer_of
from tests.system.stores import eventually
from tests.system.test_broker import EACH, used

JOINED = '[station]\nbroker = "site"\nlisten = "127.0.0.1:0"\n'


@pytest.fixture
def pair(request):
    with new_pair(getattr(request, "param", "100MB/s")) as made:
        yield made


def names(paths):
    return sorted(path.name for path in paths)


def read_from_tape(lab):
    return names(path for path, _ in lab.reads())


def checksum(path):
    return f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def copy_of(lab, path):
    (copy,) = (lab / "cache").rglob(path.name)
    return copy


def test_a_peers_copies_take_the_place_of_tape_unless_they_are_stale_or_bad(pair):
    north, south, paths = pair.north, pair.south, pair.north.files(30, volumes=3)
    rows = (f"{path},{checksum(path)}\n" for path in paths)
    (north / "summed.csv").write_text("path,checksum\n" + "".join(rows))
    pair.start().warm(30, "summed.csv")
    rewritten, corrupt, purged, evicted = paths[:4]
    rewritten.write_text(rewritten.read_text().replace(".", "!"))
    north.run("samrm", "cache", "evict", evicted)
    until(lambda: counters(south)["files held"] == 29)
    assert "28 on disk" in south.run("sam-submit", "--dry-run", "--dataset", "files.csv", *EACH).stdout
    copy_of(north, corrupt).chmod(0o600)
    copy_of(north, corrupt).write_text("X" * FILE_BYTES)
    copy_of(north, purged).unlink()
    south.submit("--wait", "--attempts", "1", *EACH)
    assert (south.lines(), read_from_tape(south)) == (names(paths), names(paths[:4]))
    assert all(copy_of(south, path).read_bytes() == path.read_bytes() for path in paths)
    assert {stat.S_IMODE(copy_of(south, path).stat().st_mode) for path in paths} == {0o400}
    assert (counters(south)["files fetched"], counters(south)["misses"]) == (26, 2)
    assert used(north)["resources"]["wan"]["total"] >= 26 * FILE_BYTES
    paths[-1].chmod(0o600)
    assert "you may not read" in south.run("samrm", "cache", "pin", paths[-1], as_nobody=True, code=1).stderr


def test_a_project_that_waits_for_tape_turns_to_a_peer_that_gets_its_files_later(pair):
    paths, south = pair.north.files(12, volumes=3), pair.south
    pair.start()
    (south / "tape.stalled").touch()
    project = south.submit(*EACH)["project"]
    until(lambda: "From tape" in south.why(project))
    pair.warm(12)
    until(lambda: len(south.lines()) == 8)
    (south / "tape.stalled").unlink()
    south.wait(project)
    assert south.lines() == names(paths)
    assert len({path.parent for path, _ in south.reads()}) == 1


@pytest.mark.parametrize("pair", ["6kB/s"], indirect=True)
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "silent"])
def test_a_project_goes_back_to_tape_when_its_peer_fails(pair, fault):
    north, south, paths = pair.north, pair.south, pair.north.files(30, volumes=2)
    pair.start().warm(30)
    project = south.submit("--attempts", "1", *EACH)["project"]
    until(lambda: counters(south)["files fetched"])
    assert "From the cache of peer north" in south.why(project) and not south.reads()
    north.station.send_signal(fault)
    try:
        south.wait(project)
        assert peer_of(south)["trouble"]
    finally:
        north.kill_station()
    assert south.lines() == names(paths)
    assert 0 < len(south.reads()) == 30 - counters(south)["files fetched"]
    north.start()
    until(lambda: counters(south)["files held"] == 30)


@pytest.mark.parametrize("pair", ["12kB/s"], indirect=True)
def test_the_asking_station_and_the_broker_may_be_killed_with_no_tape_read(pair):
    south, paths = pair.south, pair.north.files(30, volumes=2)
    pair.start().warm(30)
    project = south.submit(*EACH)["project"]
    until(lambda: counters(south)["files fetched"])
    south.kill_station()
    south.start()
    pair.broker.kill()
    south.wait(project)
    assert counters(south)["files fetched"]
    assert (set(south.lines()), south.reads()) == (set(names(paths)), [])


@pytest.mark.parametrize("pair", ["8MB/s"], indirect=True)
def test_a_file_that_is_being_sent_survives_its_eviction(pair):
    north, south, (path,) = pair.north, pair.south, pair.north.files(1)
    path.write_bytes(os.urandom(1000) * 30_000)
    pair.start(cached_files=100_000).warm(1)
    pin = south.samrm("prestage", "files.csv", "--for", "0")["project"]
    until(lambda: any(part.stat().st_size for part in (south / "cache").glob("*/incoming/*")))
    north.run("samrm", "cache", "evict", "--all")
    assert not list((north / "cache").rglob(path.name)) and not counters(north)["files sent"]
    south.wait(pin)
    assert used(north)["resources"]["wan"]["total"] >= 29e6
    assert (copy_of(south, path).read_bytes() == path.read_bytes(), south.reads()) == (True, [])


def test_a_stores_own_disk_comes_before_a_dearer_peer_until_the_store_is_down(pair):
    north, south, paths = pair.north, pair.south, pair.north.files(6, where="web")
    handler = partial(SimpleHTTPRequestHandler, directory=north / "web")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        root = f"http://127.0.0.1:{server.server_port}/V0"
        rows = (f"{root}/{path.name},{FILE_BYTES},{checksum(path)}\n" for path in paths)
        (north / "files.csv").write_text("path,size,checksum\n" + "".join(rows))
        pair.start(keys='stores = ["web"]\ncost = 2', extra=f'[stores.web]\nkind = "http"\nroot = "{root}"').warm(6)
        south.run("samrm", "prestage", "files.csv", "--first", "2", "--for", "0", "--wait")
        assert counters(south)["files fetched"] == 0
        server.shutdown()
    south.run("samrm", "prestage", "files.csv", "--for", "0", "--wait")
    assert counters(south)["files fetched"] == 4


def test_a_caller_gets_only_cached_copies_of_the_stores_that_are_shared_with_it(pair):
    north, (private,), (cached, uncached) = pair.north, pair.north.files(1, "own"), pair.north.files(2)
    extra = '[stores.own]\nkind = "copy"\nroot = "own"\n[peers.west]\nstores = ["own"]'
    pair.configure(north, extra=extra).start().run("samrm", "cache", "pin", cached, private, "--wait")
    address = json.loads((north / "state" / places.ADDRESS).read_text())

    async def call_as(name, work):
        uplink = Uplink(Way(str(north / "site"), None, name, name, str(pair.south / "")), {}, list, list)
        (directory := Directory(uplink)).publish({})
        running = asyncio.create_task(uplink.run())
        await eventually(lambda: directory.card("north") and directory.card(name))
        connector = aiohttp.TCPConnector(ssl=aiohttp.Fingerprint(bytes.fromhex(address["fingerprint"])))
        async with aiohttp.ClientSession(f"https://127.0.0.1:{address['port']}", connector=connector) as session:

            async def ask(store, path, credential=directory.credential_for("north"), route=COPY_PATH):  # noqa: B008
                version = [store, str(path), FILE_BYTES, str(path.stat().st_mtime_ns)]
                order, headers = f"{json.dumps(version)}\n{FILE_BYTES}\n", {"Authorization": f"Peer {credential}"}
                async with session.post(route, data=order, headers=headers) as reply:
                    return reply.status, await reply.text()

            await work(ask, directory.credential_for("north").split()[1])
        running.cancel()

    async def as_peer(ask, proof):
        while (answer := await ask("tape", cached))[0] == 403:  # until our card has reached it
            await asyncio.sleep(0.05)
        assert answer == (200, cached.read_text())
        assert await ask("tape", uncached) == await ask("tape", private) == await ask("tape", north / "station.toml")
        assert (await ask("tape", uncached))[0] == 404
        assert (await ask(7, cached))[0] == (await ask("t" * 10**6, cached))[0] == 400
        assert "the store own is not shared with south" in (await ask("own", private))[1]
        assert "do not vouch for the caller as west" in (await ask("own", private, f"west {proof}"))[1]
        for credential in ("", "south", "west", f"south {'0' * 64}"):
            assert (await ask("tape", cached, credential))[0] == 403
        assert (await ask("tape", cached, route="/v1/cache/list"))[0] == 403

    async def as_stranger(ask, _):
        assert "has no [peers] section for the caller" in (await ask("tape", cached))[1]

    asyncio.run(call_as("south", as_peer))
    asyncio.run(call_as("east", as_stranger))
    assert len(north.reads()) == 1


def test_an_unknown_link_and_a_one_sided_peer_are_named(pair):
    north, south = pair.north, pair.south
    said = pair.configure(south, 'stores = ["tape"]\nuses = ["van"]').run("samrm", "station", "run", code=1).stderr
    assert "[peers.north] uses 'van', which is no link of any broker; the nearest valid one is 'wan'" in said
    pair.configure(north, other="west").start()
    pair.configure(south).start()
    assert "it refuses south: the station's file has no [peers] section for the caller" in peer_of(south)["trouble"]
    assert "no station of that name" in peer_of(north)["trouble"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[peers.b]\nstores = ["t"]', "needs [station] broker"),
        (f"{JOINED}[peers.b]", "missing required field `stores`"),
        (f'{JOINED}[peers.b]\nstores = ["tt"]', "shares 'tt', which is no store"),
        (f'stages_in_place = true\n{JOINED}[peers.b]\nstores = ["t"]', "copies nothing into the cache"),
    ],
)
def test_a_bad_section_is_refused(text, cause, tmp_path):
    start = '[cache]\npath = "c"\nsize = "1GB"\n[stores.t]\nkind = "emulated"\nroot = "t"\n'
    (tmp_path / "station.toml").write_text(start + text)
    with pytest.raises(SamError, match=re.escape(cause)):
        load_config(str(tmp_path / "station.toml"))


@pytest.mark.parametrize("pair", ["1kB/s"], indirect=True)
def test_a_peers_files_are_forecast_at_the_links_rate_and_called_off_with_their_project(pair):
    north, south = pair.north, pair.south
    north.files(20)
    pair.start().warm(20)
    (south / "user.toml").write_text('[stations.south]\nconfig = "station.toml"')
    listing = south.env | {"SAMRM_CONFIG": str(south / "user.toml")}
    assert south.submit("--dry-run", *EACH, env=listing)["estimate"]["reading_s"] == 20
    project = south.samrm("prestage", "files.csv")["project"]
    until(lambda: counters(south).get("files fetched"))
    south.samrm("cancel", project)
    until(lambda: not south.samrm("status")["cache"]["pinned"])
    assert counters(south)["files fetched"] < 15
