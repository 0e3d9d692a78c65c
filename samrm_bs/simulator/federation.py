"""Stations and brokers in virtual time. A site's stations share a library and a broker, and all sites a parent."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from samrm_bs import wire
from samrm_bs.broker import messages as b
from samrm_bs.broker.allocator import Allocator
from samrm_bs.broker.charging import Charging, claimant_of
from samrm_bs.broker.steering import Steering
from samrm_bs.broker.wallet import Bill, Wallet
from samrm_bs.policy import messages as m
from samrm_bs.simulator.clock import Clock
from samrm_bs.simulator.library import VirtualLibrary
from samrm_bs.simulator.site import STORE, VirtualSite
from samrm_bs.simulator.workload import File, Workload


@dataclass
class Effort:
    """What a broker had to do."""

    messages: int = 0
    bytes: int = 0
    seconds: float = 0.0


@dataclass
class VirtualBroker:
    allocator: Allocator
    wallet: Wallet | None
    children: dict[str, "VirtualBroker | VirtualStation"] = field(default_factory=dict)
    cut_off: set[str] = field(default_factory=set)
    effort: Effort = field(default_factory=Effort)

    def exchange(self, now: float) -> None:
        reports = {name: child.report(now) for name, child in self.children.items() if name not in self.cut_off}
        began = time.process_time()
        for name, report in reports.items():
            self.allocator.hear(now, name, report)
        grants = self.allocator.tick(now)
        self.effort.seconds += time.process_time() - began
        self.effort.messages += len(reports) + len(grants)
        self.effort.bytes += len(wire.encode([reports, grants]))
        for name, grant in grants.items():
            if name not in self.cut_off:
                self.children[name].receive(grant)

    def report(self, now: float) -> b.Report:
        assert self.wallet
        self.exchange(now)
        return self.wallet.report(now)

    def receive(self, grant: b.Grant) -> None:
        assert self.wallet
        self.wallet.receive(grant)


class VirtualStation(VirtualSite):
    """A file crosses its links once the tape has been read."""

    def __init__(self, name: str, work: Workload, route: b.Route, clock: Clock, library: VirtualLibrary) -> None:
        super().__init__(work, clock, library)
        self.moved: list[tuple[float, m.Owner, int]] = []
        self.wallet = Wallet()
        self._route = route
        self._steering = Steering(self.policy, self.wallet, name, {STORE: route})
        self._has_changed = True
        self.policy.handle(0.0, [m.DrivesPermitted(STORE, frozenset() if route else None, work.library.drives)])

    def report(self, now: float) -> b.Report:
        if self._has_changed:
            self._has_changed = False
            self._steering.ask()
        return self.wallet.report(now)

    def receive(self, grant: b.Grant) -> None:
        self.wallet.receive(grant)
        self._has_changed |= grant.mounted is not None
        if events := self._steering.events():
            self._tell(*events)

    def _tell(self, *events: m.Event) -> None:
        self._has_changed = True
        super()._tell(*events)

    def _staged(self, file: File, drive: int) -> None:
        owner = next(unit.project.owner for unit in self.policy.cache.files[file.name].units)
        arrive = partial(self._arrived, file, drive, owner)
        if links := b.links_of(self._route, self.wallet.limits):
            flow = b.Flow(links, claimant_of(owner, self.policy.rules))
            self.wallet.purse(flow).charge(Bill(file.bytes, partial(self.clock.after, 0, arrive)))
        else:
            arrive()

    def _arrived(self, file: File, drive: int, owner: m.Owner) -> None:
        self.moved.append((self.clock.now, owner, file.bytes))
        super()._staged(file, drive)


class VirtualFederation:
    def __init__(self, limits: dict[str, b.Limit]) -> None:
        self.clock = Clock()
        self.parent = VirtualBroker(Allocator(limits, Charging({}, {})), None)
        self.sites: dict[str, VirtualBroker] = {}
        self.libraries: dict[str, VirtualLibrary] = {}
        self.stations: dict[str, VirtualStation] = {}

    def add_site(self, name: str, limits: dict[str, b.Limit]) -> None:
        wallet = Wallet()
        self.sites[name] = self.parent.children[name] = VirtualBroker(
            Allocator(limits, Charging({}, {}), wallet), wallet
        )
        self.parent.exchange(self.clock.now)  # so that it knows its parent before a station joins

    def add_station(self, site: str, name: str, work: Workload, uses: b.Route) -> None:
        if site not in self.libraries:
            self.libraries[site] = VirtualLibrary(work.library, self.clock)
        station = VirtualStation(name, work, uses, self.clock, self.libraries[site])
        self.stations[name] = self.sites[site].children[name] = station
        station.begin()

    def run(self, until: float, watch: Callable[[], None] = lambda: None) -> None:
        """Go on until that time, or until all work is done. `watch` is called at each tick."""

        def tick() -> None:
            self.parent.exchange(self.clock.now)
            watch()
            self.clock.after(b.TICK, tick)

        tick()
        self.clock.run(lambda: self.clock.now < until and self.is_at_work)

    @property
    def is_at_work(self) -> bool:
        return any(station.is_at_work for station in self.stations.values())
