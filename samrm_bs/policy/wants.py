"""What to tell a broker that hands out the drives: the volumes that the policy would read, best first."""

import heapq
from typing import NamedTuple

from samrm_bs.policy.choosing import may_recall
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.messages import Owner
from samrm_bs.policy.model import Project, Store, Volume
from samrm_bs.policy.outlook import next_wanted, visit_seconds
from samrm_bs.policy.recall import MOUNTS_PER_TURN

VOLUMES_OF_AN_OWNER = 32


class Want(NamedTuple):
    volume: str | None
    owner: Owner  # with no user
    is_hungry: bool
    is_busy: bool
    seconds: float


def is_stalled(policy: Policy, volume: Volume) -> bool:
    """A request that the library has lost may wait for a day, and must not keep a drive from other stations."""
    patience = MOUNTS_PER_TURN * max(volume.store.mount_seconds.value, volume.store.file_seconds.value, 1.0)
    return volume.pending_files > len(volume.reserved) and policy.cache.now - volume.waiting_since > patience


def tape_wants(policy: Policy, store: Store, mounted: set[str]) -> list[Want]:
    """Volumes that are `mounted` for others are always named if they are wanted, however far down the line."""
    wants: dict[tuple[Volume, Owner], Want] = {}

    def can_read(volume: Volume, project: Project) -> bool:
        if store.disk in policy.recall.shortages or volume not in project.wanted or not may_recall(project):
            return False
        return policy.recall.shortage_for(next_wanted(project, volume)[-1], volume) is None

    def add(volume: Volume, project: Project | None, is_hungry: bool) -> None:
        if is_stalled(policy, volume):
            return
        owner = project.owner._replace(user="") if project else Owner()
        is_busy = volume.pending_files > len(volume.reserved)
        pending = store.reading_seconds(volume.pending_bytes, volume.pending_files)
        pending += 0.0 if volume.delivering else store.mount_seconds.value
        earlier = wants.get((volume, owner))
        is_hungry |= bool(earlier and earlier.is_hungry)
        wants[volume, owner] = Want(
            volume.name, owner, is_hungry, is_busy, pending if is_busy else visit_seconds(volume)
        )

    for volume in store.needing_drive:  # its space is taken already
        add(volume, next((unit.project for file in volume.reserved for unit in file.units), None), True)
    ranks, named = policy.outlook.prospects, dict[Owner, int]()
    elsewhere = [store.volumes[name] for name in mounted if name in store.volumes]
    for project in sorted(policy.projects.values(), key=lambda p: (-p.priority, ranks[p].rank if p in ranks else 0.0)):
        for volume in (*store.open, *elsewhere):
            if volume in project.wanted or volume in project.coming:
                add(volume, project, can_read(volume, project))
        if (count := VOLUMES_OF_AN_OWNER - named.get(project.owner, 0)) > 0 and may_recall(project):
            here = (volume for volume in project.wanted if volume.store is store)
            for volume in heapq.nlargest(count, here, key=lambda volume: volume.wanted_bytes):
                named[project.owner] = named.get(project.owner, 0) + 1
                add(volume, project, can_read(volume, project))
    told = {volume for volume, _ in wants}
    for volume in store.open:
        if volume.pending_files and volume not in told:
            add(volume, None, False)
    return list(wants.values())
