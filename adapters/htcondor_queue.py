"""What a job's ClassAd says of it, and constraints that name jobs."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from samrm_bs.batch import tags
from samrm_bs.batch.commands import runs_of
from samrm_bs.batch.interface import JobStatus

from .htcondor_job import GATE, READY, TAG

IDLE, RUNNING, REMOVED, COMPLETED, HELD = range(1, 6)
_BY_USER, _AT_SUBMISSION = 1, 15  # reasons for a hold
_LIMITS = ("AllowedJobDuration", "AllowedExecuteDuration", "MaxRuntime")
ATTRIBUTES = [TAG, GATE, READY, "ClusterId", "ProcId", "JobStatus", "JobPrio", "NumJobStarts", "RemoteHost", *_LIMITS]
ATTRIBUTES += ["Owner", "HoldReason", "HoldReasonCode", "RemoveReason", "ExitCode", "ExitBySignal", "ExitSignal"]
IS_FRESH = "(NumJobStarts ?: 0) == 0"
IS_OUR_HOLD = f"JobStatus == {HELD} && member(HoldReasonCode, {{{_BY_USER}, {_AT_SUBMISSION}}}) && {IS_FRESH}"


def statuses(ads: Iterable[Mapping[str, Any]], in_queue: bool) -> list[JobStatus]:
    return [_status(ad, in_queue) for ad in ads if tags.is_tag(str(ad.get(TAG)))]


def native_id(ad: Mapping[str, Any]) -> str:
    return f"{ad.get('ClusterId')}.{ad.get('ProcId')}"


def _status(ad: Mapping[str, Any], in_queue: bool) -> JobStatus:
    limits = [limit for name in _LIMITS if isinstance(limit := ad.get(name), int) and limit > 0]
    priority = ad["JobPrio"] if isinstance(ad.get("JobPrio"), int) else None
    job = JobStatus(ad[TAG], native_id(ad), "running", time_limit_s=min(limits, default=None), priority=priority)
    state, has_started = ad.get("JobStatus"), bool(ad.get("NumJobStarts"))
    if state == COMPLETED:
        how = f"signal {ad.get('ExitSignal')}" if ad.get("ExitBySignal") else f"exit code {ad.get('ExitCode')}"
        return replace(job, state="ended", detail=how, by_itself=True)
    if state == HELD and ad.get("HoldReasonCode") in (_BY_USER, _AT_SUBMISSION) and not has_started:
        return replace(job, state="held")
    if state == HELD:
        detail = f"HTCondor holds it: {ad.get('HoldReason')}"
        if os.getuid() == 0 and "Permission denied" in detail:
            detail = f"HTCondor runs root's jobs as {ad.get('Owner')}, so submit as an ordinary user. {detail}"
        return replace(job, state="stuck", detail=detail)
    if state == REMOVED and not (in_queue and "RemoteHost" in ad):  # while it has a host, it may still be at work
        reason = str(ad.get("RemoveReason", "removed"))
        return replace(job, state="ended", detail="it was evicted" if "NumJobStarts" in reason else reason)
    if state == IDLE and has_started:  # its own Requirements keep it from starting, until its policy removes it
        return replace(job, state="ended", detail="it was evicted")
    if state == IDLE:
        return replace(job, state="queued", detail="its gate is shut" * (GATE in ad and ad.get(READY) is not True))
    return job


def among(native_ids: Iterable[str]) -> str:
    """Return a constraint for these jobs. One that was submitted alone knows itself by its cluster."""
    clusters = defaultdict(list)
    for cluster, _, process in (native_id.partition(".") for native_id in native_ids):
        if cluster.isdecimal() and (process or "0").isdecimal():
            clusters[int(cluster)].append(int(process or 0))
    terms = (
        f"ClusterId == {cluster} && ProcId >= {first} && ProcId <= {last}"
        for cluster, processes in clusters.items()
        for first, last in runs_of(processes)
    )
    return f"({' || '.join(terms) or 'false'})"
