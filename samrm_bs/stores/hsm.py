"""Lustre's HSM and DMF. Files come online in place, and the file system's own policy frees them again."""

import asyncio
import os
import re
from collections.abc import Sequence
from typing import ClassVar, Literal

from samrm_bs import hsm
from samrm_bs.batch.commands import in_calls
from samrm_bs.quantities import Duration
from samrm_bs.stores.base import Request, Store
from samrm_bs.stores.errors import FetchError, StoreDown
from samrm_bs.stores.lustre_pins import Pins
from samrm_bs.stores.mounts import require_mounted
from samrm_bs.stores.recalls import Recalls, RecallSettings, Tape, Unconfirmed
from samrm_bs.stores.running import Answer, answer_of, promptly

# The first is what Lustre answers while its coordinator is stopped.
_OUTAGE = re.compile(r": (Resource temporarily unavailable|.*[Tt]ransport endpoint[a-z ]*|Connection timed out)$", re.M)
_QUEUED = re.compile(r"Cannot send HSM request .*: No data available$", re.M)  # under the policy NonBlockingRestore


class HsmSettings(RecallSettings, kw_only=True):
    paths: ClassVar[tuple[str, ...]] = (*RecallSettings.paths, "pins")
    system: Literal["lustre", "dmf"]
    timeout: Duration = Duration(86400)
    pins: str | None = None

    def __post_init__(self) -> None:
        if self.pins and self.system != "lustre":
            raise ValueError("only Lustre has pins")

    @property
    def in_place(self) -> bool:
        return True


class HsmStore(Store, Tape):
    Settings = HsmSettings
    settings: HsmSettings

    def __init__(self, settings: HsmSettings) -> None:
        super().__init__(settings)
        self._system = hsm.SYSTEMS[settings.system]
        self._pins = Pins(settings.pins, self._states, self._run, settings.poll) if settings.pins else None
        self.recalls = Recalls(self, settings, self.outage)

    async def online(self, sources: Sequence[str]) -> dict[str, bool]:
        known: dict[str, bool] = {}
        for some in hsm.calls(sources):
            for source, state in (await promptly(self._states(some))).items():
                if not isinstance(state, FetchError) and not self._system.is_lost(state):
                    known[source] = not self._system.is_offline(state)
        return known

    async def recall(self, request: Request) -> None:
        if self._pins:
            self._pins.hold(request.source)
        try:
            await super().recall(request)
        except BaseException:
            await self.release(request.source)
            raise

    def keep(self, source: str) -> None:
        if self._pins:
            self._pins.hold(source)
        super().keep(source)

    async def release(self, source: str) -> None:
        if self._pins:
            self._pins.drop(source)
        await super().release(source)

    async def close(self) -> None:
        await super().close()
        if self._pins:
            await self._pins.close()

    async def stage(self, sources: Sequence[str], priority: str) -> str:
        if self._pins:
            await self._pins.settle()
        settled = self._settled(await self._states(sources))
        offline = [source for source in sources if source not in settled]
        for some in in_calls(offline, self._system.restores_per_call or self.settings.batch):
            answer = await self._run([*self._system.restore, *some])
            if answer.code and not _QUEUED.search(answer.errors):
                raise FetchError(answer.complaint())
        return ""

    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        states = await self._states(sources)
        news = self._settled(states)
        if not news and await self._is_one_dropped(states):
            raise Unconfirmed
        return news

    async def unpin(self, request: str, sources: Sequence[str]) -> None:
        """Others may be using the files, so none is sent back to tape."""

    def _settled(self, states: dict[str, hsm.State | FetchError]) -> dict[str, FetchError | None]:
        settled: dict[str, FetchError | None] = {}
        for source, state in states.items():
            if isinstance(state, FetchError):
                settled[source] = state
            elif self._system.is_lost(state):
                settled[source] = FetchError(f"{self._system.state[0]} gives its state as {' '.join(sorted(state))}")
            elif not self._system.is_offline(state):
                settled[source] = None
        return settled

    async def _is_one_dropped(self, offline: dict[str, hsm.State | FetchError]) -> bool:
        """A restore that fails leaves no trace but that nothing is under way."""
        if self.settings.system == "dmf":
            return any(state != frozenset({"UNM"}) for state in offline.values())
        return ": NOOP\n" in (await self._run(["lfs", "hsm_action", *offline])).output

    async def _states(self, sources: Sequence[str]) -> dict[str, hsm.State | FetchError]:
        states: dict[str, hsm.State | FetchError] = {}
        for some in hsm.calls(sources):
            while some:  # an older lfs stops at the first file that fails
                answer = await self._run([*self._system.state, *some])
                states |= self._system.states(answer.output, some)
                some = [source for source in some if source not in states]
                if some:
                    await asyncio.to_thread(require_mounted, self.settings.root)
                states |= _failures(answer, some)
                some = [source for source in some if source not in states]
        return states

    async def _run(self, command: list[str]) -> Answer:
        answer = await answer_of(command, self.settings.timeout, os.environ | {"LC_ALL": "C"})
        if answer.code and _OUTAGE.search(answer.errors):
            raise StoreDown(answer._replace(output="").complaint())
        return answer


def _failures(answer: Answer, untold: Sequence[str]) -> dict[str, FetchError]:
    """Blame the files that an error names, or else the first."""
    complaints = answer.errors.split("\n")
    failures = {}
    for source in untold:
        if words := next((line for line in complaints if f" {source}:" in line or f"'{source}'" in line), None):
            failures[source] = FetchError(words)
    said = f"{answer.program} does not tell its state: {answer._replace(output='').complaint()}"
    return failures or dict.fromkeys(untold[:1], FetchError(said))
