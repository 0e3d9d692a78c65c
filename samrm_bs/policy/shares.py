"""One allocator for slots, cache and drive time: by mode, then by group, then equally by user."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from samrm_bs.policy.messages import Owner
from samrm_bs.policy.rules import Bounds, GroupRule, ModeRule, Rules

MEMORY = 20  # a debt fades over this many times the horizon in which it is to be repaid
STEEPEST_LEAN = 1.0  # so that a debtor is slowed, not stopped


@dataclass(eq=False, slots=True)
class Account:
    name: str
    weight: float = 1.0
    priority: int = 0
    parent: Account | None = None
    children: dict[str, Account] = field(default_factory=dict)
    least: float = 0.0
    most: float = math.inf
    using: float = 0.0
    demand: float = 0.0  # what it would use if it were alone
    fair: float = 0.0  # its rightful part of what is in use now
    debt: float = 0.0  # use beyond that, summed over time
    grant: float = 0.0

    def lineage(self) -> Iterator[Account]:
        account: Account | None = self
        while account is not None and account.parent is not None:
            yield account
            account = account.parent


class Shares:
    """Set `using` and `demand` on the users' accounts, call `observe`, and then `divide`."""

    def __init__(self, rules: Rules, resource: str, whole_numbers: bool = False) -> None:
        self.root = Account("site")
        self.users: dict[Owner, Account] = {}
        self._rules = rules
        self._resource = resource
        self._whole_numbers = whole_numbers
        self._groups: dict[str, list[Account]] = {}  # one account in each mode that the group uses
        self._horizon = 1.0

    def account(self, owner: Owner) -> Account:
        if owner not in self.users:
            mode_rule = self._rules.modes.get(owner.mode, ModeRule())
            mode = _child(self.root, owner.mode, mode_rule.weight, mode_rule.priority)
            is_new = owner.group not in mode.children
            group = _child(mode, owner.group, self._rules.groups.get(owner.group, GroupRule()).share)
            if is_new:
                self._groups.setdefault(owner.group, []).append(group)
            self.users[owner] = _child(group, owner.user)
        return self.users[owner]

    def bounds(self, group: str) -> Bounds:
        rule = self._rules.groups.get(group)
        return rule.bounds.get(self._resource, Bounds()) if rule else Bounds()

    def accounts_of_groups(self) -> Iterator[Account]:
        return (account for accounts in self._groups.values() for account in accounts)

    def clear(self) -> None:
        for account in self.users.values():
            account.using = account.demand = 0.0

    def observe(self, seconds: float, horizon: float) -> None:
        """Book the last `seconds`. Using what nobody else wanted is no debt, so an idle share is lent for free."""
        self._horizon = horizon
        self._add_up()
        self.root.fair = self.root.using
        self._book(self.root, seconds, math.exp(-seconds / (MEMORY * horizon)))

    def divide(self, total: float) -> None:
        """Set each account's grant, leaning so that debts are repaid."""
        self.root.grant = min(total, self.root.demand)
        self._grant(self.root)

    def in_turn(
        self, committed: Mapping[Account, float], held: Mapping[Account, int], parent: Account | None = None
    ) -> Iterator[Account]:
        """Yield the users' accounts that may have one more of what cannot be split, the one owed most first."""

        def turn(account: Account) -> tuple[bool, int, float]:
            owing = account.debt + committed[account]
            return held[account] >= account.least, -account.priority, owing / account.weight

        children = (parent or self.root).children.values()
        for child in sorted((a for a in children if a.demand and held[a] + 1 <= a.most), key=turn):
            yield from self.in_turn(committed, held, child) if child.children else [child]

    def _add_up(self) -> None:
        for name, accounts in self._groups.items():
            bounds = self.bounds(name)
            least, most = bounds.least, bounds.most
            # A group's bounds hold over all its modes together, and its most urgent work gets them first.
            for group in sorted(accounts, key=lambda account: -account.parent.priority if account.parent else 0):
                group.using = sum(user.using for user in group.children.values())
                group.most = most
                group.demand = min(most, sum(user.demand for user in group.children.values()))
                group.least = min(least, group.demand)
                least, most = least - group.least, most - group.demand
        for account in (*self.root.children.values(), self.root):
            children = account.children.values()
            account.using = sum(child.using for child in children)
            account.demand = sum(child.demand for child in children)
            account.least = sum(child.least for child in children)

    def _book(self, parent: Account, seconds: float, fading: float) -> None:
        children = list(parent.children.values())
        for child, fair in zip(children, apportion(parent.fair, children, lambda a: a.weight), strict=True):
            child.fair = fair
            # Each level answers for its own part only: a user is not to blame for the group's surplus.
            due = fair * parent.using / parent.fair if parent.fair else child.using
            child.debt = child.debt * fading + (child.using - due) * seconds
            if child.children:
                self._book(child, seconds, fading)

    def _grant(self, parent: Account) -> None:
        children = list(parent.children.values())
        amounts = apportion(parent.grant, children, self._leaning_weight)
        if self._whole_numbers:
            amounts = _rounded(amounts, [child.debt / self._horizon for child in children])
        for child, amount in zip(children, amounts, strict=True):
            child.grant = amount
            if child.children:
                self._grant(child)

    def _leaning_weight(self, account: Account) -> float:
        owed = account.debt / (self._horizon * max(account.fair, 1e-9))
        return account.weight * math.exp(-min(max(owed, -STEEPEST_LEAN), STEEPEST_LEAN))


def _child(parent: Account, name: str, weight: float = 1.0, priority: int = 0) -> Account:
    if name not in parent.children:
        parent.children[name] = Account(name, weight, priority, parent)
    return parent.children[name]


def apportion(total: float, accounts: Sequence[Account], weight: Callable[[Account], float]) -> list[float]:
    """Meet guarantees, then priorities in turn, and within one priority go by weight. Nobody gets beyond demand."""
    if len(accounts) == 1:
        return [min(total, accounts[0].demand)]
    guaranteed = sum(account.least for account in accounts)
    if guaranteed >= total:
        return [account.least * total / guaranteed if guaranteed else 0.0 for account in accounts]
    amounts = {account: account.least for account in accounts}
    left = total - guaranteed
    for priority in sorted({account.priority for account in accounts}, reverse=True):
        weights = {a: weight(a) for a in accounts if a.priority == priority and a.demand > a.least}
        level = _water_level(left, weights)
        for account, share in weights.items():
            amounts[account] = min(max(level * share, account.least), account.demand)
            left -= amounts[account] - account.least
    return list(amounts.values())


def _water_level(extra: float, weights: dict[Account, float]) -> float:
    """Return the amount for each unit of weight at which `extra` is used up, on top of the guarantees."""
    steps = [(account.least / weight, weight) for account, weight in weights.items()]
    steps += [(account.demand / weight, -weight) for account, weight in weights.items()]
    level = rising = 0.0
    for at, change in sorted(steps):
        needed = (at - level) * rising
        if needed > 0 and needed >= extra:
            return level + max(extra, 0.0) / rising
        extra, level, rising = extra - needed, at, rising + change
    return math.inf


def _rounded(amounts: list[float], debts: list[float]) -> list[float]:
    """Keep the sum. What cannot be split goes to those who are owed most, so it goes round over time."""
    whole = [float(math.floor(amount + 1e-6)) for amount in amounts]
    broken = [place for place, amount in enumerate(amounts) if amount - whole[place] > 1e-6]
    broken.sort(key=lambda place: debts[place] - (amounts[place] - whole[place]))
    for place in broken[: round(sum(amounts) - sum(whole))]:
        whole[place] += 1
    return whole
