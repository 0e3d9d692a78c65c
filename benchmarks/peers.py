"""A second station's project with and without a peer, the link's budget, and news of a million files."""

import contextlib
import multiprocessing
import os
import time
from unittest import mock

import psutil

from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.config import load_config
from samrm_bs.peers.messages import Version
from samrm_bs.peers.shelf import Shelf
from samrm_bs.station.service import run_station
from tests.system.lab import FILE_BYTES
from tests.system.pair import new_pair

TAPE = 'kind = "emulated"\nspeedup = 10\nuses = ["drives"]'


def run() -> None:
    for has_peer in (False, True):
        second_project(has_peer)
    for rate, count, size in (("20MB/s", 40, 20e6), ("20MB/s", 3000, 200e3), ("100GB/s", 40, 20e6)):
        link(rate, count, int(size))


def fill(lab, count, size, volumes=1):
    for path in lab.files(count, volumes=volumes):
        path.write_bytes(os.urandom(1000) * (size // 1000))
    return count * size // FILE_BYTES


def counters(lab):
    with contextlib.closing(Connection([], None, str(lab / "state" / places.SOCKET))) as station:
        (peer,) = station.call("GET", "/v1/projects")["peers"].values()
    return peer["counters"]


def second_project(has_peer):
    with new_pair("100MB/s") as pair:
        room = fill(pair.north, 200, 2_000_000, volumes=10)
        for lab in (pair.north, pair.south):
            pair.configure(lab, cached_files=room, store=TAPE, **({} if has_peer else {"keys": ""})).start()
        pair.north.run("samrm", "prestage", "files.csv", "--for", "0", "--wait")
        began = time.monotonic()
        pair.south.submit("--wait", "--jobs", "2", "--each", "--", "cksum", "{}")
        seconds, tape = time.monotonic() - began, pair.south.samrm("status")["stores"]["tape"]
        print(f"200 files of 2 MB on 10 tapes, {'with' if has_peer else 'no'} peer: {seconds:.1f} s, {tape}")


def link(rate, count, size):
    """The kernel counts the bytes that the sender reads from its cache."""
    with new_pair(rate) as pair:
        pair.start(cached_files=fill(pair.north, count, size), store='kind = "copy"').warm(count)
        pair.south.samrm("prestage", "files.csv", "--for", "0")
        sender, samples = psutil.Process(pair.north.station.pid), []
        while counters(pair.south)["files fetched"] < count:
            samples.append((time.monotonic(), sender.io_counters().read_chars))
            time.sleep(0.1)
        mean = (samples[-1][1] - samples[0][1]) / (samples[-1][0] - samples[0][0])
        windows = ((a, next((b for b in samples if b[0] - a[0] >= 10), None)) for a in samples)
        most = max(((b[1] - a[1]) / (b[0] - a[0]) for a, b in windows if b), default=0)
        print(f"{count} files of {size / 1e6} MB at {rate}: {mean / 1e6:.1f} MB/s, most in 10 s {most / 1e6:.1f}")


def many(count: int = 1_000_000) -> None:
    """Both stations are real, but the north only claims to hold the files, and the south's tape stands still."""
    with new_pair() as pair:
        north, south, stamp = pair.north, pair.south, "adler32:00000001"
        extra = '[stores.far]\nkind = "command"\nroot = "/no/such/mount"\nfetch = ["sh", "-c", "sleep 900", "{dest}"]'
        sources = [f"/no/such/mount/V{n % 500}/f{n}" for n in range(count)]
        rows = (f"{source},1000,V{n % 500},{stamp}\n" for n, source in enumerate(sources))
        (north / "files.csv").write_text("path,size,volume,checksum\n" + "".join(rows))
        for lab in (north, south):
            pair.configure(lab, 'stores = ["far"]', extra=extra)
        south.start()
        assert south.spawn("sam-submit", "--dataset", "files.csv", "--each", "--", "true").wait() == 0
        shelf = Shelf(["far"])
        for source in sources:
            shelf.put(Version("far", source, 1000, stamp), "")
        with mock.patch("samrm_bs.peers.sharing.Shelf", return_value=shelf):
            peer = multiprocessing.Process(target=run_station, args=[load_config(str(north / "station.toml"))])
            peer.start()
        try:
            watch(south, f"hearing of {count:,} wanted files", lambda: counters(south)["files held"] > 0.99 * count)
        finally:
            peer.kill()
        project = south.samrm("status")["projects"][0]["project"]
        watch(south, "sending them back to tape", lambda: "will come from the cache" not in south.why(project))


def watch(lab, what, is_over):
    station, began, longest = psutil.Process(lab.station.pid), time.monotonic(), 0.0
    cpu = sum(station.cpu_times()[:2])
    while not is_over():
        for _ in range(20):
            asked = time.monotonic()
            counters(lab)
            longest = max(longest, time.monotonic() - asked)
            time.sleep(0.05)
    cpu = sum(station.cpu_times()[:2]) - cpu
    print(f"{what}: {time.monotonic() - began:.0f} s, {cpu:.0f} s of CPU, the slowest reply {longest:.2f} s")
