"""Model ii: advertise, for each project, how many jobs it can feed. The batch system does the rest."""

import asyncio
import logging
import os
import time
from collections.abc import Callable

from samrm_bs.batch.choice import new_adapter
from samrm_bs.batch.interface import BatchError, Gates, Opening
from samrm_bs.batch.tags import job_tag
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
        adapter = new_adapter(settings, os.environ, books.config.station.state_dir)
        assert isinstance(adapter, Gates)
        self._adapter: Gates = adapter
        self._books = books
        self._batch = batch
        self._settle = settle
        self._gates: list[str] = []
        self._advertised: dict[str, Opening] = {}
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
        reassert_at = time.monotonic() + REASSERT_SECONDS
        while True:
            await self._changed.until(lambda: self._is_stale, max(0, reassert_at - time.monotonic()))
            if time.monotonic() >= reassert_at:  # also while other projects keep changing
                self._advertised.clear()
                reassert_at = time.monotonic() + REASSERT_SECONDS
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

    def _wanted(self, project: Project) -> Opening | None:
        """Return how far the project's gate is to be open, or None if it needs no gate."""
        if project.record.awaits_others or (not project.jobs and project.record.state not in ("submitting", "running")):
            return None
        named = [job.record for job in project.jobs_in("admitted")] if self._adapter.names_jobs else []
        tags = tuple(job_tag(self._books.station.id, job.id) for job in named if job.native_id)
        return Opening(supply.passing_gate(project), tags)

    async def _advertise(self) -> None:
        projects = self._projects()
        if any(p.record.gate is None and self._wanted(p) is not None for p in projects) or (
            projects and not self._gates
        ):
            pool = await asyncio.to_thread(self._adapter.list_gates)
            self._gates, self.counts_cache = pool.gates, pool.counts_cache
        for project in projects:
            if project.record.gate is None and self._wanted(project) is not None:
                self._lend_gate(project)
            if project.record.gate is not None:
                await self._set(project, project.record.gate)
            self._settle()

    def _lend_gate(self, project: Project) -> None:
        taken = {other.record.gate for other in self._projects()}
        project.record.gate = next((gate for gate in self._gates if gate not in taken), None)
        self._books.save_project(project)
        project.lacks_gate = project.record.gate is None
        lifecycle.tell_terms(self._books, project)
        if project.lacks_gate:
            project.trouble = f"all {len(self._gates)} gates of [batch.{self._batch}] are lent to other projects"
            if project.record.state == "submitting":
                lifecycle.activate(self._books, project)

    async def _set(self, project: Project, gate: str) -> None:
        wanted = self._wanted(project)
        if wanted is None:
            project.gate_is_set = False
            await asyncio.to_thread(self._adapter.set_gate, gate, None)
            self._advertised.pop(gate, None)
            project.record.gate, self._is_stale = None, True
            self._books.save_project(project)
        elif self._advertised.get(gate) != wanted:
            self._advertised.pop(gate, None)
            await asyncio.to_thread(self._adapter.set_gate, gate, wanted)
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
