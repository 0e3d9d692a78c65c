"""Which LSF a site has, and how amounts must be written for it."""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta

from samrm_bs.batch.commands import Commands
from samrm_bs.batch.interface import OwnSettings, Refused
from samrm_bs.jobspec.dialects.lsf_resources import AMOUNT, MIB_IN, Amount, parse_amount, parse_limit, unit_for_limits
from samrm_bs.jobspec.model import JobSpec

_UNITS_SINCE, _SCOPES_SINCE = (10, 1, 0, 2), (10, 1, 0, 9)


class LsfSettings(OwnSettings):
    memory_unit: Literal["KB", "MB", "GB", "TB"] | None = None
    reserve_per: Literal["host", "task"] | None = None
    gate_dir: Annotated[str, Meta(pattern="^/")] | None = None
    requeue_exit_values: tuple[int, ...] = ()


class Site:
    """Each fact is asked of LSF once, and only when a job needs it."""

    def __init__(self, settings: LsfSettings, env: Mapping[str, str], commands: Commands) -> None:
        self._settings = settings
        self._env = env
        self._commands = commands

    @cached_property
    def product(self) -> str:
        return self._commands.repeatable(["lsid"]).strip().partition("\n")[0]

    @property
    def is_lava(self) -> bool:
        return "lava" in self.product.lower()

    def _is_at_least(self, version: tuple[int, ...]) -> bool:
        found = re.search(r"[0-9]+(\.[0-9]+)+", self.product)
        return not self.is_lava and found is not None and tuple(map(int, found[0].split("."))) >= version

    @property
    def takes_scopes(self) -> bool:
        return self._is_at_least(_SCOPES_SINCE)

    @cached_property
    def _parameters(self) -> dict[str, str]:
        listed = self._commands.repeatable(["bparams", "-l" if self.is_lava else "-a"])
        return dict(re.findall(r"(?m)^\s*(\w+)[ \t]*=[ \t]*(\S+)", listed))

    @property
    def default_priority(self) -> int | None:
        most = self._parameters.get("MAX_USER_PRIORITY", "")
        return int(most) // 2 or None if most.isdecimal() else None

    @property
    def cycle_s(self) -> int:
        told = self._parameters.get("MBD_SLEEP_TIME", "")
        return int(told) if told.isdecimal() else 60

    @property
    def unit(self) -> str:
        """Of a bare number. IBM LSF, left to itself, has one for -M and another for -R."""
        if known := self._settings.memory_unit or unit_for_limits(self._env) or ("M" if self.is_lava else None):
            return known[0]
        raise Refused(f'{self.product} takes no unit of memory: add memory_unit = "MB", or its own, to [batch.NAME]')

    @property
    def reserves_per_task(self) -> bool:
        if self._settings.reserve_per:
            return self._settings.reserve_per == "task"
        told = [self._parameters.get(f"RESOURCE_RESERVE_PER_{name}", "")[:1].upper() for name in ("TASK", "SLOT")]
        if not any(told):
            raise Refused(
                f'{self.product} takes no scope in rusage: add reserve_per = "host" or "task" to [batch.NAME]'
            )
        return "Y" in told

    def limit(self, text: str) -> str:
        """Return a value of -M as this LSF takes it."""
        amount = parse_limit(text)
        return text if not amount.unit or self._is_at_least(_UNITS_SINCE) else self._number(amount, 1)

    def requirement(self, text: str, spec: JobSpec) -> str:
        """Return a value of -R as this LSF takes it."""
        tasks, hosts = spec.tasks or spec.cpus or 1, spec.nodes or 1

        def rewritten(match: re.Match[str]) -> str:
            amount, share = parse_amount(match[2]), 1.0
            if not amount.scope and (not amount.unit or self._is_at_least(_UNITS_SINCE)):
                return match[0]
            if amount.scope and tasks > 1:
                share = amount.times(tasks, hosts) / (tasks if self.reserves_per_task else hosts)
            return match[1] + self._number(amount, share)

        return text if self.takes_scopes else re.sub(rf"(\b(?:mem|swp|tmp)\s*[<>=]+\s*)({AMOUNT})", rewritten, text)

    def _number(self, amount: Amount, share: float) -> str:
        if not amount.unit:
            return str(math.ceil(amount.number * share))
        mebibytes = amount.number * MIB_IN[amount.unit] * share
        if self._is_at_least(_UNITS_SINCE):
            return f"{math.ceil(mebibytes)}MB"
        return str(math.ceil(mebibytes / MIB_IN[self.unit]))

    def for_the_job(self, count: int, spec: JobSpec) -> str:
        """Return the amount in rusage that reserves `count` of a shared resource for all of a job's tasks."""
        tasks = spec.tasks or spec.cpus or 1
        if self.takes_scopes:
            return f"{count}/job"
        if tasks == 1 or not self.reserves_per_task:
            return str(count)
        return f"{math.floor(count * 0.9999 / tasks * 1e6) / 1e6:.6f}"  # rounding must not lock out the last job
