"""In the simulator: what a broker has to do, as its children and their files grow tenfold."""

import random

from samrm_bs.simulator.federation import Effort, VirtualFederation
from tests.unit.federations import MB, limits, project, tape_files, workload

SECONDS = 20


def efforts(sites: int, stations: int, files: int, seconds: float = SECONDS) -> tuple[Effort, Effort]:
    """Return that of the parent, and of a site's broker. A site's stations want random halves of the same 50 tapes."""
    federation, on_tape = VirtualFederation(limits(wan={"rate": 10 * MB * sites})), tape_files(2 * files, 50, size=MB)
    for site in range(sites):
        federation.add_site(f"site{site}", limits(drives={"drives": 4}, lan={"rate": 20 * MB}))
    for number in range(sites * stations):
        name, group = f"s{number}", "abc"[number % 3]
        work = workload(project(random.Random(number).sample(on_tape, files), group=group), shares={group: 1})
        federation.add_station(f"site{number % sites}", name, work, ("drives", "lan", "wan"))
        # One after the other, since each card that joins is news to all.
        wallet, cards = federation.stations[name].wallet, {name: {"address": name.ljust(200, ".")}}
        federation.clock.at(seconds * number / (sites * stations), setattr, wallet, "cards", cards)
    federation.run(until=seconds)
    assert all(station.is_at_work for station in federation.stations.values())
    return federation.parent.effort, federation.sites["site0"].effort


def run() -> None:
    print("sites  stations at each  files of each: messages, kB and CPU ms a second of the parent | of a site's broker")
    for shape in ((10, 10, 500), (10, 10, 5000), (1, 10, 500), (1, 100, 500), (100, 1, 500)):
        cells = (
            f"{e.messages / SECONDS:6.0f} {e.bytes / SECONDS / 1000:6.0f} {e.seconds / SECONDS * 1000:6.1f}"
            for e in efforts(*shape)
        )
        print("{:5} {:5} {:6}: ".format(*shape), " | ".join(cells), flush=True)


if __name__ == "__main__":
    run()
