"""The station's side of a user's agent: the orders it is given, and what its reports mean."""

import time
from typing import Literal

from samrm_bs.batch.tags import number_in
from samrm_bs.protocol import AgentReport, Ending, HookCall, JobReport, Order
from samrm_bs.station import charging, lifecycle, outcomes, stand_ins
from samrm_bs.station.books import Books, Job, Project


def orders_for(books: Books, uid: int, cache_resources: set[str]) -> list[Order]:
    """`cache_resources` names the batch systems in which a job must also ask for cache space."""
    orders = []
    for project in books.projects.values():
        record = project.record
        if record.uid != uid or not record.has_batch_jobs:
            continue
        is_gated = record.gate is not None and record.batch not in books.leaking_gates
        steps_down = charging.steps_down(books.config, record)
        orders += [
            Order(
                job=job.record.id,
                project=record.name,
                spool=record.spool,
                revision=job.record.revision,
                want=_want(job, is_gated),
                admitted=job.record.state != "held",
                native_id=job.record.native_id,
                first=record.state == "submitting",
                project_has_run=record.jobs_started > 0,
                watch=job.watched or (job.record.state == "left" and record.state != "running"),
                has_begun=job.record.started is not None,
                gate=record.gate,
                cache_bytes=record.working_set if record.batch in cache_resources else 0,
                steps_down=steps_down,
            )
            for job in project.jobs.values()
        ]
        orders += stand_ins.orders(project)
    return orders


def needs_agent(project: Project) -> bool:
    record = project.record
    return record.has_batch_jobs and (
        record.state != "paused" or record.awaits_room or bool(project.jobs or record.stand_in)
    )


def user_needs_agent(books: Books, uid: int) -> bool:
    return any(project.record.uid == uid and needs_agent(project) for project in books.projects.values())


def _want(job: Job, is_gated: bool) -> Literal["held", "released", "cancelled", "gone"]:
    if job.record.state == "left":
        return "gone"
    if job.record.cancelling:
        return "cancelled"
    return "held" if job.record.state == "held" and not is_gated else "released"


def apply_report(books: Books, uid: int, report: AgentReport) -> None:
    for project in books.projects.values():
        if project.record.uid == uid and project.record.name in report.trouble:
            project.trouble = report.trouble[project.record.name]
    standing_in = {p.record.stand_in: p for p in books.projects.values() if p.record.uid == uid}
    for news in report.jobs:
        if news.job in standing_in:
            stand_ins.apply(books, standing_in[news.job], news)
        job = books.jobs.get(news.job)
        if job is not None and job.project.record.uid == uid:
            _apply(books, job, news)


def _apply(books: Books, job: Job, news: JobReport) -> None:
    project, record = job.project, job.record
    is_first = project.record.state == "submitting"
    if news.event == "ended":
        # A job that has spoken since it went missing from the list is alive.
        if news.missing_s is None or record.state != "running" or time.monotonic() - job.heard > news.missing_s:
            if record.state != "left":
                outcomes.end_work(books, job, news.ending or Ending(interrupted=True))
            close(books, job)
    elif news.event == "refused" or (is_first and news.event in ("down", "unclear")):
        if is_first:
            lifecycle.refuse(books, project, news.detail)
        elif record.revision == project.record.terms.revision:
            lifecycle.pause(books, project, news.detail)
        if news.event != "unclear" and record.state in ("held", "admitted"):
            close(books, job)
    else:
        job.detail = news.detail
        known = (news.native_id or record.native_id, news.time_limit_s or record.time_limit_s)
        if known != (record.native_id, record.time_limit_s):
            record.native_id, record.time_limit_s = known
            books.save_job(job)
        if is_first:
            lifecycle.activate(books, project)


def close(books: Books, job: Job) -> None:
    record = job.record
    record.state = "ended"
    books.save_job(job)
    if record.started is None:
        books.ledger.delete("jobs", (record.project, record.id))
    del books.jobs[record.id], job.project.jobs[record.id]


def apply_hook(books: Books, call: HookCall) -> None:
    """The epilogue only prompts the agent to look, so a wrong or forged call can lose nothing."""
    for job in books.jobs.values():
        known = {number_in(native_id) for native_id in (job.record.native_id, job.joined_as) if native_id}
        if job.project.record.uid == call.uid and number_in(call.native_id) in known:
            if call.event == "epilogue":
                job.watched = True
                books.orders_changed(job.project)
            elif job.record.state != "running":
                job.detail = "it has its node, and is starting"
