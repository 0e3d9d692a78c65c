"""The broker's targets, with real processes and bytes. No figure is a broker's own count."""

import contextlib
import random
import signal
import sys
import time
from collections.abc import Iterator
from functools import partial

from benchmarks import brokers_at_scale
from benchmarks.gauges import Curve, at_the_library, sampled
from tests.system.federation import Federation
from tests.system.lab import until

MB = 10**6
LAN, WAN, DRIVES, MOUNTS_A_SECOND = 20 * MB, 10 * MB, 3, 2
LIBRARY = "north-library"
SWAP = 2.0  # seconds to change a tape


def tape(drives: int, swap: float = SWAP, rate: int = 5 * MB) -> str:
    return (
        f"drives = {drives}\nmount = {swap / 2}\nunmount = {swap / 2}\nseek_min = 0.02\nseek_full = 0.3\nrate = {rate}"
    )


@contextlib.contextmanager
def site(library: str, resources: dict[str, str], drives: int = DRIVES, cache: int = 400 * MB) -> Iterator[Federation]:
    """Three stations and a library, with no broker if there are no resources."""
    with Federation() as federation:
        if resources:
            federation.add_broker("north", resources)
        federation.add_library("north", library)
        federation.add_archive()
        for name in "abc":
            stores = {LIBRARY: f"drives = {drives}\nuses = {list(resources)}"}
            stores["archive"] = f"uses = {[name for name in resources if name == 'lan']}"
            federation.add_station(name, resources and "north", stores, cache)
        federation.start()
        yield federation


def show(what: str, curve: Curve, limit: float, start: float, end: float) -> None:
    print(f"{what:<34} worst 10 s {curve.peak() / limit:6.1%}  used {curve.rate(start, end) / limit:6.1%}", flush=True)


def received(federation: Federation, *names: str) -> int:
    return sum(map(federation.received, names))


def contend(seconds: float = 30) -> tuple[float, float]:
    """Return the time over which use is averaged, which begins when all jobs have had time to start."""
    time.sleep(5 + seconds)
    return time.time() - seconds, time.time()


