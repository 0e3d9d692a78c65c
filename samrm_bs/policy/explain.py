"""Say in plain words what a project's files are waiting for."""

from samrm_bs.policy.engine import Policy
from samrm_bs.policy.feeding import has_shared_inputs
from samrm_bs.policy.model import Project
from samrm_bs.policy.recall import may_recall
from samrm_bs.quantities import counted, format_size


def explain(policy: Policy, project_id: int, noun: str) -> list[str]:
    project = policy.projects[project_id]
    lines = []
    if project.ready:
        lines.append(f"On disk and ready for a job: {counted(len(project.ready), noun)}.")
    if project.paused:
        return lines
    if not project.entered:
        return [f"It needs {format_size(project.shared_bytes + project.largest_unit)} of cache at once, and waits "
                "for projects whose --with inputs fill that space."]  # fmt: skip
    if not has_shared_inputs(project):
        lines.append("No job starts before the --with inputs are on disk.")
    for volume, count in list(project.coming.items())[:10]:
        where = f"tape {volume.name}" if volume.name else "store"
        doing = "being read" if volume.delivering else "requested"
        if volume not in volume.store.open:
            doing = "waiting for a drive"
        lines.append(f"From {where} ({volume.store.name}): {counted(count, noun)} {doing}.")
    if project.wanted:
        waiting = counted(sum(project.wanted.values()), noun)
        lines.append(f"Not yet requested: {waiting}, {_obstacle(policy, project)}.")
    return lines


def _obstacle(policy: Policy, project: Project) -> str:
    if project.yielded and project.ready:
        return "because its jobs do not start and other projects need the cache"
    if not may_recall(project):
        return "until the program has succeeded on one"
    stores = {volume.store for volume in project.wanted}
    if all(len(s.open) == s.drives and all(volume.pending_files for volume in s.open) for s in stores):
        return "because every drive is busy: " + ", ".join(f"{s.name} has drives = {s.drives}" for s in stores)
    cache = policy.cache
    held = format_size(cache.capacity - cache.room)
    return f"until jobs free cache space: {held} of {format_size(cache.capacity)} is in use or spoken for"
