"""What an administrator states: modes, shares and capacities."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Bounds:
    least: float = 0.0  # guaranteed, whenever there is a use for it
    most: float = math.inf


@dataclass(frozen=True)
class GroupRule:
    share: float = 1.0
    bounds: Mapping[str, Bounds] = field(default_factory=dict)  # by resource: "slots", "cache" or "drives"


@dataclass(frozen=True)
class ModeRule:
    priority: int = 0  # above zero: served before all lower ones
    weight: float = 1.0


@dataclass(frozen=True)
class Rules:
    """A group or mode that is not named has a share or weight of 1."""

    cache_bytes: int
    drives: Mapping[str, int]
    groups: Mapping[str, GroupRule] = field(default_factory=dict)
    modes: Mapping[str, ModeRule] = field(default_factory=dict)
    own_bytes: Mapping[str, int] = field(default_factory=dict)  # of stores that stage onto a disk of their own
