"""Which files to request next, so that a tape is mounted once and no project waits for ever.

A volume that has been opened keeps its drive until nothing more is wanted from it, and gets free
space before any other. A new one is opened only when the open ones have work, so the library never
sees a half-read tape as the idle one to unload.
"""

import heapq
from collections.abc import Collection

from samrm_bs.policy.cache import Cache
from samrm_bs.policy.messages import Action, Fetch
from samrm_bs.policy.model import File, FileState, Project, Store, Unit, UnitState, Volume

MOST_PENDING_FILES = 2000  # for one volume: enough for a store's own scheduler, and bounded for tiny files
TRIAL_UNITS = 20
SHORTEST_PATIENCE = 60.0


def trial_limit(project: Project) -> int:
    """Return how many units are recalled for a program that has yet to succeed on one."""
    return max(TRIAL_UNITS, 3 * project.max_jobs)


def may_recall(project: Project) -> bool:
    if project.yielded and project.ready:
        return False
    return project.proven or project.claimed < trial_limit(project)


class Recall:
    def __init__(self, cache: Cache, actions: list[Action]) -> None:
        self._cache = cache
        self._actions = actions

    def plan(self, projects: Collection[Project]) -> None:
        wanting = [project for project in projects if project.wanted]
        if wanting and self._serve_overdue(wanting, projects) and self._top_up_open():
            self._open_more(wanting)
        for store in self._cache.stores.values():
            self._request_reserved(store)

    def file_ended(self, file: File, staged: bool) -> None:
        volume, now = file.volume, self._cache.now
        if staged:
            measure = volume.store.file_seconds if volume.delivering else volume.store.mount_seconds
            measure.add(now - volume.waiting_since)
            volume.delivering = True
        volume.waiting_since = now

    def _patience(self) -> float:
        """Return how long a project may wait before serving it is worth an extra mount."""
        mounts = (store.mount_seconds.value or 0.0 for store in self._cache.stores.values())
        return max(SHORTEST_PATIENCE, 10 * max(mounts))

    def _serve_overdue(self, wanting: list[Project], everyone: Collection[Project]) -> bool:
        """Put the project that has starved longest first. Return whether the others may have space."""
        long_ago = self._cache.now - self._patience()
        starving = [p for p in wanting if not p.claimed and p.waiting_since < long_ago]
        for project in sorted(starving, key=lambda p: p.waiting_since):
            volume = next((v for v in project.wanted if v in v.store.open), next(iter(project.wanted)))
            if not self._open(volume, from_half_read=True):
                continue
            volume.store.open.remove(volume)
            volume.store.open.insert(0, volume)
            set_aside = self._set_aside_stalled(everyone, long_ago)
            had_room = self._fill(volume, only=project)
            for unit in set_aside:
                self._cache.queue(unit)
                unit.project.yielded |= unit.state is UnitState.WANTED
            return had_room or project.claimed > 0
        return True

    def _set_aside_stalled(self, projects: Collection[Project], long_ago: float) -> list[Unit]:
        """Expose to eviction what lies ready for jobs that do not start, but leave each of them a unit."""
        units = [
            unit
            for project in projects
            if not project.running and project.waiting_since < long_ago
            for unit in list(project.ready.values())[max(1, project.allowed) :]
        ]
        for unit in reversed(units):
            self._cache.move(unit, UnitState.ASIDE)
        return units

    def _top_up_open(self) -> bool:
        return all(self._fill(volume) for store in self._cache.stores.values() for volume in store.open)

    def _open_more(self, wanting: list[Project]) -> None:
        while True:
            full = {store for store in self._cache.stores.values() if self._idle_drive(store) is False}
            choices = (
                volume
                for project in sorted(filter(may_recall, wanting), key=_need)
                for volume in project.wanted
                if volume.store not in full and volume not in volume.store.open
            )
            volume = next(choices, None) if len(full) < len(self._cache.stores) else None
            if volume is None:
                return
            unit = self._next_unit(volume)
            assert unit is not None
            if self._cache.cost(unit) > self._cache.room:
                return
            self._open(volume)
            if not self._fill(volume):
                return

    def _idle_drive(self, store: Store, from_half_read: bool = False) -> Volume | bool:
        """Return True if a drive is free, or else an open volume that can give up its own, or False."""
        if len(store.open) < store.drives:
            return True
        idle = [volume for volume in store.open if not volume.pending_files]
        spent = next((volume for volume in idle if self._next_unit(volume) is None), None)
        return spent or (idle[-1] if idle and from_half_read else False)

    def _open(self, volume: Volume, from_half_read: bool = False) -> bool:
        store = volume.store
        if volume not in store.open:
            drive = self._idle_drive(store, from_half_read)
            if drive is False:
                return False
            if drive is not True:
                store.open.remove(drive)
                drive.delivering = False
            store.open.append(volume)
        return True

    def _fill(self, volume: Volume, only: Project | None = None) -> bool:
        """Reserve space along the volume. Return False if it is left waiting for more."""
        cache = self._cache
        # Half of the cache is kept for files that have arrived; the drives share the rest.
        window = cache.capacity // (2 * volume.store.drives if volume.name else 1)
        while volume.pending_files < 2 or (volume.pending_bytes < window and volume.pending_files < MOST_PENDING_FILES):
            unit = self._next_unit(volume, only)
            if unit is None:
                break
            # An idle drive is restarted for a burst, not for each file, unless jobs would go hungry.
            well_fed = len(unit.project.ready) > 2 * max(1, unit.project.allowed)
            burst = window // 2 if well_fed and not volume.pending_files else 0
            if cache.room < max(cache.cost(unit), burst):
                return False
            cache.reserve(unit)
        return True

    def _next_unit(self, volume: Volume, only: Project | None = None) -> Unit | None:
        heads = []
        for project, backlog in volume.backlog.items():
            if only in (None, project) and may_recall(project):
                while backlog[0][-1].state is not UnitState.WANTED or backlog[0][-1].volume is not volume:
                    heapq.heappop(backlog)
                heads.append(backlog[0])
        return min(heads)[-1] if heads else None

    def _request_reserved(self, store: Store) -> None:
        # Reserved space is useless until it is filled, so it may take the drive of a half-read volume.
        for volume in sorted(store.needing_drive, key=lambda v: v not in store.open):
            if not self._open(volume, from_half_read=True):
                return
            del store.needing_drive[volume]
            reserved, volume.reserved = volume.reserved, []
            if volume.pending_files == len(reserved):
                volume.waiting_since = self._cache.now
            keys = []
            for file in sorted(reserved, key=lambda f: (f.position, f.key)):
                self._cache.set_state(file, FileState.REQUESTED if file.claims else FileState.ABSENT)
                if file.claims:
                    keys.append(file.key)
            if keys:
                self._actions.append(Fetch(store.name, keys))


def _need(project: Project) -> tuple[int, float]:
    return project.claimed_bytes, project.waiting_since
