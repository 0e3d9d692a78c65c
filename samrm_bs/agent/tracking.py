"""What the agent knows of each job, beside what the station orders for it."""

import contextlib
import os
from dataclasses import dataclass, field

from samrm_bs.batch.interface import JobStatus
from samrm_bs.batch.tags import job_tag
from samrm_bs.protocol import JobReport, Order
from samrm_bs.spool import ProjectSpool, Recipe

CLOCKS_DIFFER_BY = 120.0


@dataclass(eq=False)
class Tracked:
    order: Order
    spool: ProjectSpool
    recipe: Recipe
    tag: str = field(init=False)
    native_id: str | None = None
    is_released: bool | None = None  # None until a submission or a poll has shown it
    vain_releases: int = 0
    switched_at: float = 0.0
    may_exist: bool = field(init=False)  # a submission had no clear answer
    needs_look_up: bool = field(init=False)
    missing_since: float | None = None
    missing_polls: int = 0
    last_report: JobReport | None = None
    stuck: JobStatus | None = None  # why we removed it, which the batch system forgets
    is_closed: bool = False
    was_refused_first: bool = False  # so its project was withdrawn

    def __post_init__(self) -> None:
        self.tag = job_tag(self.spool.station_id, self.order.job, self.order.stands_in)
        self.native_id = self.order.native_id
        # The script is written before the job is submitted, so it shows that an earlier agent tried.
        self.may_exist = self.needs_look_up = os.path.exists(self.spool.script(self.tag))

    @property
    def awaits_submission(self) -> bool:
        is_wanted = self.order.want in ("held", "released") and not self.is_closed
        return is_wanted and self.native_id is None and self.order.native_id is None

    @property
    def submitted_after(self) -> float:
        with contextlib.suppress(OSError):
            return os.stat(self.spool.script(self.tag)).st_mtime - CLOCKS_DIFFER_BY
        return 0.0

    @property
    def is_watched(self) -> bool:
        return not self.is_closed and (self.order.watch or self.order.want == "cancelled")

    @property
    def goes_alone(self) -> bool:
        """A dependency on a job that has been forgotten counts as met, so one job tests it for all."""
        return not self.order.project_has_run and self.recipe.spec.is_dependent
