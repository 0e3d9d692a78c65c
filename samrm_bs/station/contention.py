"""When a newcomer's work would begin and end, if a resource goes on being divided as the policy divides it."""

import math
from collections import defaultdict
from typing import NamedTuple

from samrm_bs.policy.messages import Owner
from samrm_bs.policy.rules import Rules
from samrm_bs.policy.shares import Shares
from samrm_bs.policy.slots import MUCH_NEARER_ITS_END

SHORTEST_STEP = 0.02  # of the time so far, so that a thousand rivals do not take a thousand steps


class Work(NamedTuple):
    owner: Owner
    amount: float  # such as seconds of one slot
    width: float  # the most of the resource that it can use at once


class Span(NamedTuple):
    start: float
    end: float


def span(rules: Rules, resource: str, capacity: float, own: Work, rivals: list[Work], overtakes: bool = True) -> Span:
    """Of one user's projects the shortest goes first, but a newcomer `overtakes` only those that are much longer."""
    if own.amount <= 0:
        return Span(0.0, 0.0)
    own_rank = own.amount / MUCH_NEARER_ITS_END if overtakes else math.inf
    works = sorted((work for work in rivals if work.amount > 0), key=lambda work: work.amount)
    mine = sum(work.amount <= own_rank for work in works)
    works.insert(mine, own)
    left = {place: work.amount for place, work in enumerate(works)}
    shares, now, start = Shares(rules, resource), 0.0, math.inf
    while mine in left:
        rates = _rates(shares, capacity, {place: works[place] for place in left})
        if mine in rates:
            start = min(start, now)
        step = min(left[place] / rate for place, rate in rates.items())
        step = max(step, SHORTEST_STEP * max(now, own.amount / own.width))
        step = min(step, left[mine] / rates[mine]) if mine in rates else step
        for place, rate in rates.items():
            left[place] -= rate * step
            if left[place] <= 1e-9 * works[place].amount:
                del left[place]
        now += step
    return Span(start, now)


def _rates(shares: Shares, capacity: float, works: dict[int, Work]) -> dict[int, float]:
    """Return what each gets now, leaving out those that get nothing."""
    shares.clear()
    for work in works.values():
        shares.account(work.owner).demand += work.width
    shares.observe(0.0, 1.0)
    shares.divide(capacity)
    rates, given = {}, defaultdict[Owner, float](float)
    for place, work in works.items():
        rate = min(work.width, shares.account(work.owner).grant - given[work.owner])
        if rate > 1e-9 * min(capacity, work.width):
            rates[place] = rate
            given[work.owner] += rate
    return rates
