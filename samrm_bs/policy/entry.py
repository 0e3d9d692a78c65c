"""Which projects may ask for space. Shared inputs and pins stay to the end, so too many would leave all stuck."""

from collections import Counter
from collections.abc import Collection

from samrm_bs.policy.cache import sizes_by_disk
from samrm_bs.policy.model import Disk, File, Project


class Entry:
    def __init__(self, projects: Collection[Project]) -> None:
        self._projects = projects
        self._standing: dict[Project, None] = {}
        self._have_pins_changed = False

    def note(self, project: Project) -> None:
        """Its units have changed, or it has entered or left."""
        if project.shared or project.only_pins:
            self._standing[project] = None
        self._have_pins_changed |= project.only_pins

    def forget(self, project: Project) -> None:
        self._standing.pop(project, None)
        self._have_pins_changed |= project.only_pins

    def admits(self, project: Project) -> bool:
        """Pins keep out only other pins, since the files that a project wants may be the pinned ones."""
        if not self._standing:
            return all(size <= disk.capacity for disk, size in project.largest.items())
        self._count_pins()
        inside = [project, *(p for p in self._projects if p.entered and (project.only_pins or not p.only_pins))]
        return all(
            sum(p.standing[disk] for p in inside) + max(p.largest[disk] for p in inside) <= disk.capacity
            for disk in project.standing + project.largest
        )

    def mark_crowded_out(self) -> None:
        """A unit that cannot fit must not be waited for, or no other would get space either."""
        self._count_pins()
        taken = sum((project.standing for project in self._standing if project.entered), Counter[Disk]())
        for project in self._projects:
            needs = project.standing + project.largest if project.shared else project.largest
            project.is_crowded_out = any(taken[disk] + project.largest[disk] > disk.capacity for disk in needs)

    def _count_pins(self) -> None:
        """A file that is pinned twice counts once."""
        if not self._have_pins_changed:
            return
        self._have_pins_changed, pinned = False, set[File]()
        for project in sorted((p for p in self._standing if p.only_pins), key=lambda p: not p.entered):
            files = {file for unit in project.units.values() for file in unit.files} - pinned
            project.standing = Counter(sizes_by_disk(files))
            if project.entered:
                pinned |= files
