"""Divide bytes among transfers, each of which gets the same amount of every link on its route, or none."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from samrm_bs.policy.messages import Owner
from samrm_bs.policy.rules import Rules
from samrm_bs.policy.shares import Shares

ROUNDS, CRUMB = 3, 0.01


@dataclass(eq=False, slots=True)
class Claim:
    owner: Owner  # of this claim alone
    pots: tuple[Hashable, ...]
    wanted: float
    granted: float = 0.0


def divide(pots: dict[Hashable, float], claims: Iterable[Claim], rules: Rules) -> None:
    """Move bytes from the pots to the claims. What a claim leaves because another link is full goes round again."""
    for _ in range(ROUNDS):
        claims = [c for c in claims if c.wanted - c.granted >= CRUMB and all(pots[pot] >= CRUMB for pot in c.pots)]
        offers = {claim: claim.wanted - claim.granted for claim in claims}
        drawing: dict[Hashable, list[Claim]] = defaultdict(list)
        for claim in claims:
            for pot in claim.pots:
                drawing[pot].append(claim)
        for pot in sorted(drawing, key=pots.__getitem__):
            if sum(offers[claim] for claim in drawing[pot]) > pots[pot]:
                shares = Shares(rules, "links")
                for claim in drawing[pot]:
                    shares.account(claim.owner).demand = offers[claim]
                shares.observe(0.0, 1.0)
                shares.divide(pots[pot])
                offers.update({claim: shares.account(claim.owner).grant for claim in drawing[pot]})
        for claim, amount in offers.items():
            claim.granted += amount
            for pot in claim.pots:
                pots[pot] -= amount
