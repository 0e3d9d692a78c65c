"""Projects with no jobs, which bring files to disk and keep them there for a time."""

import os
import time

from samrm_bs.errors import Forbidden
from samrm_bs.policy.engine import Policy
from samrm_bs.quantities import format_size
from samrm_bs.station import outcomes
from samrm_bs.station.books import Books, Project
from samrm_bs.station.records import FileRecord
from samrm_bs.station.sources import disk_name, needs


def require_allowed(books: Books, uid: int, group: str | None, files: list[FileRecord]) -> None:
    config, asked = books.config, needs(books.config, files)
    most = config.groups[group].max_cache if group in config.groups else None
    if most is not None and asked.total() > most:
        raise Forbidden(f"that is {format_size(asked.total())}, and the group {group} may hold {format_size(most)}")
    if uid in (0, os.getuid()):
        return
    pins = (project for project in books.pinning if project.record.uid not in (0, os.getuid()))
    held = {file.source: file for project in pins for unit in project.units.values() for file in unit.files}
    pinned, together = needs(config, held.values()), needs(config, (held | {f.source: f for f in files}).values())
    for disk, size in asked.items():
        if together[disk] > (limit := config.capacity(disk) / 2):
            raise Forbidden(
                f"that is {format_size(size)}, and users together may pin {format_size(limit)} of {disk_name(disk)}, "
                f"of which {format_size(pinned[disk])} is taken; choose a part with --first or --fraction"
            )


def review(books: Books, policy: Policy, project: Project) -> None:
    """The time counts from when the last file is on disk."""
    record = project.record
    if record.state not in ("running", "paused") or record.pin_s is None:
        return
    if record.pinned_until is None and len(policy.projects[record.id].ready) == len(project.units):
        record.pinned_until = time.time() + record.pin_s
        books.save_project(project)
        books.project_changed.fire()
    if record.pinned_until is not None and time.time() >= record.pinned_until:
        outcomes.finish_all(books, project)
