"""What status, why and logs show."""

import os
import time
from collections import Counter
from typing import Any

from samrm_bs import wire
from samrm_bs.policy.explain import decisions, explain
from samrm_bs.quantities import counted
from samrm_bs.station import consumers
from samrm_bs.station.agents import needs_agent
from samrm_bs.station.books import Project
from samrm_bs.station.core import Station
from samrm_bs.station.records import JobRecord, ProjectRecord, UnitRecord


def project_status(station: Station, record: ProjectRecord) -> dict[str, Any]:
    live = station.books.projects.get(record.id) or Project(record)
    running = live.jobs_in("running")
    queued = [job for job in live.jobs.values() if job.is_queued]
    planned = station.policy.projects.get(record.id) if record.pin_s is not None and record.state == "running" else None
    pinned, pinned_bytes = (len(planned.ready), planned.ready_bytes) if planned else (0, 0)
    admitted = sum(job.record.state == "admitted" for job in queued)
    return {
        "project": record.name,
        "job": record.stand_in_id,
        "state": record.shown_state,
        "note": record.note,
        "faulted": record.faulted and record.state == "paused",
        "kind": record.kind,
        "uid": record.uid,
        "group": record.group,
        "mode": record.mode,
        "batch": record.batch,
        "gate": record.gate,
        "lacks_gate": live.lacks_gate,
        "spool": record.spool,
        "terms": wire.plain(record.terms),
        "submitted": record.submitted,
        "ended": record.ended,
        "pinned_until": record.pinned_until,
        "files": {
            "total": record.files_total,
            "done": record.files_done + pinned,
            "failed": record.files_failed,
            "in_use": sum(unit.weight for job in running for unit in job.leased.values()),
            "finished": sum(unit.weight for job in running for unit in job.finished.values()),
        },
        "bytes": {"total": record.bytes_total, "done": record.bytes_done + pinned_bytes},
        "jobs": {
            "running": len(running),
            "admitted": admitted,
            "waiting": len(queued) - admitted,
            "started": record.jobs_started,
        },
        "seconds": {"slots": round(record.slot_seconds, 3), "work": round(record.work_seconds, 3)},
        "deferred": next((job.detail for job in queued if job.record.native_id is None), "")
        or live.stand_in_trouble * (record.stand_in_id is None),
        "needs_agent": not record.is_over and needs_agent(live),
        "agent_alive": station.books.agents[record.uid].is_alive,
    }


def station_status(station: Station, uid: int | None) -> dict[str, Any]:
    """List one user's projects, or with None everyone's."""
    records = (r for r in station.books.records.values() if uid in (None, r.uid) and r.state != "refused")
    return {
        **spaces(station),
        "broker": (uplink := station.permits.uplink) and {"name": uplink.name, "trouble": uplink.trouble},
        "stores": {name: store.counters() for name, store in station.stores.items()},
        "peers": station.peers.status(),
        "projects": [project_status(station, record) for record in records],
    }


def spaces(station: Station) -> dict[str, Any]:
    disks = {
        disk.name: {"size": int(disk.capacity), "used": disk.used, "pinned": disk.capacity - disk.room}
        for disk in station.policy.cache.disks
    }
    return {"cache": disks.pop(None), "staging": disks}


async def failures(station: Station, record: ProjectRecord, limit: int) -> list[dict[str, Any]]:
    if not record.files_failed or not limit:
        return []
    units = await station.books.ledger.read(
        "units", UnitRecord, "project = ? AND state = 'failed'", record.id, limit=limit
    )
    return [
        {
            "index": unit.index,
            "path": unit.files[0].path if unit.files else None,
            "files": unit.weight,
            "attempts": unit.attempts,
            "exit_code": unit.exit_code,
            "error": unit.error,
        }
        for unit in units
    ]


