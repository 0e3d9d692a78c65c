"""Which mode and group a project is charged to, and whether its user may use them."""

import contextlib
import os
import pwd

from samrm_bs.config import Config, ModeSettings
from samrm_bs.errors import Forbidden, SamError, suggestion
from samrm_bs.policy.messages import Owner
from samrm_bs.station.permissions import Reader
from samrm_bs.station.records import ProjectRecord

DEFAULT = "default"


def checked(config: Config, uid: int, group: str | None, mode: str | None) -> tuple[str | None, str | None]:
    """Return the group and mode. With no group given, it is the first that names the user as a member."""
    if group is None:
        group = next(
            (name for name, rule in config.groups.items() if rule.members and _is_among(uid, rule.members)), None
        )
    for what, name, rules in (("group", group, config.groups), ("mode", mode, config.modes)):
        if rules and name not in (None, DEFAULT, *rules):
            raise SamError(f"there is no {what} {name!r}{suggestion(name or '', rules)}")
    if uid in (0, os.getuid()):
        return group, mode
    members = config.groups[group].members if group in config.groups else None
    if members is not None and not _is_among(uid, members):
        raise Forbidden(f"you are not a member of the group {group}")
    if rule := config.modes.get(mode or ""):
        is_open = rule.members is None and rule.priority is None
        if not is_open and not _is_among(uid, rule.members or []):
            raise Forbidden(f"you may not use the mode {mode}; its 'members' names who may")
    return group, mode


def owner_of(config: Config, record: ProjectRecord) -> Owner:
    """A name that the site has not configured is only a label, or inventing names would win shares."""
    mode = record.mode if record.mode and record.mode in config.modes else DEFAULT
    group = record.group if record.group and record.group in config.groups else DEFAULT
    return Owner(mode, group, str(record.uid))


def _is_among(uid: int, members: list[str]) -> bool:
    with contextlib.suppress(KeyError):
        if pwd.getpwuid(uid).pw_name in members:
            return True
    return Reader(uid).is_in_any([name[1:] for name in members if name.startswith("@")])


def steps_down(config: Config, record: ProjectRecord) -> int:
    """Return how many levels of priority there are above the project's mode."""
    own = config.modes.get(record.mode or DEFAULT, ModeSettings()).priority or 0
    return len({mode.priority for mode in config.modes.values() if (mode.priority or 0) > own})


def level(config: Config, mode: str) -> int:
    """Return 0 for a mode with no priority, and otherwise its place among the priorities, from the lowest."""
    own = config.modes.get(mode, ModeSettings()).priority or 0
    return len({other.priority for other in config.modes.values() if 0 < (other.priority or 0) <= own})
