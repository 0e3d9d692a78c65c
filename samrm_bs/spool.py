"""What a user has saved for a project's later jobs, in their own folder. The station never reads it.

spool/STATION/                 agent.lock, agent.log, address.json
spool/STATION/PROJECT/         token, and the scripts and journals of live jobs
spool/STATION/PROJECT/rN/      revision N: recipe.json for the agent, plan.json for the wrapper, script, samrm
"""

import os

from msgspec import Struct

from samrm_bs import places, wire
from samrm_bs.batch.interface import Context, Submission
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec import log_names
from samrm_bs.jobspec.request import Request


class Recipe(Struct, kw_only=True):
    request: Request
    context: Context
    batch: BatchSettings
    start_wrapper: str  # lines of /bin/sh, which the job's number completes
    uses_copies: bool
    shared_depths: list[tuple[int, int]]  # for each --with: its first file, and how deep that lies in it
    has_groups: bool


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

    def script(self, job: int) -> str:
        return os.path.join(self.folder, tag(self.station_id, job))

    def submission(self, recipe: Recipe, job: int, *, held: bool, project_has_run: bool = False) -> Submission:
        request, spec = recipe.request, recipe.request.spec
        stdout, stderr, append = spec.stdout, spec.stderr, spec.append_output
        if request.kind == "array":
            # The user's patterns name the log of each index, which the wrapper opens.
            stdout, stderr = os.path.join(self.folder.replace("%", "%%"), "job-%j.log"), None
        elif request.kind != "whole" or project_has_run:
            # Jobs that share a name must not erase each other's output.
            patterns = filter(None, (stdout, stderr))
            append |= any(not log_names.symbols(pattern) & {"j", "J", "A"} for pattern in patterns)
        return Submission(
            tag=tag(self.station_id, job),
            script_path=self.script(job),
            body=f"{recipe.start_wrapper} {job}\n",
            name=request.name,
            spec=spec,
            context=recipe.context,
            held=held,
            stdout=stdout,
            stderr=stderr,
            append_output=append,
            project_has_run=project_has_run,
        )


def tag(station_id: str, job: int) -> str:
    return f"samrm-{station_id}-{job}"
