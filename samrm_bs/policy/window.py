"""How much may be on request for one volume."""

from samrm_bs.policy.model import Volume

MOST_PENDING_FILES = 2000  # enough for a store's own scheduler, and bounded for tiny files
REQUESTED_PART = 16  # the drives together have one part in this many of the cache on request
BLIND_PART = 3  # the same where volumes are unknown, and the library must do the sorting
# A broker's drive has requests for only so many mount times, so that it can soon be taken back. It gets more
# when this part is left, since a store tells late of what it has read.
BROKERED_MOUNTS, BROKERED_LOW = 0.75, 2 / 3


def size(volume: Volume) -> int:
    store = volume.store
    window = store.disk.capacity // (REQUESTED_PART * store.drives if volume.name else BLIND_PART)
    if not _has_a_brokers_drive(volume):
        return window
    seconds = BROKERED_MOUNTS * store.mount_seconds.value * bool(store.file_seconds.count)
    return min(window, int(seconds * store.file_bytes.value / max(store.file_seconds.value, 1e-6)))


def has_room(volume: Volume) -> bool:
    files, held = _pending(volume)
    return files < 2 or (held < size(volume) and files < MOST_PENDING_FILES)


def is_running_low(volume: Volume) -> bool:
    """Requests go in batches, which a store handles better than a trickle."""
    (files, held), part = _pending(volume), BROKERED_LOW if _has_a_brokers_drive(volume) else 0.5
    return files < 2 or (held <= size(volume) * part and files <= MOST_PENDING_FILES / 2)


def can_change_hands(volume: Volume) -> bool:
    return is_running_low(volume) or (volume.budget <= 0 and _lets_overtake(volume))


def _has_a_brokers_drive(volume: Volume) -> bool:
    return volume.store.permitted is not None and volume.name is not None


def _lets_overtake(volume: Volume) -> bool:
    """No tape keeps these files in line, and a broker holds back lesser work while urgent work moves."""
    return volume.name is None and volume.store.is_brokered


def _pending(volume: Volume) -> tuple[int, int]:
    """Return the files and bytes that a new request would wait behind."""
    if _lets_overtake(volume) and volume.serving and (project := volume.serving[0]).priority:
        units, backlog = project.coming.get(volume, 0), volume.backlog.get(project)
        if backlog and backlog.units:
            return min(units, volume.pending_files), min(units * backlog.size // backlog.units, volume.pending_bytes)
    return volume.pending_files, volume.pending_bytes
