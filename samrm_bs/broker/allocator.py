"""One broker's decisions: reports in, grants out. It has no I/O and no clock."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import partial

from msgspec.structs import replace

from samrm_bs.broker import links
from samrm_bs.broker import messages as b
from samrm_bs.broker.charging import Charging
from samrm_bs.broker.library import Demand, Library, Reader
from samrm_bs.broker.news import Child, reduced, with_rivals
from samrm_bs.broker.wallet import Wallet

SAVED_SECONDS = 3 * b.TICK  # of a link that was not used, so that a late tick loses nothing
TAPES_EVERY = 0.25


class Allocator:
    def __init__(self, limits: dict[str, b.Limit], charging: Charging, parent: Wallet | None = None) -> None:
        self.limits = limits
        self.children: dict[str, Child] = {}
        self.lineage: list[tuple[str, str]] = []  # itself, if it is a real broker
        self.expected_children = 1
        self.moved: Counter[str] = Counter()  # bytes granted, by link
        self.libraries: dict[str, Library] = {}
        self._robots: dict[str, set[str]] = defaultdict(set)  # by library
        self._charging = charging
        self._parent = parent
        self._pots = dict.fromkeys(limits, 0.0) | {name: 1.0 for name in limits if limits[name].kind == "mounts"}
        self._ticked_at: float | None = None
        self._tapes_due = self._news_due = -math.inf
        self._parents_tapes: tuple[set[b.Tape], set[b.Tape]] = (set(), set())
        self._parents_news: tuple[object, ...] = ()
        self._permits: dict[str, list[b.Tape]] = {}
        self._news = b.Grant(mounted=[])

    def hear(self, now: float, name: str, report: b.Report) -> None:
        if name not in self.children:
            self.children[name], self._news_due = Child(name, now), now
        child = self.children[name]
        child.heard, child.up_to = now, dict(report.up_to)
        if report.tapes is not None:
            child.tapes, self._tapes_due = report.tapes, now
        if report.cards is not None:
            child.cards, self._news_due = report.cards, now
        for tape in [tape for tape, (serial, _) in child.revoked.items() if serial <= report.seen]:
            del child.revoked[tape]
            self._tapes_due = now

    def drop(self, name: str) -> None:
        if self.children.pop(name, None):
            self._permits.pop(name, None)
            self._tapes_due = self._news_due = -math.inf

    def card_of(self, station: str) -> b.Card:
        return (self._news.directory or {}).get(station) or {}

    @property
    def is_idle(self) -> bool:
        return not any(child.up_to or child.tapes for child in self.children.values())

    def tick(self, now: float) -> dict[str, b.Grant]:
        """Return the grants to send. A child that has been silent too long is forgotten, and its share returns."""
        for child in [child for child in self.children.values() if child.is_gone(now)]:
            self.drop(child.name)
        self._fill_pots(now)
        amounts = self._divide_links()
        parents_tapes = (self._parent.permitted, self._parent.mounted) if self._parent else self._parents_tapes
        if now >= self._tapes_due or parents_tapes != self._parents_tapes:
            self._tapes_due, self._parents_tapes = now + TAPES_EVERY, parents_tapes
            self._divide_drives(now)
        parents_news = (self._parent.federation, self._parent.directory) if self._parent else ()
        if now >= self._news_due or parents_news != self._parents_news:
            self._news_due, self._parents_news = now + b.HEARTBEAT, parents_news
            self._gather_news()
        grants = {
            name: child.grant(now, amounts[name], replace(self._news, permitted=self._permits.get(name, [])))
            for name, child in self.children.items()
        }
        return {name: grant for name, grant in grants.items() if grant}

    def use(self) -> dict[str, dict[str, object]]:
        found: dict[str, dict[str, object]] = {}
        for name, limit in self.limits.items():
            libraries = [library for at, library in self.libraries.items() if name == at or name in self._robots[at]]
            total = self.moved[name] if limit.kind == "rate" else sum(library.mounts for library in libraries)
            volumes = sorted(volume for library in libraries for volume in library.visits)
            found[name] = {"kind": limit.kind, "limit": limit.amount, "total": total, "volumes": volumes}
        return found

    def _fill_pots(self, now: float) -> None:
        seconds, self._ticked_at = b.TICK if self._ticked_at is None else now - self._ticked_at, now
        for name, limit in self.limits.items():
            most = limit.amount * SAVED_SECONDS + (limit.kind == "mounts")
            self._pots[name] = min(self._pots.get(name, 0.0) + limit.amount * seconds, most)

    def _divide_links(self) -> dict[str, list[tuple[b.Flow, float]]]:
        pots: dict[Hashable, float] = dict(self._pots.items())
        known = (self._parent.limits if self._parent else {}) | self.limits
        claims: dict[tuple[Child, b.Flow], links.Claim] = {}
        above: dict[b.Flow, list[links.Claim]] = defaultdict(list)
        for child in self.children.values():
            for number, (flow, up_to) in enumerate(child.up_to.items()):
                owner = self._charging.owner(flow.claimant, f"{child.name} {number}")
                own = tuple(name for name in b.links_of(flow.route, self.limits) if name in self.limits)
                claim = claims[child, flow] = links.Claim(owner, own, max(0.0, up_to - child.granted[flow]))
                if rest := tuple(name for name in b.links_of(flow.route, known) if name not in self.limits):
                    upper = b.Flow(rest, flow.claimant)
                    pots[upper] = self._parent.purse(upper).stock if self._parent else 0.0
                    claim.pots += (upper,)
                    above[upper].append(claim)
        links.divide(pots, claims.values(), self._charging.rules)
        self._pots = {name: pots[name] for name in self._pots}
        for upper, purse in self._parent.purses.items() if self._parent else ():
            purse.spend(sum(claim.granted for claim in above[upper]))
            purse.waiting = sum(claim.wanted - claim.granted for claim in above[upper])
        amounts = defaultdict(list)
        for (child, flow), claim in claims.items():
            if claim.granted:
                child.granted[flow] += claim.granted
                amounts[child.name].append((flow, claim.granted))
                for name in flow.route:
                    self.moved[name] += int(claim.granted)
        return amounts

    def _divide_drives(self, now: float) -> None:
        demands = {name: Demand() for name in self.libraries}
        permits: dict[str, set[b.Tape]] = defaultdict(set)
        passed_up = []
        for child in self.children.values():
            for asked in child.tapes:
                if asked.route[0] in self.limits:
                    self._add_demand(demands.setdefault(asked.route[0], Demand()), child, asked)
                elif self._parent:
                    passed_up.append(asked)
                    permits[child.name] |= {(asked.route[0], w.volume) for w in asked.wants} & self._parent.permitted
        for library, demand in demands.items():
            for name, volumes in self._decide(now, library, demand).items():
                permits[name].update((library, volume) for volume in volumes)
        self._permits = {name: sorted(tapes) for name, tapes in permits.items()}
        mounted = {(name, volume) for name, library in self.libraries.items() for volume in library.visits}
        self._news.mounted = sorted(mounted | self._parents_tapes[1])
        if self._parent:
            self._parent.tapes = passed_up

    def _decide(self, now: float, library: str, demand: Demand) -> dict[str, set[str]]:
        if library not in self.libraries:
            limit = self.limits[library]
            self.libraries[library] = Library(limit.amount if limit.kind == "drives" else math.inf, self._charging)
        for child in self.children.values():
            doubtful = (*child.revoked, *(child.told.permitted or ()))
            demand.in_doubt.update(volume for at, volume in doubtful if at == library)
        return self.libraries[library].decide(now, demand, partial(self._may_mount, library))

    def _add_demand(self, demand: Demand, child: Child, asked: b.TapeWants) -> None:
        robots = (name for name in asked.route if name in self.limits and self.limits[name].kind == "mounts")
        self._robots[asked.route[0]].update(robots)
        demand.most[child.name] += asked.most
        demand.mount_seconds = min(demand.mount_seconds, asked.mount_seconds)
        for want in asked.wants:
            owner = self._charging.owner(want.claimant, child.name)
            demand.readers[want.volume].append(Reader(owner, self._charging.priority(owner), want))
            if want.is_hungry:
                demand.lines[owner].append(want.volume)

    def _may_mount(self, library: str) -> bool:
        robots = self._robots[library]
        if any(self._pots[name] < 1 for name in robots):
            self._tapes_due = -math.inf
            return False
        for name in robots:
            self._pots[name] -= 1
        return True

    def _gather_news(self) -> None:
        count = max(self.expected_children, len(self.children))
        above = self._parent.federation if self._parent else b.Federation({}, [], is_complete=True)
        higher = {name: replace(limit, height=limit.height + 1) for name, limit in above.limits.items()}
        known = higher | with_rivals(self.limits, self.children.values(), self._charging)
        limits = {name: reduced(limit, count) for name, limit in known.items()}
        self._news.federation = b.Federation(limits, self.lineage + above.lineage, above.is_complete)
        own = {name: card for child in reversed(self.children.values()) for name, card in child.cards.items()}
        if (directory := (self._parent.directory if self._parent else {}) | own) != self._news.directory:
            self._news.directory = {**directory}  # otherwise the same object saves each child a comparison
        if self._parent:
            self._parent.cards = own


def stand_in(federation: b.Federation) -> Allocator:
    """Return what takes the place of a broker that cannot be reached."""
    known = {name: b.Limit(limit.kind, limit.reduced, limit.reduced) for name, limit in federation.limits.items()}
    return Allocator(known, Charging({}, {}))
