"""Pins can lapse, so staging stores are asked again about the files that jobs will get next."""

import asyncio
import time
from collections.abc import Callable
from itertools import islice

from samrm_bs.policy.engine import Policy
from samrm_bs.station.books import Books, Project
from samrm_bs.station.census import Census
from samrm_bs.station.records import FileRecord

UNITS_AHEAD, FRESH_FOR, ROUND_EVERY = 200, 1.0, 300.0


class Lookout:
    def __init__(
        self, books: Books, policy: Policy, new_census: Callable[[], Census], settle: Callable[[], None]
    ) -> None:
        self._books = books
        self._policy = policy
        self._new_census = new_census
        self._settle = settle
        self._has_staging_store = any(store.in_place for store in books.config.stores.values())

    async def look(self, project: Project) -> None:
        """Jobs that start together share one look, and none is kept long by a slow store."""
        if not self._has_staging_store:
            return
        if project.look is None or (project.look.done() and time.monotonic() - project.looked_at > FRESH_FOR):
            project.look = asyncio.create_task(self._look(project))
        await asyncio.shield(project.look)

    async def keep_looking(self) -> None:
        while True:
            await asyncio.sleep(ROUND_EVERY)
            for project in list(self._books.projects.values()):
                await self.look(project)
                if project in self._books.pinning:
                    await self.drop_purged([file for unit in project.units.values() for file in unit.files])

    async def drop_purged(self, files: list[FileRecord]) -> None:
        """A job would report a copy that is gone, but pins and estimates have no job."""
        census = self._new_census()
        self._books.lost.update(await asyncio.to_thread(census.purged, files))
        self._settle()

    async def _look(self, project: Project) -> None:
        planned, census = self._policy.projects.get(project.record.id), self._new_census()
        ahead = islice(planned.ready, None if planned.only_pins else UNITS_AHEAD) if planned else ()
        files = [*project.record.shared, *(file for index in ahead for file in project.units[index].files)]
        files = [file for file in files if file.store and not self._books.copies.is_copied(file)]
        await census.ask_about(files, in_a_hurry=True)
        project.looked_at = time.monotonic()
        self._books.lost.update(file.key for file in files if census.is_offline(file))
        self._settle()