def why(station: Station, record: ProjectRecord) -> list[str]:
    name, undone = record.name, record.files_total - record.files_done
    done = project_status(station, record)["files"]["done"]
    lines = [f"{name} is {record.shown_state}: {done:,} of {counted(record.files_total, 'file')} done."]
    if record.state == "paused":
        lines.append(f"It is paused because {record.note}")
    if record.state == "paused" and not record.awaits_room:
        lines.append(f"samrm resume {name} goes on; samrm update {name} takes a new script or options first.")
    if record.files_failed:
        lines.append(f"Failed: {counted(record.files_failed, 'file')}; samrm status {name} names them.")
    project = station.books.projects.get(record.id)
    if project is None and record.pin_s is not None:
        return lines
    if project is None:
        return lines + ([f"samrm recover {name} runs the remaining {counted(undone, 'file')}."] if undone else [])
    if project.trouble:
        lines.append(f"Trouble with the batch system: {project.trouble}")
    if record.batch in station.books.leaking_gates:
        lines.append(
            f"[batch.{record.batch}] starts jobs behind shut gates, so they are held instead; see samrm doctor."
        )
    if needs_agent(project) and not station.books.agents[record.uid].is_alive:
        lines.append("Its agent is not running, so no job is submitted or released. Any samrm command restarts it.")
    lines += consumers.explain(station.books, project) + _about_stores(station, project) + _about_jobs(project)
    if project.in_policy and record.state != "ending":
        is_single = all(len(unit.files) == 1 for unit in list(project.units.values())[:100])
        lines += explain(station.policy, record.id, "file" if is_single else "unit")
        if decided := decisions(station.policy, record.id, time.monotonic()):
            lines += ["Latest decisions:", *decided]
    return lines


def _about_stores(station: Station, project: Project) -> list[str]:
    outages = {name: store.outage.cause for name, store in station.stores.items() if store.outage.cause}
    notes = {name: said for name in station.stores if (said := station.stager.delivery.notes(name))}
    if not (outages or notes or station.permits.uplink or station.stager.disk.cause):
        return []
    used = {file.store for unit in project.units.values() for file in unit.files} - {None}
    lines = [
        f"The store {name} is down, and is tried again now and then: {outages[name]}"
        for name in outages
        if name in used
    ]
    lines += [note for name in notes if name in used for note in notes[name]]
    lines += station.permits.notes(used) + station.peers.notes(used)
    if used and station.stager.disk.cause:
        lines.append(f"No file is fetched until there is room in the cache's folder, {station.stager.disk.cause}")
    return lines


def _about_jobs(project: Project) -> list[str]:
    record, lines = project.record, []
    if running := len(project.jobs_in("running")):
        at_limit = ", which is the limit that --jobs sets" if running >= record.terms.max_jobs else ""
        lines.append(f"Running: {counted(running, 'job')}{at_limit}.")
    waits: Counter[str] = Counter()
    for job in project.jobs.values():
        if job.record.cancelling or (job.record.state == "left" and record.state == "ending"):
            waits["Waiting for the batch system to confirm their end"] += 1
        elif job.is_queued and job.record.native_id is None:
            waits[f"Not yet submitted{f', and tried again soon ({job.detail})' if job.detail else ''}"] += 1
        elif job.record.state == "admitted":
            waits[f"Free to start, in the batch system's queue{f' ({job.detail})' if job.detail else ''}"] += 1
        elif job.is_queued:
            waits["Kept from starting until there are files for them"] += 1
    return lines + [f"{what}: {counted(count, 'job')}." for what, count in waits.items()]


async def logs(station: Station, record: ProjectRecord, query: dict[str, str]) -> list[dict[str, str]]:
    """List output files: all, or those of one job, index or file, or of the failed files."""
    ledger = station.books.ledger
    jobs = await ledger.read("jobs", JobRecord, "project = ?", record.id)
    jobs = [job for job in jobs if query.get("job") in (None, job.native_id)]
    entries = []
    if record.kind == "array" or query.keys() & {"index", "file", "failed"}:
        units = [u for u in await ledger.read("units", UnitRecord, "project = ?", record.id) if _is_asked(u, query)]
        ran_them = {job.id for job in jobs} & {unit.job for unit in units}
        entries = [{"of": f"index {u.index}", "path": u.log} for u in units if u.log and u.job in ran_them]
        if query.keys() - {"job"}:
            jobs = [] if entries else [job for job in jobs if job.id in ran_them]
    return entries + [{"of": f"job {job.native_id} on {job.host}", "path": path} for job in jobs for path in job.logs]


def _is_asked(unit: UnitRecord, query: dict[str, str]) -> bool:
    names = (name for file in unit.files for name in (file.path, os.path.basename(file.path)))
    return (
        query.get("index") in (None, str(unit.index))
        and ("file" not in query or query["file"] in names)
        and ("failed" not in query or unit.state == "failed")
    )
