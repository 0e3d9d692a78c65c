"""Say in plain words what a project's files are waiting for."""

from samrm_bs.policy.choosing import is_at_cache_limit, may_recall
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.feeding import has_shared_inputs
from samrm_bs.policy.model import Project
from samrm_bs.quantities import counted, format_duration, format_size


def explain(policy: Policy, project_id: int, noun: str) -> list[str]:
    project = policy.projects[project_id]
    lines = []
    if project.ready:
        lines.append(
            f"On disk and {'pinned' if project.only_pins else 'ready for a job'}: {counted(len(project.ready), noun)}."
        )
    if project.paused:
        return lines
    if not project.entered:
        need = format_size(project.standing.total() + project.largest.total())
        return [f"It needs {need} of cache at once, and waits for others' pins, --with inputs or large files to go."]
    if project.allowed < project.want:
        who = ", ".join(f"{part} {name}" for part, name in zip(("mode", "group"), project.owner, strict=False))
        lines.append(f"It could keep {counted(project.want, 'job')} busy; its share ({who}) allows {project.allowed}.")
    if not has_shared_inputs(project):
        lines.append("No job starts before the --with inputs are on disk.")
    for volume, count in list(project.coming.items())[:10]:
        if volume.store.is_peer:
            lines.append(f"From the cache of {volume.store.name}: {counted(count, noun)} requested.")
            continue
        where = f"tape {volume.name}" if volume.name else "store"
        doing = "being read" if volume.delivering else "requested"
        if volume not in volume.store.open:
            doing = "waiting for a drive"
        lines.append(f"From {where} ({volume.store.name}): {counted(count, noun)} {doing}.")
    if project.yielded:
        lines.append("It asks for no more files until its jobs have used these, because others need the cache.")
    if project.wanted:
        waiting = counted(project.wanted_units, noun)
        lines.append(f"Not yet requested: {waiting}, {_obstacle(policy, project)}.")
    for store in policy.cache.stores.values():
        if store.is_peer and (held := sum(project.wanted[v].units for v in store.wanted if v in project.wanted)):
            lines.append(f"Of those, {held:,} will come from the cache of {store.name}, with no tape.")
    return lines


def _obstacle(policy: Policy, project: Project) -> str:
    if project.is_crowded_out:
        return f"because pins, or a full disk, leave less than the {format_size(project.largest_unit)} that it needs"
    if is_at_cache_limit(project):
        return "because its owner has their share of the cache"
    if not may_recall(project):
        return "until the program has succeeded on one"
    stores = {volume.store for volume in project.wanted}
    if not any(volume.is_permitted for volume in project.wanted) and not policy.recall.shortages:
        return "until the broker gives it a drive"
    if all(s.is_peer and any(volume.pending_files for volume in s.open) for s in stores):
        return "until earlier copies have arrived"
    if all(len(s.open) == s.drives and all(volume.pending_files for volume in s.open) for s in stores):
        return "because every drive is busy: " + ", ".join(f"{s.name} has drives = {s.drives}" for s in stores)
    home = next(iter(project.wanted)).store.disk
    disk = policy.recall.shortages[home].disk if home in policy.recall.shortages else home
    held, whose = format_size(disk.capacity - disk.room), f"store {disk.name}" if disk.name else "cache"
    others = format_size(sum(p.charged.get(disk, 0) for p in policy.projects.values() if p is not project))
    return f"until there is room: {held} of the {whose}'s {format_size(disk.capacity)} is held, {others} for others"


def decisions(policy: Policy, project_id: int, now: float) -> list[str]:
    """Return the latest decisions on a project, with their reasons."""
    recent = reversed(policy.projects[project_id].decisions)
    return [f"  {format_duration(now - time)} ago: {decision}" for time, decision in recent]