def links() -> None:
    """Stations a and c share the WAN 3 to 1. Station b has what a leaves of their LAN, and the same group as c."""
    for size in (MB // 2, 4 * MB, 32 * MB):
        with Federation() as federation:
            federation.add_broker("top", {"wan": f"rate = {WAN}"})
            federation.add_archive()
            for name in ("north", "south"):
                federation.add_broker(name, {"lan": f"rate = {LAN}"}, "top")
            for name, broker, uses in (("a", "north", ["wan"]), ("b", "north", []), ("c", "south", ["wan"])):
                federation.add_station(name, broker, {"archive": f"uses = {['lan', *uses]}"}, 1500 * MB)
            federation.start()
            lines, got = federation.files("archive", "f", 900 * MB // size, size), partial(received, federation)
            with sampled(lan=partial(got, *"ab"), wan=partial(got, *"ac"), a=partial(got, "a")) as curves:
                groups = {"a": "big", "b": "small", "c": "small"}
                federation.submit_all({name: (lines, "--group", group) for name, group in groups.items()})
                period = contend()
        show(f"LAN, files of {size / MB:g} MB", curves["lan"], LAN, *period)
        show(f"WAN, files of {size / MB:g} MB", curves["wan"], WAN, *period)
        print(f"  a share of 75% got {curves['a'].rate(*period) / curves['wan'].rate(*period):.1%} of the WAN")


def drives() -> None:
    """The library has twice the drives that the broker may use, so it would show an excess."""
    with site(tape(2 * DRIVES, swap=3 * SWAP, rate=MB // 3), {"drives": f"drives = {DRIVES}"}) as federation:
        groups = {"a": "big", "b": "small", "c": "small"}
        work = {n: (federation.files(LIBRARY, n, 800, MB // 5, 20), "--group", group) for n, group in groups.items()}
        with sampled(a=partial(received, federation, "a"), all=partial(received, federation, *"abc")) as curves:
            federation.submit_all(work)
            period = contend(200)
        show("drives", at_the_library(federation, LIBRARY)[1], DRIVES, *period)
        print(f"  a share of 75% got {curves['a'].rate(*period) / curves['all'].rate(*period):.1%} of what they read")


def robot() -> None:
    resources = {"drives": "drives = 6", "robot": f"mounts_per_hour = {MOUNTS_A_SECOND * 3600}"}
    with site(tape(6, swap=0.4), resources, drives=6) as federation:
        federation.submit_all({name: (federation.files(LIBRARY, name, 200, MB // 10, 100),) for name in "abc"})
        period = contend()
        show("mounts", at_the_library(federation, LIBRARY)[0], MOUNTS_A_SECOND, *period)


def mounts() -> None:
    """Each station wants its own random half of the files on 12 tapes, and has room for a third of those."""
    for resources in ({"drives": f"drives = {DRIVES}"}, {}):
        with site(tape(DRIVES), resources, cache=60 * MB) as federation:
            lines, began = federation.files(LIBRARY, "f", 360, MB, 12), time.time()
            federation.submit_all({name: (random.sample(lines, 180),) for name in "abc"})
            until(lambda: all(len(lab.lines()) == 180 for lab in federation.stations.values()), 900, 0.5)
            count = at_the_library(federation, LIBRARY)[0].totals[-1]
            print(f"{'with' if resources else 'without'} a broker: {count:.0f} mounts, {time.time() - began:.0f} s")


def urgent() -> None:
    """The same project at station a: on an idle site, and beside bulk work at all three stations."""
    for server, resources in (("archive", {"lan": f"rate = {LAN}"}), (LIBRARY, {"drives": f"drives = {DRIVES}"})):
        for has_broker in (True, False):
            with site(tape(DRIVES), resources if has_broker else {}) as federation:
                if server == "archive":
                    federation.narrow(server, LAN * 1.1)
                idle, loaded = _idle_and_loaded(federation, server)
            print(
                f"{'LAN' if server == 'archive' else 'drives'}, {'with' if has_broker else 'without'} a broker: "
                f"idle {idle:.1f} s, loaded {loaded:.1f} s, {loaded / idle:.2f} times",
                flush=True,
            )


def _idle_and_loaded(federation: Federation, server: str) -> tuple[float, float]:
    def timed(prefix: str, count: int, volumes: int) -> float:
        lines, began = federation.files(server, prefix, count, 2 * MB, volumes), time.time()
        federation.submit("a", lines, "--mode", "urgent", "--wait")
        return time.time() - began

    timed("warm", 12, DRIVES)  # the drives of an idle site hold old tapes too
    count = 120 if server == "archive" else 60
    idle = timed("idle", count, 2)
    federation.submit_all({name: (federation.files(server, name, 1000, 2 * MB, 20),) for name in "abc"})
    time.sleep(random.uniform(8, 12))
    return idle, timed("loaded", count, 2)


def handover() -> None:
    """Two stations fill the LAN, and one stops. The bytes that then go unused are told in seconds of its half."""
    for way, number in (("runs out of work", 0), ("is killed", signal.SIGKILL), ("is frozen", signal.SIGSTOP)):
        with site(tape(DRIVES), {"lan": f"rate = {LAN}"}) as federation:
            lines = federation.files("archive", "f", 600, MB)
            with sampled(lan=partial(federation.sent, "archive")) as curves:
                federation.submit_all({"a": (lines,), "b": (lines if number else lines[:80],)})
                time.sleep(5)
                federation.processes["b"].send_signal(number)
                began = time.time()
                time.sleep(8)
        print(
            f"a station {way}: its share lay unused for {(1 - curves['lan'].rate(began, began + 7) / LAN) * 14:.1f} s"
        )


def outage() -> None:
    with site(tape(DRIVES), {"lan": f"rate = {LAN}"}) as federation:
        federation.submit_all(dict.fromkeys("abc", (federation.files("archive", "f", 200, 2 * MB),)))
        with sampled(lan=partial(federation.sent, "archive")) as curves:
            for what, change in (("killed", federation.kill), ("back", federation.start)):
                time.sleep(3)
                change("north")
                began = time.time()
                time.sleep(10.2)
                print(
                    f"the 10 s after the broker is {what}: {curves['lan'].rate(began, began + 10) / LAN:.0%} of the LAN"
                )


PARTS = (links, drives, robot, mounts, urgent, handover, outage)


def run() -> None:
    for part in PARTS:
        part()
    brokers_at_scale.run()


if __name__ == "__main__":
    for name in sys.argv[1:]:
        {part.__name__: part for part in PARTS}[name]()
