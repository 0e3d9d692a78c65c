"""Who may have cache when it is short, and what is done for a project that would otherwise starve."""

import math
from collections.abc import Collection, Mapping

from samrm_bs.policy.cache import Cache
from samrm_bs.policy.choosing import Choice, may_recall
from samrm_bs.policy.model import Disk, Project, UnitState
from samrm_bs.policy.recall import Recall
from samrm_bs.policy.rules import Rules
from samrm_bs.policy.shares import Account, Shares
from samrm_bs.policy.slots import Pool

SHORT_BELOW = 0.1  # of the cache free


class Space:
    """Looks after one disk."""

    def __init__(self, disk: Disk, cache: Cache, rules: Rules, recall: Recall) -> None:
        self.shares = Shares(rules, "cache")
        self._disk = disk
        self._cache = cache
        self._recall = recall
        self._full_since: float | None = None

    def review(self, projects: Collection[Project], pools: Mapping[str, Pool], seconds: float, patience: float) -> None:
        is_full = self._is_full()
        is_short = is_full or self._disk.room < SHORT_BELOW * self._disk.capacity
        self._full_since = (self._full_since or self._cache.now) if is_full else None
        self._share_out(projects, seconds, patience, is_short)
        if is_full:
            self._take_from_laggards(projects, pools, patience)

    def _is_full(self) -> bool:
        return any(shortage.disk is self._disk for shortage in self._recall.shortages.values())

    def _wanted_bytes(self, project: Project) -> int:
        if len(self._cache.disks) == 1:
            return project.wanted_bytes
        return sum(backlog.size for volume, backlog in project.wanted.items() if volume.store.disk is self._disk)

    def _is_wanting(self, project: Project) -> bool:
        return any(volume.store.disk is self._disk for volume in project.wanted)

    def _share_out(self, projects: Collection[Project], seconds: float, patience: float, is_short: bool) -> None:
        self.shares.clear()
        for project in projects:
            account, charged = self.shares.account(project.owner), project.charged.get(self._disk, 0.0)
            account.using += charged
            account.demand += charged + self._wanted_bytes(project)
        self.shares.observe(seconds, patience)
        self.shares.divide(self.shares.root.using)
        is_over: dict[Account, bool] = {a: a.using > 1.02 * a.grant + 1 for a in self.shares.users.values()}
        for project in projects:
            if self._disk in project.largest or self._disk in project.standing:
                project.over_cache_share |= is_short and is_over[self.shares.account(project.owner)]

    def _take_from_laggards(self, projects: Collection[Project], pools: Mapping[str, Pool], patience: float) -> None:
        """Files that would lie unused for long are let go while others go hungry, though they must be read again."""
        now = self._cache.now
        hungry = [p for p in projects if self._is_wanting(p) and not p.ready and len(p.jobs) < p.max_jobs]
        mount = max(s.mount_seconds.value if s.mount_seconds.count else 0.0 for s in self._cache.stores.values())
        for project in projects:
            pool, charged = pools[project.batch], project.charged.get(self._disk, 0.0)
            if project.only_pins or self._disk not in project.largest:
                continue
            if not any(other is not project and other.priority >= project.priority for other in hungry[:8]):
                continue
            is_stalled = not project.running and now - project.waiting_since > max(2 * mount, 4 * pool.restart_seconds)
            if is_stalled and project.is_suspect:
                kept = 1
            elif is_stalled and not pool.capacity:
                # No job of ours runs, so all may be waiting in line. Half is enough for others to find out.
                kept = len(project.ready) // 2 if charged > self._disk.capacity / 2 else len(project.ready)
            elif (
                len(project.jobs) == project.max_jobs
                and not pool.is_full
                and now - (self._full_since or now) > patience
            ):
                kept = 2 * project.max_jobs * (1 + int(patience / max(pool.seconds_per_unit(project), 1e-6)))
            else:
                continue
            if len(project.ready) > max(kept, 1):
                self._set_aside(project, max(kept, 1))

    def _set_aside(self, project: Project, kept: int) -> None:
        keeping = set(list(project.ready)[:kept])
        for unit in project.units.values():
            if unit.state is not UnitState.LEASED and unit.index not in keeping:
                self._cache.move(unit, UnitState.ASIDE)
        project.yielded = True
        project.record(
            self._cache.now, "it let go of files that its jobs would not reach soon, as others need the cache"
        )

    def serve_out_of_turn(self, projects: Collection[Project], patience: float) -> None:
        """Give the next drive and the next space to urgent projects, and to one that has starved for long."""
        for store in self._disk.stores:
            urgent = [p for p in projects if p.priority and p.wanted and may_recall(p)]
            for project in sorted(urgent, key=lambda p: -p.priority):
                volumes = sum(volume.store is store and project not in volume.serving for volume in project.wanted)
                lesser = [v for v in store.open if v.serving and v.serving[0].priority < project.priority]
                for volume in sorted(lesser, key=lambda v: (v not in project.wanted, v.pending_bytes))[:volumes]:
                    volume.budget = 0.0
        if not self._is_full():
            return
        long_ago = self._cache.now - patience
        waiting = (p for p in projects if not p.claimed and p.waiting_since < long_ago)
        starving = (p for p in waiting if self._is_wanting(p) and may_recall(p))
        for project in sorted(starving, key=lambda p: (-p.priority, p.waiting_since))[:1]:
            if self._is_left_to_wait(project, projects):
                volumes_here = [v for v in project.wanted if v.store.disk is self._disk]
                volume = next((v for v in volumes_here if v.is_open), volumes_here[0])
                if self._recall.take_drive(Choice(volume, [project], "its project has waited long")):
                    volume.opened = -math.inf

    @staticmethod
    def _is_left_to_wait(project: Project, projects: Collection[Project]) -> bool:
        """Behind its own user's work on a full batch system, a project would gain nothing by jumping the line."""
        return any(other.claimed and len(other.jobs) >= other.want for other in projects if other is not project)
