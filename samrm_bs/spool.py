"""What a user has saved for a project's later jobs, in their own folder. The station never reads it.

spool/STATION/                 agent.lock, agent.log, address.json
spool/STATION/PROJECT/         token, and the scripts and journals of live jobs
spool/STATION/PROJECT/rN/      revision N: recipe.json for the agent, plan.json for the wrapper, script, samrm
"""

import os
import shlex

from msgspec import Struct

from samrm_bs import places, wire
from samrm_bs.batch.interface import Context, Submission
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.jobspec.request import Request

STAND_IN_SECONDS = 600


class Recipe(Struct, kw_only=True):
    request: Request
    spec: JobSpec  # in the adapter's dialect
    context: Context
    batch: BatchSettings
    start_wrapper: str = ""  # lines of /bin/sh
    luggage: list[str] = []
    output: str = ""  # the folder of the jobs' output, for messages
    wrapper_opens_logs: bool = False
    shares_logs: bool = False  # among jobs, which must not erase each other's output
    reads_job_id: bool = False  # so its jobs must not have the same
    uses_copies: bool
    shared_depths: list[tuple[int, int]]  # for each --with: its first file, and how deep that lies in it
    has_groups: bool
    folders: list[str] = []  # that hold its files, as jobs see them


class ProjectSpool:
    def __init__(self, station_id: str, name: str) -> None:
        self.station_id = station_id
        self.name = name
        self.folder = os.path.join(places.spool_dir(station_id), name)

    def revision(self, number: int, *name: str) -> str:
        return os.path.join(self.folder, f"r{number}", *name)

    def recipe(self, revision: int) -> Recipe:
        with open(self.revision(revision, "recipe.json")) as file:
            return wire.decode(file.read(), Recipe)

    def script(self, tag: str) -> str:
        return os.path.join(self.folder, tag)

    def returned(self, job: int) -> str:
        return places.returned(self.folder, job)

    def agent_log(self) -> str:
        return os.path.join(os.path.dirname(self.folder), places.AGENT_LOG)

    def verdict(self) -> str:
        return os.path.join(self.folder, "verdict")

    def released_early(self) -> str:
        return os.path.join(self.folder, "released-early")

    def submission(self, recipe: Recipe, tag: str, *, held: bool, project_has_run: bool = False) -> Submission:
        return Submission(
            script_path=self.script(tag),
            body=recipe.start_wrapper,
            name=recipe.request.name,
            spec=recipe.spec,
            context=recipe.context,
            held=held,
            log_folder=self.folder if recipe.wrapper_opens_logs else None,
            append_output=recipe.shares_logs and (recipe.request.kind != "whole" or project_has_run),
            project_has_run=project_has_run,
            luggage=recipe.luggage,
        )

    def stand_in(self, job: Submission, recipe: Recipe, hold_itself: str | None) -> Submission:
        """Return a small job that exits with the project's verdict. Released early, it says so and waits."""
        like = recipe.spec
        seconds = like.walltime_s and min(like.walltime_s, STAND_IN_SECONDS)  # the queue may allow no more
        spec = JobSpec(dialect=like.dialect, queue=like.queue, account=like.account, walltime_s=seconds)
        spec.arguments = dialects.named(like.dialect).write(spec, recipe.batch.own)
        verdict, mark = shlex.quote(self.verdict()), shlex.quote(self.released_early())
        early = f"[ -e {verdict} ] || {{ : > {mark}; {hold_itself or ':'}; }}"
        body = f'{early}\nuntil [ -e {verdict} ]; do sleep 1; done\nexit "$(cat {verdict})"\n'
        # A project that waits for all jobs of its own name must not wait for itself.
        name = job.name + ".end" * (like.is_dependent and not like.dependencies)
        return Submission(
            script_path=job.script_path,
            body=body,
            name=name,
            spec=spec,
            context=job.context,
            held=job.held,
            log_folder=self.folder,
            project_has_run=True,
            stands_in=True,
            stands_for=job.spec,
        )
