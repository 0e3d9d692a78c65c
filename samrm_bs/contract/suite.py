"""Run checks, each with jobs of its own."""

import contextlib
import time
from typing import Literal, NamedTuple

from samrm_bs.contract.checks import CHECKS
from samrm_bs.contract.trial import NotApplicable, Site, Trial
from samrm_bs.errors import SamError


class Verdict(NamedTuple):
    check: str
    outcome: Literal["passed", "failed", "skipped"]
    detail: str
    seconds: float


def run_check(name: str, site: Site) -> Verdict:
    began = time.monotonic()
    try:
        with contextlib.closing(Trial(site)) as trial:
            CHECKS[name](trial)
    except SamError as error:
        outcome: Literal["failed", "skipped"] = "skipped" if isinstance(error, NotApplicable) else "failed"
        return Verdict(name, outcome, str(error), round(time.monotonic() - began, 1))
    return Verdict(name, "passed", "", round(time.monotonic() - began, 1))
