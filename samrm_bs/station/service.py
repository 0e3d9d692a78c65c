"""Run a station as a process, from its lock to its orderly end."""

import asyncio
import gc
import logging
import os
import signal
import time

from aiohttp import web

from samrm_bs import places
from samrm_bs.config import Config
from samrm_bs.peers.routes import PeerRoutes
from samrm_bs.station import agents
from samrm_bs.station.access import Access
from samrm_bs.station.books import Project
from samrm_bs.station.cache_routes import CacheRoutes
from samrm_bs.station.core import Station
from samrm_bs.station.edge import LARGEST_BODY, durable_replies
from samrm_bs.station.ledger import Ledger
from samrm_bs.station.network import Network, owning
from samrm_bs.station.offer_routes import OfferRoutes
from samrm_bs.station.sam_routes import SamRoutes
from samrm_bs.station.user_routes import UserRoutes
from samrm_bs.station.work_routes import WorkRoutes

log = logging.getLogger(__name__)


def run_station(config: Config) -> None:
    folder = config.station.state_dir
    # At the usual pace, the collector takes a third of the loop's time while thousands of files are under way.
    gc.set_threshold(100_000)
    with owning(folder, places.STATION_LOCK, "station", 0o700 if places.is_personal(config.path) else 0o755):
        ledger = Ledger(os.path.join(folder, "ledger.sqlite"))
        try:
            asyncio.run(_serve(config, ledger))
        finally:
            ledger.close()


async def _serve(config: Config, ledger: Ledger) -> None:
    station = Station(config, ledger)
    network = Network(config.station.state_dir, config.station.listen, always_tls=bool(config.peers))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, station.stopping.set)
    access = Access(station.books)
    app = web.Application(client_max_size=LARGEST_BODY, middlewares=[durable_replies(station)])
    app.add_routes([*UserRoutes(station, access, network.open_port).table(), *WorkRoutes(station, access).table()])
    app.add_routes(SamRoutes(station, access, network.open_port).table())
    app.add_routes(CacheRoutes(station, access).table())
    app.add_routes(OfferRoutes(station, access).table())
    app.add_routes(PeerRoutes(station).table())
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2, handler_cancellation=True)
    await runner.setup()
    chores = []
    try:
        if uplink := station.permits.uplink:
            chores.append(asyncio.create_task(uplink.run()))
            await uplink.tried()
        chores += [asyncio.create_task(remote.follow()) for remote in station.peers.remotes.values()]
        await station.peers.first_contact()
        station.restore()
        await ledger.commit()
        await network.open_socket(runner)
        if config.station.listen or any(record.needs_network for record in station.books.records.values()):
            await network.open_port()
        if station.peers.directory:
            station.peers.directory.publish(network.port_address)
        work = [station.keep_house(), _until_stopped(station), *(keeper.run() for keeper in station.gates.values())]
        chores += list(map(asyncio.create_task, work))
        log.info("station ready on %s", config.station.state_dir)
        ended, _ = await asyncio.wait(chores, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for chore in chores:
            chore.cancel()
        network.close()
        await runner.cleanup()
        await station.stager.close()
        await ledger.commit()
    log.info("station stopped")


async def _until_stopped(station: Station) -> None:
    """Return on request or, for a personal station, when it has long had nothing to do."""
    limit, is_personal = station.config.station.idle_stop, places.is_personal(station.config.path)
    while True:
        try:
            await asyncio.wait_for(station.stopping.wait(), min(limit, 60))
        except TimeoutError:
            if any(map(_needs_station, station.books.projects.values())):
                station.last_request = time.monotonic()
            if not is_personal or time.monotonic() - station.last_request < limit:
                continue
        return


def _needs_station(project: Project) -> bool:
    """Consumers of SAM's that wait in a batch queue could not start the station on its host."""
    record = project.record
    has_consumers = bool(record.sam_name and record.needs_network and record.state == "running")
    return agents.needs_agent(project) or has_consumers or record.pin_s is not None
