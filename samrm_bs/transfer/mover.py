"""Carry out orders: copy each file into one folder, check it and flush it."""

import asyncio

from samrm_bs.stores.base import Request, Store
from samrm_bs.transfer.checking import Checker
from samrm_bs.transfer.letters import Failure, Order, Orders

# A batch system that ends a job may reach a copying command first. That is no fault of the file, and must not be told.
FAILURES_WAIT_SECONDS = 1.0


class Mover:
    def __init__(self, store: Store, folder: str) -> None:
        self.ended: dict[str, Failure | None] = {}  # and not told yet. These files are never touched again
        self._store = store
        self._folder = folder
        self._checker = Checker(folder)
        self._tasks: dict[str, asyncio.Task[None]] = {}

    def take(self, orders: Orders) -> None:
        for order in orders.new:
            self._tasks[order.copy.name] = asyncio.create_task(self._move(order))
        for name in orders.withdrawn:
            if task := self._tasks.pop(name, None):
                task.cancel()

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)

    async def _move(self, order: Order) -> None:
        copy, failure = order.copy, None
        request = Request(copy.source, f"{self._folder}/{copy.name}", order.volume, order.position, order.priority)
        try:
            async with self._checker.arrival(copy):
                await self._store.copy(request)
                await self._checker.check(copy)
        except Exception as error:
            failure = Failure.of(error)
            await asyncio.sleep(FAILURES_WAIT_SECONDS)
        self._tasks.pop(copy.name, None)
        self.ended[copy.name] = failure
