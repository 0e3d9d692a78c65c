"""What Slurm says of its jobs."""

import contextlib
import re

from samrm_bs.batch import tags
from samrm_bs.batch.interface import JobStatus, Unclear
from samrm_bs.jobspec.dialects.slurm_meaning import parse_array, parse_time

FIELDS = "JobArrayID:|,State:|,exit_code:|,Nice:|,TimeLimit:|,Reason:|,Command:"
_JOB = r"([0-9]+)(?:_\[?([-,:%0-9]+)\]?)?"
_ROW = re.compile(rf"{_JOB}\|([A-Z_]+)\|((?:[0-9]+:)?[0-9]*)\|(-?[0-9]+)\|([^|]*)\|(.*?)\|/.*/({tags.TAG})")
_ENDED_BY_ITSELF = {"COMPLETED", "FAILED", "OUT_OF_MEMORY", "TIMEOUT", "DEADLINE"}
_ENDED = _ENDED_BY_ITSELF | {"CANCELLED", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED"}


def parse_queue(output: str) -> list[JobStatus]:
    jobs, cluster = [], ""
    for line in output.split("\n"):
        if line.startswith("CLUSTER: "):
            cluster = ";" + line.split()[-1]
        elif row := _ROW.fullmatch(line.strip()):
            number, tasks, state, status, nice, limit, reason, tag = row.groups()
            seconds = parse_time(limit) if re.fullmatch("([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{2}){1,2}", limit) else None
            for name, own_tag in members(number, tasks, tag):
                jobs.append(
                    job_status(own_tag, name + cluster, state, _wait_status(status), reason, seconds, int(nice))
                )
        elif re.fullmatch(rf"[0-9][^|]*\|.*/{tags.TAG}", line.strip()):  # or all our jobs would seem to have vanished
            raise Unclear(f"squeue printed a row that cannot be read: {line.strip()!r}")
    return jobs


def _wait_status(text: str) -> int:
    """Slurm prints the status itself up to 22.05, and CODE:SIGNAL or nothing from 23.02."""
    code, _, rest = text.rpartition(":")
    return (int(code or 0) << 8) + int(rest or 0)


def members(number: str, tasks: str | None, tag: str) -> list[tuple[str, str]]:
    """Return each job's id and tag. Tasks that have never run may share a row, as in 7_[1-4,8%2]."""
    with contextlib.suppress(ValueError):
        if tasks:
            return [(f"{number}_{task}", tags.following(tag, task)) for task in parse_array(tasks)[0]]
    return [] if tasks else [(number, tag)]


def job_status(
    tag: str, native_id: str, state: str, status: int, reason: str, limit_s: int | None, nice: int
) -> JobStatus:
    if reason == "DependencyNeverSatisfied" or (state == "CANCELLED" and reason == "Dependency"):
        return JobStatus(tag, native_id, "ended" if state in _ENDED else "queued", reason, can_never_start=True)
    if state in _ENDED:
        detail = f"Slurm reports {state}"
        if status:
            detail += f", signal {status & 127}" if status & 127 else f", exit code {status >> 8}"
        return JobStatus(tag, native_id, "ended", detail, by_itself=state in _ENDED_BY_ITSELF)
    if state != "PENDING":
        return JobStatus(tag, native_id, "running", "", limit_s, priority=-nice)
    words = reason.replace("_", " ").lower()
    if "requeued held" in words or reason == "JobHoldMaxRequeue":
        return JobStatus(tag, native_id, "stuck", f"Slurm could not start it: {reason}")
    is_held = reason == "JobHeldUser" or words == "job requeued in held state"
    return JobStatus(
        tag, native_id, "held" if is_held else "queued", "" if is_held else reason, limit_s, priority=-nice
    )
