"""Which volume a free drive reads next, and for whom.

First the account that is owed most drive time is found. Among its projects the one that ends soonest
for each drive-second goes first, unless that would leave either the slots or the drives without work.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from samrm_bs.policy.model import Project, Store, Volume
from samrm_bs.policy.outlook import Outlook, next_wanted, visit_seconds
from samrm_bs.policy.rules import Rules
from samrm_bs.policy.shares import Account, Shares

TRIAL_UNITS = 20
PROJECTS_CONSIDERED = 64
VOLUMES_CONSIDERED = 128
FILLING_BELOW = 0.35  # of the cache free
CLEARLY = 1.3  # by this factor a project must differ, to be preferred over the one that is nearest to its end
# Other projects' files ride along if they take no more than this many mount times: when drives are scarce,
# and, on top of that, when the cache is empty.
RIDE_WHEN_SCARCE, RIDE_WHEN_EMPTY = 3.0, 2.0


def trial_limit(project: Project) -> int:
    """Return how many units are recalled for a program that has yet to succeed on one."""
    return max(TRIAL_UNITS, 3 * project.max_jobs)


def is_at_cache_limit(project: Project) -> bool:
    cap = project.cache_cap
    if cap and cap.units and cap.held + project.largest_unit > cap.most:
        return True
    return project.over_cache_share and project.claimed > 0


def may_recall(project: Project) -> bool:
    if project.is_crowded_out or is_at_cache_limit(project):
        return False
    return project.proven or project.claimed < trial_limit(project)


class Choice(NamedTuple):
    volume: Volume
    serving: list[Project]
    reason: str


class Chooser:
    """Decides for the drives of one store."""

    def __init__(self, store: Store, rules: Rules) -> None:
        self.store = store
        self.shares = Shares(rules, "drives")
        self.outlook = Outlook()
        self._lines: dict[Account, list[Project]] = {}
        self._longest: list[Volume] = []

    def review(self, projects: Collection[Project], outlook: Outlook, seconds: float) -> None:
        self.outlook, store = outlook, self.store
        lines: dict[Account, list[Project]] = defaultdict(list)
        self.shares.clear()
        for project in sorted(projects, key=lambda project: outlook.prospects[project].rank):
            account = self.shares.account(project.owner)
            account.using += project.drive_seconds.pop(store, 0.0) / seconds if seconds else 0.0
            # A project that has too much on disk to read more is lending its drives.
            volumes = [*project.coming, *(project.wanted if may_recall(project) else ())]
            account.demand += sum(volume.store is store for volume in volumes)
            if project.wanted:
                lines[account].append(project)
        for account in self.shares.users.values():
            account.demand = max(account.demand, account.using)
        self.shares.observe(seconds, outlook.patience)
        self._lines = lines
        self._longest = sorted(store.wanted, key=visit_seconds, reverse=True)[: store.drives]

    def choose(self, mounted: Volume | None) -> Choice | None:
        """`mounted` is the volume that the free drive holds, which it could go on with at no cost."""
        committed: dict[Account, float] = defaultdict(float)
        drives: dict[Account, int] = defaultdict(int)
        is_contested = len(self.shares.users) > 1 or any(a.most < math.inf for a in self.shares.accounts_of_groups())
        for volume in self.store.open if is_contested else ():
            if volume is not mounted and volume.serving:
                chooser = volume.serving[0]
                left = min(volume.budget, visit_seconds(volume, chooser)) if volume in chooser.wanted else 0.0
                left += 0.0 if volume.delivering else self.store.mount_seconds.value
                for account in self.shares.account(chooser.owner).lineage():
                    committed[account] += left
                    drives[account] += 1
        for account in self.shares.in_turn(committed, drives):
            if choice := self._choose_for(self._lines.get(account, []), mounted):
                return choice
        return None

    def is_at_cap(self, group: str) -> bool:
        cap = self.shares.bounds(group).most
        reading = (v for v in self.store.open if v.group == group and v.pending_files > len(v.reserved))
        return cap < math.inf and sum(1 for _ in reading) >= cap

    def _choose_for(self, line: list[Project], mounted: Volume | None) -> Choice | None:
        able: list[tuple[Project, Volume]] = []
        for project in line:
            if may_recall(project) and (volume := self._volume_for(project, mounted)):
                able.append((project, volume))
                if len(able) == PROJECTS_CONSIDERED:
                    break
        if not able:
            return None
        (project, volume), reason = self._balanced(able)
        if mounted and volume is not mounted:
            rank = self.outlook.prospects[project].rank
            near = (p for p, v in able if v is mounted and self.outlook.prospects[p].rank <= CLEARLY * rank)
            if going_on := next(near, None):
                project, volume, reason = going_on, mounted, "it is mounted already"
        if not project.priority and (longest := self._critical_volume(line)):
            volume, reason = longest, "it would otherwise be the last to finish, on one drive"
            project = next(p for p in line if volume in p.wanted and may_recall(p))
        elif volume is not mounted:
            # The longest first, so that the drives finish together.
            free = (v for v in project.wanted if v.store is self.store and v.is_free)
            volume = max(itertools.islice(free, VOLUMES_CONSIDERED), key=lambda v: v.wanted_bytes)
        return Choice(volume, self._riders(volume, project), reason)

    def _volume_for(self, project: Project, mounted: Volume | None) -> Volume | None:
        if mounted and mounted in project.wanted and mounted.is_permitted:
            return mounted
        return next((v for v in project.wanted if v.store is self.store and v.is_free), None)

    def _balanced(self, able: list[tuple[Project, Volume]]) -> tuple[tuple[Project, Volume], str]:
        outlook = self.outlook
        work = [outlook.prospects[project].work_per_drive_second for project, _ in able]
        usual = outlook.work_per_drive_second
        is_unmeasured = usual < 1e-6
        if outlook.backlog_seconds < outlook.lead_seconds and outlook.slots_are_critical:
            for candidate, brings in zip(able, work, strict=True):
                if work[0] < min(usual, 1) and brings >= max(usual, CLEARLY * work[0]):
                    return candidate, "the slots are running out of work, and its files give them much"
        elif outlook.drives_are_critical and self._room_to_be() < FILLING_BELOW * self.store.disk.capacity:
            for candidate, brings in zip(able, work, strict=True):
                if (work[0] > 1 or is_unmeasured) and brings <= min(usual, work[0] / CLEARLY):
                    return candidate, "the cache is filling, and its files leave it soon"
        return able[0], "its project is the nearest to its end"

    def _room_to_be(self) -> float:
        """Return the room that would be left if the visits under way were half over, and nothing had been used."""
        planned = (
            max((volume.backlog[p].size for p in volume.serving if p in volume.backlog), default=0)
            for volume in self.store.open
        )
        return self.store.disk.room - sum(planned) / 2

    def _critical_volume(self, line: list[Project]) -> Volume | None:
        """Only one drive can read a tape, so a long one must not be left to the end."""
        left = max(self.outlook.drive_seconds.get(self.store, 0.0), self.outlook.slot_seconds)
        for volume in self._longest if len(self.store.wanted) > self.store.drives > 1 else ():
            is_critical = volume.is_free and visit_seconds(volume) > 0.97 * left
            if is_critical and any(volume in project.wanted and may_recall(project) for project in line):
                return volume
        return None

    def _riders(self, volume: Volume, first: Project) -> list[Project]:
        """Return `first`, and the projects that are served in the same pass because another mount would cost more."""
        # Riders save drive time, but take cache from the projects that are ahead of them.
        scarcity = min(1.0, 2.5 * self.outlook.longest_drive_seconds / max(self.outlook.slot_seconds, 1e-9))
        mounts = RIDE_WHEN_SCARCE * scarcity + RIDE_WHEN_EMPTY * self.store.disk.room / max(self.store.disk.capacity, 1)
        limit = mounts * self.store.mount_seconds.value if volume.name else 0.0
        first_file = next_wanted(first, volume)[-1].first
        sharers = {unit.project for unit in first_file.units} if first_file else set()

        def rides(other: Project) -> bool:
            costs_nothing = other in sharers and other.wanted[volume].units <= first.wanted[volume].units
            # Another owner's turn is not due, so it rides only for less than the mount that it saves.
            longest = limit if other.owner == first.owner else min(limit, self.store.mount_seconds.value)
            return costs_nothing or (other.priority >= first.priority and visit_seconds(volume, other) <= longest)

        return [first, *(other for other in volume.backlog if other is not first and rides(other))]
