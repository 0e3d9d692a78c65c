"""The agent as a process: one for each user and station, for as long as the user has a live project."""

import contextlib
import logging
import os
import shutil
import threading
import time
from functools import partial

from tenacity import Retrying, retry_if_exception_type, wait_exponential

from samrm_bs import places, wire
from samrm_bs.agent import endings
from samrm_bs.agent.survey import MISSING_SECONDS
from samrm_bs.agent.tracking import Tracked
from samrm_bs.agent.worker import Worker
from samrm_bs.batch.choice import new_adapter
from samrm_bs.batch.interface import JobStatus
from samrm_bs.batch.tags import job_tag, number_of
from samrm_bs.client.station import StationClient, private_folder
from samrm_bs.client.transport import Connection
from samrm_bs.errors import SamError, StationDown
from samrm_bs.protocol import AgentReport, JobReport, Order, Orders
from samrm_bs.spool import ProjectSpool, Recipe

LINGER_SECONDS = 3.0  # sam-submit starts the agent just before it registers the project
LONGEST_OUTAGE = 7 * 86400
log = logging.getLogger(__name__)


def run_agent() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    station = StationClient()
    station.identify()
    if lock := places.try_lock(os.path.join(private_folder(places.spool_dir(station.id)), places.AGENT_LOCK)):
        threading.excepthook = _die
        with lock:
            Agent(station).run()


def _die(failure: threading.ExceptHookArgs) -> None:
    """Half an agent would look alive and do nothing. A dead one is shown as such, and restarted."""
    log.error("the agent failed", exc_info=failure.exc_value)
    os._exit(1)


class Agent:
    def __init__(self, station: StationClient) -> None:
        self._station = station
        self._station_id = station.id
        self._folder = places.spool_dir(station.id)
        self._workers: dict[object, Worker] = {}
        self._recipes: dict[tuple[str, int], tuple[Recipe, Worker]] = {}
        self._jobs: dict[int, Tracked] = {}
        self._ordered: set[int] = set()
        self._newest_job = 0
        self._address = b""
        self._has_work = False

    def run(self) -> None:
        version, needed_at = "", time.monotonic()
        while self._jobs or time.monotonic() - needed_at < LINGER_SECONDS:
            try:
                route = f"/v1/agent/orders?after={version}&wait={20 if self._jobs else 1}"
                orders = wire.typed(self._station.call("GET", route), Orders)
                self._has_work = orders.has_live_project
                self._pass_on_address()
                self._follow(orders.orders)
            except StationDown as outage:
                log.warning("%s", outage)
                if not self._wait_for_station():
                    return
                needed_at = time.monotonic()
                continue
            version, needed_at = orders.version, time.monotonic() if orders.has_live_project else needed_at

    def _wait_for_station(self) -> bool:
        """Return whether the same station is back. A personal one is started again, unless it was stopped."""
        began = time.monotonic()
        while self._has_work and os.path.isdir(self._folder) and (waited := time.monotonic() - began) < LONGEST_OUTAGE:
            time.sleep(min(0.1 + waited / 10, 10))
            has_crashed = os.path.exists(os.path.join(self._station.state_dir, places.SOCKET))
            if self._station.is_personal and not has_crashed:
                break
            with contextlib.suppress(SamError):
                return bool(self._station.identify()["id"] == self._station_id)
        return False

    def _pass_on_address(self) -> None:
        """Workers may not see the station's own folder."""
        with contextlib.suppress(OSError), open(os.path.join(self._station.state_dir, places.ADDRESS), "rb") as file:
            if (address := file.read()) != self._address:
                places.write_whole(os.path.join(self._folder, places.ADDRESS), address)
                self._address = address

    def _follow(self, orders: list[Order]) -> None:
        self._ordered = {order.job for order in orders}
        self._newest_job = max([self._newest_job, *self._ordered])
        shares: dict[Worker, list[Tracked]] = {worker: [] for worker in self._workers.values()}
        unsaved = AgentReport()
        for order in orders:
            spool = ProjectSpool(self._station_id, order.spool)
            try:
                recipe, worker = self._saved(spool, order.revision)
            except (OSError, ValueError, SamError) as error:
                unsaved.trouble[order.project] = f"the agent cannot read the saved job: {error}"
                if order.verdict is not None or order.want in ("cancelled", "gone"):
                    # The station disbelieves this of a job that it hears from.
                    unsaved.jobs.append(JobReport(job=order.job, event="ended", missing_s=MISSING_SECONDS))
                elif order.first and os.path.isdir(spool.folder):  # else it may be another SAMRM_HOME's
                    unsaved.jobs.append(
                        JobReport(job=order.job, event="refused", detail=unsaved.trouble[order.project])
                    )
                continue
            if order.job not in self._jobs:
                self._jobs[order.job] = Tracked(order, spool, recipe)
            if order.verdict is not None:
                with contextlib.suppress(OSError):
                    places.write_whole(spool.verdict(), str(order.verdict))
            self._jobs[order.job].order = order
            shares.setdefault(worker, []).append(self._jobs[order.job])
        for worker, jobs in shares.items():
            worker.follow(jobs)
        for number in self._jobs.keys() - self._ordered:
            self._forget(self._jobs.pop(number))
        if unsaved.trouble:
            self._station.call("POST", "/v1/agent/reports", wire.encode(unsaved))

    def _forget(self, job: Tracked) -> None:
        endings.clear_away(job)
        if job.was_refused_first:
            shutil.rmtree(job.spool.folder, ignore_errors=True)

    def _saved(self, spool: ProjectSpool, revision: int) -> tuple[Recipe, Worker]:
        if (spool.name, revision) not in self._recipes:
            recipe = spool.recipe(revision)
            folder = os.path.join(self._folder, recipe.batch.adapter)
            adapter = new_adapter(recipe.batch, recipe.context.env, folder, recipe.spec)
            key = wire.encode([recipe.batch, adapter.env])
            if key not in self._workers:
                report = partial(_report, self._station.new_connection())
                self._workers[key] = Worker(adapter, report, self._is_orphan)
                self._workers[key].start()
            self._recipes[spool.name, revision] = (recipe, self._workers[key])
        return self._recipes[spool.name, revision]

    def _is_orphan(self, status: JobStatus) -> bool:
        """Whether a waiting job has our tag but no order, as one that turns up after it was given up."""
        number = number_of(status.tag)
        is_job = status.tag == job_tag(self._station_id, number) and status.state in ("held", "queued", "stuck")
        is_stand_in = status.tag == job_tag(self._station_id, number, True) and status.state == "held"
        return (is_job or is_stand_in) and number <= self._newest_job and number not in self._ordered


def _report(connection: Connection, report: AgentReport) -> None:
    patiently = Retrying(retry=retry_if_exception_type(StationDown), wait=wait_exponential(0.05, max=5))
    patiently(connection.call, "POST", "/v1/agent/reports", wire.encode(report))
