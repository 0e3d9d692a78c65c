"""The forecasts that were given to users who are choosing a station.

One that its user has claimed counts as load until the project arrives, so simultaneous choices see each other.
"""

import secrets
import time
from dataclasses import dataclass, field

from samrm_bs.errors import NotFound
from samrm_bs.policy.messages import Owner
from samrm_bs.protocol import CHECKING_SECONDS, Holding, Pace, Prospect
from samrm_bs.station.records import Expectation

CLAIM_SECONDS = 60.0
MOST_FOR_A_USER = 1000


@dataclass
class Quote:
    owner: Owner
    prospect: Prospect
    places: list[Holding]
    units: int
    files: int
    ready: int  # units that need no tape
    coming: dict[str, int]  # by store: the bytes that other projects want read anyway
    pace: Pace | None
    expectation: Expectation | None = None
    made: float = field(default_factory=time.monotonic)
    claimed_until: float = 0.0


class Quotes:
    def __init__(self) -> None:
        self._by_user: dict[int, dict[str, Quote]] = {}

    def add(self, uid: int, quote: Quote) -> str:
        own, name = self._by_user.setdefault(uid, {}), secrets.token_hex(8)
        own[name] = quote
        while len(own) > MOST_FOR_A_USER or next(iter(own.values())).made < quote.made - CHECKING_SECONDS:
            del own[next(iter(own))]
        return name

    def find(self, uid: int, name: str) -> Quote:
        if name not in self._by_user.get(uid, ()):
            raise NotFound("it has forgotten its forecast, as after a restart")
        return self._by_user[uid][name]

    def redeem(self, uid: int, name: str | None) -> Expectation | None:
        quote = self._by_user.get(uid, {}).pop(name or "", None)
        return quote.expectation if quote else None

    def claimed(self) -> list[Quote]:
        now = time.monotonic()
        return [quote for own in self._by_user.values() for quote in own.values() if quote.claimed_until > now]
