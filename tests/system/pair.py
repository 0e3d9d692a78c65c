"""Two stations in front of one tape store, and their broker."""

import contextlib

from tests.system.conftest import new_lab
from tests.system.lab import until
from tests.system.test_broker import start_broker, write_broker


class Pair:
    def __init__(self, north, south, rate):
        self.north, self.south = north, south
        (north / "tape").mkdir()
        for name in ("tape", "files.csv"):
            (south / name).symlink_to(north / name)
        write_broker(north, resources=f'[resources.wan]\nrate = "{rate}"\n[resources.drives]\ndrives = 2\n')
        self.broker = start_broker(north)

    def configure(self, lab, keys='stores = ["tape"]\nuses = ["wan"]', other=None, extra="", **options):
        """With no `keys`, it has no peer."""
        name, usual = ("north", "south") if lab is self.north else ("south", "north")
        station = f'name = "{name}"\nbroker = "{self.north / "site"}"\nlisten = "127.0.0.1:0"'
        peer = f"[peers.{other or usual}]\n{keys}\n" if keys else ""
        return lab.configure(station=station, extra=peer + extra, **{"cached_files": 100} | options)

    def start(self, **options):
        for lab in (self.north, self.south):
            self.configure(lab, **options).start()
        until(lambda: not peer_of(self.south)["trouble"])
        return self

    def warm(self, count, dataset="files.csv"):
        """Bring the dataset to the north, and wait for the south to know."""
        self.north.run("samrm", "prestage", dataset, "--for", "0", "--wait")
        until(lambda: counters(self.south)["files held"] == count)


def peer_of(lab):
    (peer,) = lab.samrm("status")["peers"].values()
    return peer


def counters(lab):
    return peer_of(lab)["counters"]


@contextlib.contextmanager
def new_pair(rate="100MB/s"):
    with new_lab() as north, new_lab() as south:
        yield Pair(north, south, rate)
