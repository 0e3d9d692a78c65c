"""The permits that a station, or a broker, holds from the broker above it."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from samrm_bs.broker.messages import TICK, Card, Federation, Flow, Grant, Limit, Report, Tape, TapeWants

FIRST_ASK = 256e3
GROWTH, SLACK = 3.0, 1.25


@dataclass(slots=True)
class Bill:
    owed: float
    on_paid: Callable[[], None] | None  # None once it is withdrawn


@dataclass(slots=True)
class Purse:
    """Bytes for one flow. It holds only what it used in the last moments, so little can be spent in a burst."""

    received: float = 0.0
    stock: float = 0.0
    waiting: float = 0.0  # the bytes that would move now
    recent: float = 0.0
    bills: deque[Bill] = field(default_factory=deque)

    @property
    def wanted(self) -> float:
        return min(max(self.waiting, self.recent), GROWTH * self.recent + FIRST_ASK)

    def spend(self, amount: float) -> None:
        self.stock -= amount
        self.recent += amount

    def charge(self, bill: Bill) -> None:
        self.bills.append(bill)
        self.waiting += bill.owed
        self.pay()

    def pay(self) -> None:
        """A large bill is paid in parts, as grants come."""
        while self.bills:
            bill = self.bills[0]
            amount = min(bill.owed, self.stock) if bill.on_paid else bill.owed
            self.spend(amount if bill.on_paid else 0.0)
            self.waiting, bill.owed = self.waiting - amount, bill.owed - amount
            if bill.owed >= 1:
                return
            self.bills.popleft()
            self.waiting *= bool(self.bills)
            if bill.on_paid:
                bill.on_paid()


class Wallet:
    def __init__(self) -> None:
        self.purses: dict[Flow, Purse] = {}
        self.permitted: set[Tape] = set()
        self.mounted: set[Tape] = set()
        self.federation = Federation({}, [], is_complete=False)
        self.directory: dict[str, Card] = {}
        self.tapes: list[TapeWants] = []  # set by its user, as are the cards
        self.cards: dict[str, Card] = {}
        self.round_trip = 0.0
        self._sent = Report(-1)
        self._seen = 0
        self._aged_at: float | None = None

    @property
    def limits(self) -> dict[str, Limit]:
        return self.federation.limits

    def purse(self, flow: Flow) -> Purse:
        if flow not in self.purses:
            self.purses[flow] = Purse()
        return self.purses[flow]

    def begin_anew(self) -> None:
        """The grants of the last connection end. Volumes that are being read are claimed again."""
        for purse in self.purses.values():
            purse.received = purse.stock = 0.0
        self.permitted, self._sent, self._seen = set(), Report(-1), 0

    def receive(self, grant: Grant) -> None:
        if grant.directory is not None:
            cards = {**(self.directory if self._seen else {}), **grant.directory}
            self.directory = {name: card for name, card in cards.items() if card is not None}
        self._seen = grant.serial
        for flow, amount in grant.bytes:
            purse = self.purse(flow)
            purse.received += amount
            purse.stock += amount
            purse.pay()
        self.permitted = self.permitted if grant.permitted is None else set(grant.permitted)
        self.mounted = self.mounted if grant.mounted is None else set(grant.mounted)
        self.federation = grant.federation or self.federation

    def report(self, now: float) -> Report:
        self._age(now)
        wanting = ((flow, purse) for flow, purse in self.purses.items() if purse.wanted >= purse.stock + 0.5)
        sent, self._sent = self._sent, Report(self._seen, [], self.tapes, self.cards)
        return Report(
            self._seen,
            [(flow, purse.received + purse.wanted - purse.stock) for flow, purse in wanting],
            None if self.tapes == sent.tapes else self.tapes,
            None if self.cards == sent.cards else self.cards,
        )

    def _age(self, now: float) -> None:
        seconds, self._aged_at = 0.0 if self._aged_at is None else now - self._aged_at, now
        fading = math.exp(-seconds / (4 * TICK + 2 * self.round_trip))
        for purse in self.purses.values():
            purse.recent *= fading
            purse.stock = min(purse.stock, SLACK * max(purse.wanted, min(purse.waiting, purse.stock)))
