"""The routes that jobs, agents and the site's hooks call."""

import secrets
import time

from aiohttp import web

from samrm_bs.batch.tags import number_in
from samrm_bs.errors import NotFound
from samrm_bs.protocol import AgentReport, Download, Ending, Exchange, HookCall, Joining, Orders
from samrm_bs.station import agents, leases, outcomes
from samrm_bs.station.access import Access
from samrm_bs.station.books import Job
from samrm_bs.station.core import Station
from samrm_bs.station.edge import LONGEST_WAIT, body, number, reply

GATE_PATIENCE = 5.0


class WorkRoutes:
    def __init__(self, station: Station, access: Access) -> None:
        self._station = station
        self._books = station.books
        self._access = access
        self._run = secrets.token_hex(4)  # versions of orders begin anew with each start

    def table(self) -> list[web.RouteDef]:
        return [
            web.post("/v1/jobs/{job:[0-9]{1,18}}/join", self.join),
            web.post("/v1/jobs/{job:[0-9]{1,18}}/exchange", self.exchange),
            web.post("/v1/jobs/{job:[0-9]{1,18}}/leave", self.leave),
            web.post("/v1/jobs/{job:[0-9]{1,18}}/file", self.file),
            web.get("/v1/agent/orders", self.orders),
            web.post("/v1/agent/reports", self.report),
            web.post("/v1/hooks", self.hook),
        ]

    async def join(self, request: web.Request) -> web.Response:
        project = self._access.job(request).project
        joining = await body(request, Joining)
        await self._station.look_before_start(project)
        job = self._access.job(request)  # it may have ended while the body arrived
        refusal = leases.join(self._books, job, joining)
        self._station.settle()
        record = job.project.record
        if refusal:
            await self._gate_is_lowered(job)
            return reply({"refusal": refusal})
        return reply(
            {
                "refusal": None,
                "project": record.name,
                "array_job": number_in(record.stand_in_id or record.first_native_id or ""),
                "is_first": record.jobs_started == 1,
                "shared": leases.whereabouts(self._books, record.shared),
                "heartbeat_s": leases.heartbeat(self._books),
            }
        )

    async def exchange(self, request: web.Request) -> web.Response:
        job = self._access.job(request)
        asked = await body(request, Exchange)
        if job.record.state != "running":
            raise NotFound("the station counts this job as ended")
        job.heard = time.monotonic()
        outcomes.apply_results(self._books, job, asked.results)
        if asked.logs:
            job.record.logs = asked.logs
            self._books.save_job(job)
        if asked.is_last:
            job.watched = job.sends_outputs = True
            leases.dismiss(self._books, job, job.record.dismissal or "it has ended")
        if (lease := asked.lease) is None:
            self._station.settle()
            if asked.is_last:
                await self._gate_is_lowered(job)
            return reply({})
        leases.ask(self._books, job, lease, asked.startup_s)
        self._station.settle()
        patience = min(LONGEST_WAIT, self._books.config.station.lease / 4)
        await job.answered.until(lambda: leases.is_answered(job, lease), patience)
        return reply(leases.answer(self._books, job, lease))

    async def leave(self, request: web.Request) -> web.Response:
        job = self._access.job(request)
        ending = await body(request, Ending)
        if job.record.state == "running":
            outcomes.end_work(self._books, job, ending)
            self._station.settle()
        await self._gate_is_lowered(job)
        return reply({})

    async def file(self, request: web.Request) -> web.FileResponse:
        job = self._access.job(request)
        return web.FileResponse(leases.served_copy(self._books, job, (await body(request, Download)).path), 1 << 20)

    async def _gate_is_lowered(self, job: Job) -> None:
        """In model ii, the resource that a leaving job gives back would start another with no data."""
        if keeper := self._station.gates.get(job.project.record.batch):
            await keeper.caught_up(GATE_PATIENCE)

    async def orders(self, request: web.Request) -> web.Response:
        uid = self._access.user(request).uid
        link = self._books.agents[uid]

        def version() -> str:
            return f"{self._run}.{link.version}"

        link.listening += 1
        try:
            seconds = min(number(request, "wait", 0), LONGEST_WAIT)
            await link.changed.until(lambda: version() != request.query.get("after"), seconds)
        finally:
            link.listening -= 1
            link.last_seen = time.monotonic()
        is_needed = agents.user_needs_agent(self._books, uid)
        cache_resources = {name for name, keeper in self._station.gates.items() if keeper.counts_cache}
        return reply(Orders(version(), agents.orders_for(self._books, uid, cache_resources), is_needed))

    async def report(self, request: web.Request) -> web.Response:
        uid = self._access.user(request).uid
        agents.apply_report(self._books, uid, await body(request, AgentReport))
        self._station.settle()
        return reply({})

    async def hook(self, request: web.Request) -> web.Response:
        self._access.require_hook(request)
        agents.apply_hook(self._books, await body(request, HookCall))
        return reply({})
