"""Keep the drives fed: reserve cache and request files along the volumes that have been chosen.

Requests cannot be taken back, so each drive is given only a little ahead. An open volume gets free
space before any other, and a new one is opened only when the open ones have work, so the library
never sees a half-read tape as the idle one to unload.
"""

from collections.abc import Callable

from samrm_bs.policy import window
from samrm_bs.policy.cache import Cache
from samrm_bs.policy.choosing import Choice, Chooser, may_recall
from samrm_bs.policy.messages import Action, Fetch
from samrm_bs.policy.model import Disk, File, FileState, Project, Shortage, Store, Unit, Volume
from samrm_bs.policy.outlook import next_wanted, visit_seconds
from samrm_bs.policy.rules import Rules

MOUNTS_PER_TURN = 20  # a drive's use is decided anew after reading for this many mount times


class Recall:
    def __init__(self, cache: Cache, rules: Rules, actions: list[Action]) -> None:
        self.choosers = {store: Chooser(store, rules) for store in cache.stores.values()}
        self.shortages: dict[Disk, Shortage] = {}  # nothing is requested onto a disk until its shortage is over
        self.hungry: dict[Volume, None] = {}  # open volumes that may need more requests
        self._cache = cache
        self._actions = actions
        self._out_of_choices: set[Store] = set()

    def look_again(self) -> None:
        self._out_of_choices.clear()
        self.shortages.clear()
        self.hungry = {volume: None for store in self.choosers for volume in store.open}

    def plan(self) -> None:
        for store in self.choosers:
            for volume in [] if store.permitted is None else list(store.open):
                if not volume.is_permitted and volume.pending_files == len(volume.reserved):
                    self._close(volume)
                    self._out_of_choices.discard(store)
        for disk in self._cache.disks:
            shortage = self.shortages.get(disk)
            if shortage is None or shortage.disk.room >= shortage.needed_room:
                self.shortages.pop(disk, None)
                if self._top_up(disk):
                    for store in disk.stores:
                        if store.wanted and store not in self._out_of_choices and not self._open_more(store):
                            break
        for store in self.choosers:
            if store.needing_drive:
                self._request_reserved(store)

    def file_ended(self, file: File, staged: bool) -> None:
        volume, store, now = file.volume, file.volume.store, self._cache.now
        seconds, volume.waiting_since = now - volume.waiting_since, now
        if staged and volume.delivering:
            store.file_seconds.add(seconds)
            store.file_bytes.add(file.size)
            volume.budget -= seconds
        elif staged:
            store.mount_seconds.add(seconds)
            volume.delivering = True
        # A shared read is split by owner, not by project, so having many projects changes nobody's bill.
        owners = {unit.project.owner: unit.project for unit in file.units}
        for project in owners.values():
            project.drive_seconds[store] = project.drive_seconds.get(store, 0.0) + seconds / len(owners)
        self.hungry[volume] = None
        if volume.pending_files == 1 or volume.name is None:
            self._out_of_choices.discard(store)

    def _top_up(self, disk: Disk) -> bool:
        # The most urgent first, and then the one that was opened first.
        for volume in sorted((v for v in self.hungry if v.store.disk is disk), key=self._turn):
            if volume.is_open and not self.fill(volume):
                return False
            del self.hungry[volume]
        return True

    @staticmethod
    def _turn(volume: Volume) -> tuple[int, float]:
        return -volume.serving[0].priority if volume.serving else 0, volume.opened

    def _open_more(self, store: Store) -> bool:
        """Return False if the next volume waits for space, which nothing else may then take."""
        while (drive := self._idle_drive(store)) is not False:
            mounted = None if drive is True else drive
            choice = self.choosers[store].choose(mounted)
            if (
                choice
                and not choice.volume.is_open
                and mounted
                and mounted.pending_files
                and len(store.open) >= store.drives
            ):
                choice = None  # the files of unknown tapes still have the drive
            if choice is None:
                self._out_of_choices.add(store)
                break
            if shortage := self._cache.shortage(next_wanted(choice.serving[0], choice.volume)[-1], store.disk):
                self.shortages[store.disk] = shortage
                return False
            self.begin(choice, drive)
            if not self.fill(choice.volume):
                self.hungry[choice.volume] = None
                return False
        else:
            self._out_of_choices.add(store)
        return True

    def _idle_drive(self, store: Store, from_half_read: bool = False) -> Volume | bool:
        """Return an open volume that can give up its drive, or else whether a drive is free."""
        resting = [volume for volume in store.open if volume.is_at_rest]
        idle = [volume for volume in resting if not volume.pending_files]
        spent = [volume for volume in resting if window.can_change_hands(volume) and not self._next_unit(volume)]
        for volume in spent:
            volume.serving = []
        going_on = [] if from_half_read else spent
        unfinished = next((v for v in going_on if any(map(may_recall, v.backlog))), None)
        if unfinished or len(store.open) < store.drives:
            return unfinished or True
        return next((v for v in spent if v in idle), idle[-1] if idle and from_half_read else False)

    def take_drive(self, choice: Choice) -> bool:
        """Open a volume out of turn, at the cost of a half-read one if need be."""
        volume = choice.volume
        if not volume.is_permitted:
            return False
        drive = volume if volume.is_open else self._idle_drive(volume.store, from_half_read=True)
        if drive is not False:
            self.begin(choice, drive)
        return drive is not False

    def begin(self, choice: Choice, drive: Volume | bool) -> None:
        volume, store = choice.volume, choice.volume.store
        if not volume.is_open:
            if isinstance(drive, Volume) and len(store.open) >= store.drives:
                self._close(drive)
            store.open.append(volume)
            volume.is_open, volume.opened = True, self._cache.now
        volume.serving, volume.reason = choice.serving, choice.reason
        volume.budget = MOUNTS_PER_TURN * max(store.mount_seconds.value, store.file_seconds.value, 1e-3)
        if choice.serving and visit_seconds(volume, choice.serving[0]) < 1.5 * volume.budget:
            volume.budget *= 2  # a small rest is not worth a second mount
        where = f"tape {volume.name}" if volume.name else f"the store {store.name}"
        for project in choice.serving:
            reason = choice.reason if project is choice.serving[0] else "another project has it mounted"
            project.record(self._cache.now, f"reading {where}: {reason}")

    @staticmethod
    def _close(volume: Volume) -> None:
        volume.store.open.remove(volume)
        volume.is_open = volume.delivering = False
        volume.serving = []

    def fill(self, volume: Volume) -> bool:
        """Reserve space along the volume. Return False if it is left waiting for more."""
        if not window.is_running_low(volume):
            return True
        is_first = True
        while window.has_room(volume):
            unit = self._next_unit(volume)
            if unit is None:
                break
            if shortage := self.shortage_for(unit, volume, is_first):
                self.shortages[volume.store.disk] = shortage
                return False
            is_first = False
            self._cache.reserve(unit)
        return True

    def shortage_for(self, unit: Unit, volume: Volume, is_first: bool = True) -> Shortage | None:
        """A drive is started for a burst, not for each file, unless jobs would go hungry."""
        well_fed = len(unit.project.ready) > 2 * max(1, unit.project.allowed)
        waits = is_first and volume.is_at_rest and (well_fed or volume.pending_files > 0)
        burst = min(window.size(volume) // 2, unit.project.wanted[volume].size) if waits else 0
        return self._cache.shortage(unit, volume.store.disk, burst)

    def _next_unit(self, volume: Volume) -> Unit | None:
        if volume.budget <= 0 or not volume.is_permitted:
            return None
        heads = [
            next_wanted(project, volume)
            for project in volume.serving
            if project in volume.backlog and may_recall(project)
        ]
        return min(heads)[-1] if heads else None

    def _request_reserved(self, store: Store) -> None:
        # Reserved space is useless until it is filled, so it may take the drive of a half-read volume.
        for volume in sorted(store.needing_drive, key=lambda v: not v.is_open):
            if not volume.is_permitted:
                continue
            if volume.pending_files == len(volume.reserved):
                users = volume.serving or [unit.project for unit in volume.reserved[0].units]
                volume.group = users[0].owner.group if users else None
                if volume.group is not None and self.choosers[store].is_at_cap(volume.group):
                    continue
            if not volume.is_open and not self.take_drive(Choice(volume, [], "it holds the rest of a unit")):
                return
            del store.needing_drive[volume]
            reserved, volume.reserved = volume.reserved, []
            if volume.pending_files == len(reserved):
                volume.waiting_since = self._cache.now
            keys = []
            for file in sorted(reserved, key=lambda f: (f.position, f.key)):
                if file.claims:
                    file.state = FileState.REQUESTED
                    keys.append(file.key)
                else:
                    self._cache.set_state(file, FileState.ABSENT)
            if keys:
                self._actions.append(Fetch(store.name, keys, volume.reason))


def expect_arrivals(store: Store, horizon: Callable[[Project], float]) -> None:
    """Add to each project's `planned` what the open volumes will bring it within its horizon."""
    for volume in store.open:
        served = [project for project in volume.serving if project in volume.backlog]
        if not served:
            continue
        # Projects that share their files are counted once, by scaling to the volume's own count.
        listed = sum(backlog.units for backlog in volume.backlog.values())
        distinct = sum(project.wanted[volume].units for project in served) * volume.wanted_files / listed
        delay = 0.0 if volume.delivering else store.mount_seconds.value / 2
        for project in served:
            units = project.wanted[volume].units
            readable = max(0.0, horizon(project) - delay) / max(store.file_seconds.value, 1e-6)
            project.planned += units * min(1.0, readable / max(distinct, units))
