"""Whose account a claim goes to."""

from collections.abc import Mapping

from samrm_bs.broker.messages import LEAVING, Claimant
from samrm_bs.policy.messages import Owner
from samrm_bs.policy.rules import GroupRule, ModeRule, Rules


class Charging:
    def __init__(self, groups: Mapping[str, GroupRule], modes: Mapping[str, ModeRule]) -> None:
        self._groups, self._modes = dict(groups), dict(modes)
        self._learns_groups, self._learns_modes = not groups, not modes
        self._modes[LEAVING.mode] = ModeRule(LEAVING.priority)
        self.rules = Rules(0, {}, self._groups, self._modes)

    def owner(self, claimant: Claimant, child: str) -> Owner:
        if self._learns_groups and claimant.group not in self._groups:
            self._groups[claimant.group] = GroupRule(claimant.share)
        if self._learns_modes and claimant.mode not in self._modes:
            self._modes[claimant.mode] = ModeRule(claimant.priority, claimant.weight)
        mode = claimant.mode if claimant.mode in self._modes else "default"
        return Owner(mode, claimant.group if claimant.group in self._groups else "default", child)

    def priority(self, owner: Owner) -> int:
        return self._modes.get(owner.mode, ModeRule()).priority

    def as_seen_here(self, claimant: Claimant) -> Claimant:
        mode, group, _ = self.owner(claimant, "")
        rule = self._modes.get(mode, ModeRule())
        return Claimant(mode, group, rule.priority, rule.weight, self._groups.get(group, GroupRule()).share)


def claimant_of(owner: Owner, rules: Rules) -> Claimant:
    mode = rules.modes.get(owner.mode, ModeRule())
    return Claimant(
        owner.mode, owner.group, mode.priority, mode.weight, rules.groups.get(owner.group, GroupRule()).share
    )
