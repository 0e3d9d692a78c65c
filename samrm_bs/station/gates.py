"""Model ii: advertise, for each project, how many jobs it can feed. The batch system does the rest."""

import asyncio
import logging
import os
from collections.abc import Callable

from samrm_bs.batch.choice import adapter_class
from samrm_bs.batch.interface import BatchError, Gates
from samrm_bs.station import lifecycle, supply
from samrm_bs.station.books import Books, Project
from samrm_bs.station.signals import Signal

REASSERT_SECONDS = 60  # a scheduler that crashes may forget its last changes
RETRY_SECONDS = 2
log = logging.getLogger(__name__)


class GateKeeper:
    """Lends the gates of one batch system to projects. No job is submitted before its gate is shut."""

    def __init__(self, books: Books, batch: str, settle: Callable[[], None]) -> None:
        settings = books.config.batch[batch]
        adapter = adapter_class(settings.adapter)(settings, os.environ, books.config.station.state_dir)
        assert isinstance(adapter, Gates)
        self._adapter: Gates = adapter
        self._books = books
        self._batch = batch
        self._settle = settle
        self._totals: dict[str, int] = {}
        self._advertised: dict[str, int] = {}
        self._is_stale = True
        self._is_idle = False
        self._changed = Signal()
        self.counts_cache = False

    def project_changed(self, project: Project) -> None:
        gate, wanted = project.record.gate, self._wanted(project)
        if gate is None:
            project.lacks_gate &= wanted is not None
            is_stale = wanted is not None and not project.lacks_gate
        else:
            is_stale = wanted is None or self._advertised.get(gate) != wanted
        if is_stale:
            self._is_stale, self._is_idle = True, False
            self._changed.fire()

    async def caught_up(self, seconds: float) -> None:
        await self._changed.until(lambda: self._is_idle, seconds)

    async def run(self) -> None:
        while True:
            await self._changed.until(lambda: self._is_stale, REASSERT_SECONDS)
            if not self._is_stale:
                self._advertised.clear()
            self._is_stale = False
            try:
                await self._advertise()
            except BatchError as error:
                self._report(f"the station cannot advertise resources in [batch.{self._batch}]: {error}")
                await asyncio.sleep(RETRY_SECONDS)
                self._is_stale = True
            self._is_idle = not self._is_stale
            self._changed.fire()

    def _projects(self) -> list[Project]:
        return [project for project in self._books.projects.values() if project.record.batch == self._batch]

    @staticmethod
    def _wanted(project: Project) -> int | None:
        """Return the count for the project's gate, or None if it needs no gate."""
        has_use = project.jobs or project.record.state in ("submitting", "running")
        return supply.passing_gate(project) if has_use else None

    async def _advertise(self) -> None:
        projects = self._projects()
        if any(p.record.gate not in self._totals and (p.record.gate or self._wanted(p) is not None) for p in projects):
            self._totals, self.counts_cache = await asyncio.to_thread(self._adapter.list_gates)
        for project in projects:
            if project.record.gate is None and self._wanted(project) is not None:
                self._lend_gate(project)
            if project.record.gate is not None:
                await self._set(project, project.record.gate)
            self._settle()

    def _lend_gate(self, project: Project) -> None:
        taken = {other.record.gate for other in self._projects()}
        project.record.gate = next((gate for gate in self._totals if gate not in taken), None)
        self._books.save_project(project)
        project.lacks_gate = project.record.gate is None
        lifecycle.tell_terms(self._books, project)
        if project.lacks_gate:
            project.trouble = f"all {len(self._totals)} gates of [batch.{self._batch}] are lent to other projects"
            if project.record.state == "submitting":
                lifecycle.activate(self._books, project)

    async def _set(self, project: Project, gate: str) -> None:
        wanted, total = self._wanted(project), self._totals.get(gate, 0)
        if wanted is None:
            project.gate_is_set = False
            await asyncio.to_thread(self._adapter.set_gate, gate, total, total)
            self._advertised.pop(gate, None)
            project.record.gate, self._is_stale = None, True
            self._books.save_project(project)
        elif self._advertised.get(gate) != wanted:
            self._advertised.pop(gate, None)
            await asyncio.to_thread(self._adapter.set_gate, gate, total, wanted)
            self._advertised[gate] = wanted
            project.gate_is_set, project.trouble = True, ""
            self._books.unsettled[project] = None

    def _report(self, trouble: str) -> None:
        log.warning("%s", trouble)
        for project in self._projects():
            project.trouble = trouble
            if project.record.state == "submitting" and not project.gate_is_set:
                project.record.gate = None
                lifecycle.refuse(self._books, project, trouble)
        self._settle()
