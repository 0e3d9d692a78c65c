"""The station's side of its broker: which volumes may be read, and how fast bytes may move."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from samrm_bs.broker import messages as b
from samrm_bs.broker.charging import Charging, claimant_of
from samrm_bs.broker.steering import Steering
from samrm_bs.broker.uplink import UNKNOWN_RATE, Uplink, Way
from samrm_bs.broker.wallet import Bill
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.messages import Owner
from samrm_bs.policy.model import Volume
from samrm_bs.policy.shares import Shares
from samrm_bs.station.books import Books
from samrm_bs.stores.meter import Spend

LEAST_PART = 0.05  # that is expected behind more urgent work, which will end some time
TIME_ON_WANTS = 0.05


class Permits:
    def __init__(
        self, books: Books, policy: Policy, settle: Callable[[], None], is_down: Callable[[str], bool]
    ) -> None:
        """`is_down` is asked about a store."""
        self._is_down = is_down
        self.uplink: Uplink | None = None
        self._books = books
        self._policy = policy
        self._settle = settle
        self._routes = {name: tuple(store.uses) for name, store in books.config.stores.items() if store.uses}
        self._paying: dict[asyncio.Event, Volume] = {}
        self._wants_due = 0.0
        self._has_changed = True
        settings = books.config.station
        if settings.broker:
            name = settings.name or f"station-{books.station.id}"
            way = Way(settings.broker, settings.ticket, name, books.station.id, settings.state_dir)
            uses = {f"[stores.{store}]": route for store, route in self._routes.items()}
            self.uplink = Uplink(way, uses, self._ask, self._granted)
            self.uplink.wallet.cards = {self.uplink.name: {"id": books.station.id}}
            self._steering = Steering(policy, self.uplink.wallet, self.uplink.name, self._routes)
            books.events += self._steering.events()

    def policy_has_changed(self) -> None:
        if self.uplink and self._routes and not self._has_changed:
            self._has_changed = True
            if not self.uplink.wallet.tapes:
                self.uplink.wake()

    def pace(self, route: b.Route, owner: Owner, volume: Volume) -> Spend | None:
        """Return what a transfer must await before it moves so many bytes."""
        limits = self.uplink.wallet.limits if self.uplink else {}
        if not (self.uplink and (links := b.links_of(route, limits))):
            return None
        flow = b.Flow(links, claimant_of(owner, self._policy.rules))
        rate = min(limits[name].amount if name in limits else UNKNOWN_RATE for name in links)
        return Spend(flow, rate, partial(self._spend, self.uplink, links, flow.claimant, volume))

    async def _spend(self, uplink: Uplink, route: b.Route, claimant: b.Claimant, volume: Volume, amount: float) -> None:
        while amount >= 1:
            is_leaving = not volume.is_permitted and volume.name is not None
            flow = b.Flow(b.links_of(route, uplink.wallet.limits), b.LEAVING if is_leaving else claimant)
            purse, woken = uplink.wallet.purse(flow), asyncio.Event()
            purse.charge(bill := Bill(amount, woken.set))
            if len(purse.bills) == 1:
                uplink.wake()
            self._paying[woken] = volume
            try:
                await woken.wait()
            finally:
                del self._paying[woken]
                bill.on_paid, amount = None, bill.owed

    def _ask(self) -> None:
        began = time.monotonic()
        if self._has_changed and began >= self._wants_due:
            self._has_changed = False
            self._steering.ask([name for name in self._routes if self._is_down(name)])
            self._wants_due = began + (time.monotonic() - began) / TIME_ON_WANTS

    def _granted(self) -> None:
        self._has_changed = True
        if events := self._steering.events():
            self._wants_due = 0.0  # the next report confirms this grant, so it must be fresh
            self._books.events += events
            self._settle()
            for woken, volume in self._paying.items():
                if not volume.is_permitted:
                    woken.set()

    def expected(self, kind: str, route: b.Route, owner: Owner) -> float | None:
        """Return the bytes a second, or the drives, that the tightest resource of a route would give new work."""
        if self.uplink is None:
            return None
        wallet, claimant = self.uplink.wallet, claimant_of(owner, self._policy.rules)
        own = [flow.route for flow, purse in wallet.purses.items() if flow.claimant == claimant and purse.wanted >= 1]
        own += [asked.route for asked in wallet.tapes if any(want.claimant == claimant for want in asked.wants)]
        limits = ((name, limit) for name, limit in wallet.limits.items() if name in route and limit.kind == kind)
        parts = (
            limit.reduced if self.uplink.trouble else limit.amount * _part(claimant, limit, any(name in r for r in own))
            for name, limit in limits
        )
        return min(parts, default=None)

    def notes(self, stores: set[str | None]) -> list[str]:
        if self.uplink is None or not (routes := [self._routes[name] for name in self._routes if name in stores]):
            return []
        if self.uplink.trouble:
            return [f"Files come at a reduced rate, without the broker: {self.uplink.trouble}."]
        waiting = {name for flow, purse in self.uplink.wallet.purses.items() if purse.bills for name in flow.route}
        full = sorted(waiting.intersection(name for route in routes for name in route))
        lines = [f"Transfers get their share of {', '.join(full)} from the broker, and wait for more."] * bool(full)
        used = (store for name, store in self._policy.cache.stores.items() if name in stores)
        blind = [store.name for store in used if store.permitted is not None and None in store.volumes]
        return lines + [f"The broker cannot count the drives or mounts of {name}'s unknown tapes." for name in blind]


def _part(claimant: b.Claimant, limit: b.Limit, is_drawing: bool) -> float:
    """A station that `is_drawing` for this claimant already is not its own rival."""
    charging = Charging({}, {})
    shares = Shares(charging.rules, "links")
    rivals = [rival for rival, count in limit.rivals for _ in range(count - (is_drawing and rival == claimant))]
    accounts = [shares.account(charging.owner(one, str(n))) for n, one in enumerate((*rivals, claimant))]
    for account in accounts:
        account.demand = 1.0
    shares.observe(0.0, 1.0)
    shares.divide(1.0)
    return max(accounts[-1].grant, LEAST_PART)
