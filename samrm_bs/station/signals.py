"""Let requests wait for a change, so that nothing has to poll."""

import asyncio
import contextlib
from collections.abc import Callable


class Signal:
    def __init__(self) -> None:
        self._event = asyncio.Event()

    def fire(self) -> None:
        self._event.set()
        self._event.clear()

    async def until(self, condition: Callable[[], object], seconds: float | None) -> None:
        """Return when the condition holds, or the time is up."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._event.wait()
