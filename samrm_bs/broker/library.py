"""Which volumes one tape library has open. Every child that wants one may read it, so one mount serves all."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from samrm_bs.broker.charging import Charging
from samrm_bs.broker.messages import TapeWant
from samrm_bs.policy.messages import Owner
from samrm_bs.policy.outlook import SHORTEST_PATIENCE
from samrm_bs.policy.recall import MOUNTS_PER_TURN
from samrm_bs.policy.shares import Account, Shares

SHORTEST_IDLE = 1.0


@dataclass(slots=True)
class Reader:
    owner: Owner
    priority: int
    want: TapeWant

    @property
    def is_active(self) -> bool:
        return self.want.is_hungry or self.want.is_busy


@dataclass
class Demand:
    """All that the children want of one library."""

    readers: dict[str, list[Reader]] = field(default_factory=lambda: defaultdict(list))
    lines: dict[Owner, list[str]] = field(default_factory=lambda: defaultdict(list))  # hungry, most pressing first
    most: Counter[str] = field(default_factory=Counter)  # by child
    in_doubt: set[str] = field(default_factory=set)  # a child has yet to confirm that it has stopped
    mount_seconds: float = math.inf


@dataclass(slots=True)
class Visit:
    began: float
    worked_at: float
    is_ending: bool = False


class Library:
    def __init__(self, drives: float, charging: Charging) -> None:
        self.visits: dict[str, Visit] = {}
        self.mounts = 0
        self._drives = drives
        self._shares = Shares(charging.rules, "drives")
        self._priority = charging.priority
        self._decided_at: float | None = None

    def decide(self, now: float, demand: Demand, may_mount: Callable[[], bool]) -> dict[str, set[str]]:
        """Return the volumes that each child may read."""
        self._book(now, demand)
        self._follow(now, demand)
        self._make_way(now, demand)
        while len(self.visits) < self._drives and (volume := self._choose(demand)) is not None and may_mount():
            self.visits[volume] = Visit(now, now)
            self.mounts += 1
        self._note_use(demand)
        permits = defaultdict(set)
        for volume, visit in self.visits.items():
            for reader in () if visit.is_ending else _foremost(demand.readers[volume]):
                permits[reader.owner.user].add(volume)
        return permits

    def _book(self, now: float, demand: Demand) -> None:
        seconds, self._decided_at = now - (now if self._decided_at is None else self._decided_at), now
        self._shares.observe(seconds, max(SHORTEST_PATIENCE, 10 * min(demand.mount_seconds, 600)))
        self._note_use(demand)

    def _note_use(self, demand: Demand) -> None:
        """A shared drive is split among those who read from it."""
        shares = self._shares
        shares.clear()
        for owner, volumes in demand.lines.items():
            shares.account(owner).demand = sum(volume not in self.visits for volume in volumes)
        for volume in self.visits:
            owners = {reader.owner for reader in _foremost(demand.readers[volume])}
            for account in map(shares.account, owners):
                account.using += 1 / len(owners)
                account.demand += 1
        shares.observe(0.0, SHORTEST_PATIENCE)

    def _follow(self, now: float, demand: Demand) -> None:
        for volume, readers in demand.readers.items():
            if any(reader.want.is_busy for reader in readers):  # perhaps from before an outage
                self.visits.setdefault(volume, Visit(now, now)).worked_at = now
        for volume, visit in list(self.visits.items()):
            is_over = visit.is_ending or not demand.readers[volume]
            if is_over and visit.worked_at < now and volume not in demand.in_doubt:
                del self.visits[volume]

    def _make_way(self, now: float, demand: Demand) -> None:
        waiting: dict[str, int] = {}
        reading = self._reading(demand)
        for owner in sorted(demand.lines, key=self._priority):
            # Its station gives up lesser work for the closed volumes that it could begin at once.
            priority, closed = self._priority(owner), [name for name in demand.lines[owner] if name not in self.visits]
            own = sum(highest >= priority for highest in reading[owner.user].values())
            waiting.update(dict.fromkeys(closed[: max(0, demand.most[owner.user] - own)], priority))
        going_on = {volume: visit for volume, visit in self.visits.items() if not visit.is_ending}
        free = self._drives - len(going_on)
        unserved = sorted(waiting.values(), reverse=True)[int(min(max(free, 0), len(waiting))) :]
        for volume in sorted(going_on, key=lambda volume: _loss(demand.readers[volume])):
            if free < 0 or (unserved and self._must_yield(now, volume, unserved[0], demand)):
                going_on[volume].is_ending = True
                free, unserved = free + 1, unserved[free >= 0 :]

    def _reading(self, demand: Demand) -> dict[str, dict[str, int]]:
        """Return each child's open volumes, with the priority of its most urgent work on each."""
        found: dict[str, dict[str, int]] = defaultdict(dict)
        for volume in self.visits:
            for reader in sorted(demand.readers[volume], key=lambda reader: reader.priority):
                if reader.is_active:
                    found[reader.owner.user][volume] = reader.priority
        return found

    def _must_yield(self, now: float, volume: str, priority: int, demand: Demand) -> bool:
        visit, (own_priority, *_) = self.visits[volume], _loss(demand.readers[volume])
        if priority > own_priority or now - visit.worked_at > max(SHORTEST_IDLE, demand.mount_seconds):
            return True
        if now - visit.began < MOUNTS_PER_TURN * max(demand.mount_seconds, SHORTEST_IDLE):
            return False
        visit.began = now  # its turn is over, and it has another unless someone is owed the drive more
        others = [name for name in self.visits if name != volume]
        chosen = self._choose(demand, others, going_on=volume)
        return chosen not in (None, volume)

    def _choose(self, demand: Demand, open_: list[str] | None = None, going_on: str | None = None) -> str | None:
        """The account that is owed most drive time picks. Of its volumes, the one that serves most children wins."""
        committed: dict[Account, float] = defaultdict(float)
        drives: dict[Account, int] = defaultdict(int)
        reading: Counter[str] = Counter()
        for volume in self.visits if open_ is None else open_:
            owners = {reader.owner for reader in _foremost(demand.readers[volume])}
            reading.update({reader.owner.user for reader in _foremost(demand.readers[volume]) if reader.is_active})
            accounts = {account for owner in owners for account in self._shares.account(owner).lineage()}
            for account in accounts:
                drives[account] += 1
                committed[account] += MOUNTS_PER_TURN * min(demand.mount_seconds, 600) / 2 / len(owners)
        owner_of = {account: owner for owner, account in self._shares.users.items()}
        for account in self._shares.in_turn(committed, drives):
            owner = owner_of[account]
            if going_on and any(reader.owner == owner for reader in demand.readers[going_on]):
                return going_on
            closed = [volume for volume in demand.lines.get(owner, ()) if volume not in self.visits]
            if closed and reading[owner.user] < demand.most[owner.user]:
                return max(closed, key=lambda volume: len({reader.owner.user for reader in demand.readers[volume]}))
        return None


def _foremost(readers: list[Reader]) -> list[Reader]:
    """A more urgent reader has the drive to itself, as long as it can use it."""
    priority = max((r.priority for r in readers if r.is_active), default=0)
    return [reader for reader in readers if reader.priority >= priority]


def _loss(readers: list[Reader]) -> tuple[int, bool, float]:
    """What it would cost to end a visit; the lowest is ended first."""
    active = [reader for reader in readers if reader.is_active]
    busy = [reader.want.seconds for reader in active if reader.want.is_busy]
    return max((reader.priority for reader in active), default=0), bool(busy), sum(busy)
