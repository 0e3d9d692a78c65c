"""Submit 1,000 jobs held and release them: the agent, a loop over the native commands, and PSI/J.

Each cluster is kept from starting jobs, so that only the calls are timed.
"""

import contextlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from benchmarks.common import scratch
from samrm_bs.agent.tracking import Tracked
from samrm_bs.agent.worker import Worker
from samrm_bs.batch.choice import adapter_class
from samrm_bs.client import saving
from samrm_bs.client.submitting import adapter_for
from samrm_bs.config import BatchSettings, load_config
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.model import Program
from samrm_bs.jobspec.request import combine
from samrm_bs.protocol import Order
from samrm_bs.quantities import Duration
from samrm_bs.spool import ProjectSpool, Recipe
from tests.cluster.base import Cluster, until
from tests.cluster.htcondor import HTCondor
from tests.cluster.sge import Sge
from tests.cluster.slurm import Slurm

JOBS, POLL_SECONDS, WATCHED_SECONDS = 1000, 1, 5
# For each system: its cluster, what keeps jobs from starting, how one is submitted, and how one is released.
SYSTEMS = {
    "slurm": (
        lambda: Slurm("MaxJobCount=50000\n"),
        "for p in $(sinfo -h -o %R); do scontrol update PartitionName=$p State=DOWN; done",
        "sbatch --parsable --hold job",
        "scontrol release $id",
    ),
    "sge": (Sge, "qmod -d all.q", "qsub -terse -h job", "qrls $id"),
    "htcondor": (
        HTCondor,
        "condor_off -daemon negotiator",
        "condor_submit -terse job.sub",
        "condor_release ${id%% *}",
    ),
}
PSIJ = """
import sys, time, psij
executor, began = psij.JobExecutor.get_instance("slurm"), time.monotonic()
for _ in range(int(sys.argv[1])):
    executor.submit(psij.Job(psij.JobSpec(executable="/bin/true")))
print(time.monotonic() - began)
"""


def run() -> None:
    for name, (_, _, submit, release) in SYSTEMS.items():
        with idle_cluster(name) as (_, folder):
            loop = f"for n in $(seq {JOBS}); do id=$({submit}); {release}; done"
            began = time.monotonic()
            subprocess.run(["bash", "-ec", loop], cwd=folder, check=True, stdout=subprocess.DEVNULL)
            native = time.monotonic() - began
        for jobs in (JOBS, 10 * JOBS):
            with idle_cluster(name) as (cluster, folder):
                ours, polls, poll_seconds = by_the_agent(name, jobs)
                cluster.clear()
            beside = f"; loop {native:.1f} s, {native / ours:.1f} times as long" if jobs == JOBS else ""
            print(f"{name:<9}{jobs:>6,} jobs: {ours:.2f} s{beside}")
            print(
                f"{'':<21} {polls} polls in {WATCHED_SECONDS} intervals, of {1000 * poll_seconds:.0f} ms each",
                flush=True,
            )
            if name == "slurm" and jobs == JOBS:
                with idle_cluster(name) as (_, folder):
                    peer = by_psij(folder)
                print(f"{'':<21} PSI/J, which only submits: {peer:.1f} s, {peer / ours:.1f} times as long")


@contextlib.contextmanager
def idle_cluster(name: str) -> Iterator[tuple[Cluster, Path]]:
    new, keep_idle, _, _ = SYSTEMS[name]
    with new() as cluster, scratch() as folder, contextlib.chdir(folder):
        folder.chmod(0o777)
        (folder / "job").write_text("#!/bin/sh\ntrue\n")
        (folder / "job.sub").write_text(f"executable = {shutil.which('true')}\nhold = true\nqueue\n")
        cluster.run("sh", "-c", keep_idle)
        with mock.patch.dict(os.environ, cluster.env, SAMRM_HOME=str(folder), HOME=str(folder)):
            yield cluster, folder


def by_the_agent(name: str, count: int) -> tuple[float, int, float]:
    """Give the agent's own worker the orders that a station would. Return the seconds, and the polls that follow."""
    settings, context = BatchSettings(adapter=name, poll=Duration(POLL_SECONDS)), saving.present_context()
    request = combine(Program(None, ["true"]), {"dataset": "x", "each": True}, [], dialects.named(name), name, {})
    spool = ProjectSpool("0a", "0" * 16)
    recipe = Recipe(
        request=request,
        spec=request.spec,
        context=context,
        batch=settings,
        uses_copies=False,
        shared_depths=[],
        has_groups=False,
    )
    saving.save_revision(spool, 1, recipe, load_config(None), adapter_class(name).abilities_with(settings))
    facts = {"project": "p", "spool": spool.name, "revision": 1, "native_id": None, "project_has_run": True}
    began = time.monotonic()
    adapter, _ = adapter_for(request, settings, context)
    orders = [Order(job=n + 1, want="held", admitted=False, first=False, watch=False, **facts) for n in range(count)]
    jobs = [Tracked(order, spool, recipe) for order in orders]
    worker = Worker(adapter, lambda report: None, lambda status: False)
    worker.start()
    worker.follow(jobs)
    wait_for(lambda: all(job.native_id for job in reversed(jobs)))
    for order in orders:
        order.want = "released"
    worker.follow(jobs)
    wait_for(lambda: all(job.is_released for job in reversed(jobs)))
    seconds, began = time.monotonic() - began, time.monotonic()
    listed = adapter.poll()
    poll_seconds = time.monotonic() - began
    assert sorted((status.tag, status.state) for status in listed) == sorted((job.tag, "queued") for job in jobs)
    with mock.patch.object(adapter, "poll", wraps=adapter.poll) as poll:
        time.sleep(WATCHED_SECONDS * POLL_SECONDS)
    worker.follow([])
    return seconds, poll.call_count, poll_seconds


def wait_for(condition) -> None:
    until(condition, 600, gap=0.005)


def by_psij(folder: Path) -> float:
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--target", folder / "peer", "psij-python"]
    subprocess.run(pip, check=True, env=os.environ | {"HOME": os.path.expanduser("~root")})
    env = os.environ | {"PYTHONPATH": str(folder / "peer")}
    return float(subprocess.check_output([sys.executable, "-c", PSIJ, str(JOBS)], env=env, text=True).split()[0])
