"""What a broker tells all its children alike: the limits, who competes for them, and the stations' cards."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from msgspec.structs import replace

from samrm_bs.broker import messages as b
from samrm_bs.broker.charging import Charging


@dataclass(eq=False)
class Child:
    name: str
    heard: float
    up_to: dict[b.Flow, float] = field(default_factory=dict)
    granted: dict[b.Flow, float] = field(default_factory=lambda: defaultdict(float))
    tapes: list[b.TapeWants] = field(default_factory=list)
    cards: dict[str, b.Card] = field(default_factory=dict)
    revoked: dict[b.Tape, tuple[int, float]] = field(default_factory=dict)  # by which grant, and when
    told: b.Grant = field(default_factory=b.Grant)  # the latest of each part
    told_at: float = -math.inf

    def is_gone(self, now: float) -> bool:
        """One that speaks but does not listen would keep its drives for ever."""
        return now - min([self.heard, *(at for _, at in self.revoked.values())]) > b.EXPIRY

    def grant(self, now: float, amounts: list[tuple[b.Flow, float]], latest: b.Grant) -> b.Grant | None:
        """Return the bytes, and the parts of `latest` that it has yet to hear."""
        told, grant = self.told, b.Grant(self.told.serial + 1, amounts)
        changes = [part for part in _PARTS if getattr(latest, part) is not getattr(told, part)]
        changes = [part for part in changes if getattr(latest, part) != getattr(told, part)]
        if not (amounts or changes or now - self.told_at >= b.HEARTBEAT):
            self.told = replace(latest, serial=told.serial)
            return None
        for part in changes:
            setattr(grant, part, getattr(latest, part))
        if grant.directory is not None and told.directory:
            names = told.directory | grant.directory
            cards, known = grant.directory, told.directory
            grant.directory = {name: cards.get(name) for name in names if cards.get(name) != known.get(name)}
        for tape in set(told.permitted or ()) - set(latest.permitted or ()):
            self.revoked[tape] = (grant.serial, self.revoked.get(tape, (0, now))[1])
        self.told, self.told_at = replace(latest, serial=grant.serial), now
        return grant


_PARTS = ("permitted", "mounted", "federation", "directory")


def with_rivals(limits: dict[str, b.Limit], children: Collection[Child], charging: Charging) -> dict[str, b.Limit]:
    rivals: dict[str, Counter[b.Claimant]] = defaultdict(Counter)
    for child in children:
        flows = {*child.up_to, *(b.Flow(asked.route, want.claimant) for asked in child.tapes for want in asked.wants)}
        for name, claimant in {(name, charging.as_seen_here(flow.claimant)) for flow in flows for name in flow.route}:
            rivals[name][claimant] += 1
    return {name: replace(limit, rivals=tuple(sorted(rivals[name].items()))) for name, limit in limits.items()}


def reduced(limit: b.Limit, children: int) -> b.Limit:
    """All children together stay within a limit when none has a broker. Each keeps one drive, to go on at all."""
    part = limit.reduced / children
    return replace(limit, reduced=max(1, math.floor(part)) if limit.kind == "drives" else part)
