"""Between a station's policy and its wallet: wants go up, and permits for volumes come down."""

from collections.abc import Collection, Mapping

from samrm_bs.broker import messages as b
from samrm_bs.broker.charging import claimant_of
from samrm_bs.broker.wallet import Wallet
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.messages import DrivesPermitted
from samrm_bs.policy.wants import is_stalled, tape_wants


class Steering:
    def __init__(self, policy: Policy, wallet: Wallet, name: str, routes: Mapping[str, b.Route]) -> None:
        """`routes` are by store."""
        self._policy = policy
        self._wallet = wallet
        self._routes = routes
        self._unknown = f"(unknown tapes of {name})"  # they count as one drive, and are never shared
        self._told: dict[str, DrivesPermitted] = {}

    def ask(self, down: Collection[str] = ()) -> None:
        """A store that is `down` may be so for this station alone, which must then leave the drives to the others."""
        policy, wallet, asked = self._policy, self._wallet, []
        for name, route in self._routes.items():
            if name not in down and (library := b.library_of(route, wallet.limits)):
                store = policy.cache.stores[name]
                wants = [
                    b.TapeWant(
                        want.volume or self._unknown,
                        claimant_of(want.owner, policy.rules),
                        *want[2:4],
                        _rough(want.seconds),
                    )
                    for want in tape_wants(policy, store, {volume for at, volume in wallet.mounted if at == library[0]})
                ]
                most = max(0, store.drives - sum(is_stalled(policy, volume) for volume in store.open))
                asked += [b.TapeWants(library, most, _rough(store.mount_seconds.value), wants)] * bool(wants)
        wallet.tapes = asked

    def events(self) -> list[DrivesPermitted]:
        events, wallet = [], self._wallet
        for name, route in self._routes.items():
            event = DrivesPermitted(name, None, self._policy.rules.drives[name])
            if library := b.library_of(route, wallet.limits):
                volumes = (volume for at, volume in wallet.permitted if at == library[0])
                event.volumes = frozenset(None if volume == self._unknown else volume for volume in volumes)
            elif any(resource not in wallet.limits for resource in route):  # they may be drives
                event.drives = 1
            if event != self._told.get(name):
                self._told[name] = event
                events.append(event)
        return events


def _rough(seconds: float) -> float:
    """So that a list is sent again only when it has really changed."""
    return float(f"{seconds:.1g}")
