"""Lustre's HSM and DMF. Files come online in place, and the file system's own policy frees them again."""

from collections.abc import Sequence
from typing import Literal

from samrm_bs import hsm
from samrm_bs.quantities import Duration
from samrm_bs.stores.base import Store
from samrm_bs.stores.errors import FetchError
from samrm_bs.stores.recalls import Recalls, RecallSettings, Tape
from samrm_bs.stores.running import output_of


class HsmSettings(RecallSettings, kw_only=True):
    system: Literal["lustre", "dmf"]
    timeout: Duration = Duration(86400)

    @property
    def in_place(self) -> bool:
        return True


class HsmStore(Store, Tape):
    Settings = HsmSettings
    settings: HsmSettings

    def __init__(self, settings: HsmSettings) -> None:
        super().__init__(settings)
        self._system = hsm.SYSTEMS[settings.system]
        self.recalls = Recalls(self, settings, self.outage)

    async def stage(self, sources: Sequence[str], priority: str) -> str:
        settled = await self.query("", sources)
        if offline := [source for source in sources if source not in settled]:
            await output_of([*self._system.restore, *offline], self.settings.timeout)
        return ""

    async def query(self, request: str, sources: Sequence[str]) -> dict[str, FetchError | None]:
        states = self._system.are_offline(await output_of([*self._system.state, *sources], self.settings.timeout))
        untold = FetchError(f"{self._system.state[0]} does not tell its state")
        return {source: None if source in states else untold for source in sources if not states.get(source)}

    async def unpin(self, request: str, sources: Sequence[str]) -> None:
        """Others may be using the files, so none is sent back to tape."""
