"""Two sites under one parent, each process on a host of its own, and one of them lost at a time."""

import signal
import time
from pathlib import Path

import pytest

from tests.system.federation import Federation
from tests.system.lab import PROCESS, until

SIZE, STEP = 200_000, 8
LIBRARY = "drives = 2\nspeedup = 2000"
# A job stops after so many files, so that each fault meets work that has yet to be fetched.
IN_STEPS = f'until [ "$(wc -l < "$HOME/processed")" -lt "$(wc -l < "$HOME/allowed")" ]; do sleep 0.1; done; {PROCESS}'
VICTIMS = ["top", "north", "a", "north-library"]


class Run:
    """Stations a and b share north's library. Station c has south's, and a and c read the archive over the WAN."""

    def __init__(self, federation):
        self.federation, self.stations = federation, federation.stations
        federation.add_broker("top", {"wan": 'rate = "8MB/s"'})
        federation.add_archive()
        for site, stations in (("north", "ab"), ("south", "c")):
            resources = {"lan": 'rate = "20MB/s"', "drives": "drives = 2", "robot": "mounts_per_hour = 72000"}
            federation.add_broker(site, resources, "top")
            federation.add_library(site, LIBRARY)
            stores = {f"{site}-library": f"drives = 2\nuses = {list(resources)}", "archive": 'uses = ["lan", "wan"]'}
            for name in stations:
                federation.add_station(name, site, stores, cache=5 * SIZE)
                for record in ("allowed", "processed"):
                    (self.stations[name] / record).touch()
        federation.start()
        count = STEP * (2 * len(VICTIMS) + 1)
        north, south = (federation.files(f"{site}-library", site, count, SIZE, 4) for site in ("north", "south"))
        far = federation.files("archive", "far", count // 2, SIZE)
        self.work = {"a": north[: count // 2] + far, "b": north, "c": south[: count // 2] + far}
        options = {name: (lines, "--jobs", "1") for name, lines in self.work.items()}
        self.projects = federation.submit_all(options, program=IN_STEPS)

    def allow_more(self):
        for lab in self.stations.values():
            with (lab / "allowed").open("a") as allowed:
                allowed.write("\n" * STEP)

    def await_stations(self, names):
        for lab in map(self.stations.get, names):
            until(lambda lab=lab: len(lab.lines()) >= len(lab.lines("allowed")))

    def meet_each_loss(self, lose, bring_back):
        federation = self.federation
        self.allow_more()
        self.await_stations("abc")
        for victim in VICTIMS:
            self.allow_more()
            lose(victim)
            for child in {"top": ["north", "south"], "north": "ab"}.get(victim, ()):
                until(lambda child=child: federation.trouble(child))
            self.await_stations({"a": "bc", "north-library": "c"}.get(victim, "abc"))
            bring_back(victim)
            until(lambda: not any(map(federation.trouble, ["north", "south", *"abc"])))
            self.allow_more()
            self.await_stations("abc")
        for name, lab in self.stations.items():
            assert lab.wait(self.projects[name])["state"] == "complete"
            assert lab.lines() == sorted(line.partition(",")[0].rpartition("/")[2] for line in self.work[name])
        assert not [name for name in federation.processes if "Traceback" in federation.log(name)]
        assert federation.sent("archive") >= 2 * len(self.work["a"]) // 2 * SIZE


@pytest.fixture
def federation():
    with Federation() as made:
        yield made


def test_every_file_is_done_once_whichever_process_is_killed(federation):
    Run(federation).meet_each_loss(federation.kill, federation.start)


def test_every_file_is_done_once_whichever_process_is_cut_off(federation):
    def set_state(name, link, number):
        if name == "top":
            federation.processes[name].send_signal(number)
        else:
            federation.link(name, link)

    Run(federation).meet_each_loss(
        lambda name: set_state(name, "down", signal.SIGSTOP), lambda name: set_state(name, "up", signal.SIGCONT)
    )


def test_a_large_file_keeps_to_the_rate_on_the_wire_and_to_half_of_it_without_the_broker(federation):
    """A slow machine only moves fewer bytes, so these bounds hold on any."""
    rate = 2_000_000
    federation.add_broker("site", {"lan": f"rate = {rate}"})
    federation.add_archive()
    federation.add_station("a", "site", {"archive": 'uses = ["lan"]'}, cache=100 * rate)
    federation.start()
    lines = federation.files("archive", "f", 2, 20 * rate)

    def keeps_to(limit):
        began, before = time.monotonic(), federation.received("a")
        until(lambda: federation.received("a") - before > 2 * limit)
        return federation.received("a") - before <= limit * (time.monotonic() - began) + rate / 2

    federation.submit("a", lines)
    assert federation.received("a") < 20 * rate and keeps_to(rate)
    federation.kill("site")
    until(lambda: federation.trouble("a"))
    assert keeps_to(rate / 2)


def test_the_example(lab):
    (lab / "scratch").mkdir()
    example = Path(__file__).parents[2] / "examples/federation/run.sh"
    printed = lab.run(example, env=lab.env | {"TMPDIR": str(lab / "scratch")}).stdout
    assert "Broker top, with north, south" in printed and "all 60 checksums right" in printed
    until(lambda: not lab.processes())
    assert not list((lab / "scratch").iterdir())
