"""What PBS and Torque say of their jobs and servers. A job's own text can neither spoil nor forge either listing."""

import contextlib
import html
import re
from collections.abc import Mapping
from typing import NamedTuple

from samrm_bs.batch import tags
from samrm_bs.batch.interface import JobStatus
from samrm_bs.jobspec.dialects.pbs_resources import seconds

Record = dict[str, str]  # attributes by their names in lower case, with the job's id as "job_id"
_SCRIPT = re.compile(rf"/({tags.TAG})\Z")
_WAITING, _ENDED = ("Q", "H", "W", "T"), ("F", "C", "X")
_KILLED = 256  # plus the signal


class Codes(NamedTuple):
    """The negative exit statuses for which the job is to blame. The rest mean that it was lost with its node."""

    system: str
    causes: Mapping[int, str]


def parse_text(output: str) -> list[Record]:
    """Read `qstat -f`. PBS escapes line ends in values; Torque does not, so its jobs are read from XML."""
    records: list[Record] = []
    for line in output.replace("\n\t", "").split("\n"):
        if heading := re.fullmatch(r"(?:Job Id|Server): (\S+)\s*", line):
            records.append({"job_id": heading[1]})
        elif records and (attribute := re.fullmatch(r" {4}(\S+) = (.*)", line)):
            records[-1].setdefault(attribute[1].lower(), attribute[2])
    return records


def parse_xml(output: str) -> list[Record]:
    """Read `qstat -x`, which no XML parser takes: it may be several documents, with control characters in them."""
    records = []
    for job in re.findall("<Job>(.*?)</Job>", output, re.DOTALL):
        record: Record = {}
        path: list[str] = []
        for closes, name, text in re.findall(r"<(/?)([\w.]+)>([^<]*)", job):
            path = path[:-1] if closes else [*path, name.lower()]
            if text and not closes:
                record[".".join(path)] = html.unescape(text)
        records += [record] if "job_id" in record else []
    return records


def arguments_of(record: Record) -> str:
    return record.get("submit_arguments") or record.get("submit_args", "")


def tag_of(record: Record) -> str | None:
    script = _SCRIPT.search(arguments_of(record))
    index = re.search(r"\[([0-9]{0,9})\]", record["job_id"])
    if script is None or (index and not index[1]):
        return None
    return tags.following(script[1], int(index[1])) if index else script[1]


def has_ended(record: Record) -> bool:
    return record.get("job_state") in _ENDED


def is_waiting(record: Record) -> bool:
    return record.get("job_state") in _WAITING


def statuses(records: list[Record], codes: Codes) -> list[JobStatus]:
    tagged = ((record, tag) for record in records if (tag := tag_of(record)))
    return [_ended(record, tag, codes) if has_ended(record) else _live(record, tag) for record, tag in tagged]


def _live(record: Record, tag: str) -> JobStatus:
    native_id, comment, holds = record["job_id"], record.get("comment", ""), record.get("hold_types", "")
    limit, priority = None, _number(record, "priority")
    with contextlib.suppress(ValueError):
        limit = seconds(record.get("resource_list.walltime", ""), has_days=True)
    if not is_waiting(record):
        return JobStatus(tag, native_id, "running", "", limit, priority=priority)
    if record["job_state"] == "H" and ("too many failed attempts" in comment or "p" in holds):
        return JobStatus(tag, native_id, "stuck", f"PBS could not start it: {comment}")
    if "u" in holds:
        return JobStatus(tag, native_id, "held", "", limit, priority=priority)
    if record["job_state"] == "H":
        comment = f"waits for {record['depend']}" if "depend" in record else "held by an administrator"
    return JobStatus(tag, native_id, "queued", comment, limit, priority=priority)


def _ended(record: Record, tag: str, codes: Codes) -> JobStatus:
    status, substate = _number(record, "exit_status"), record.get("substate")
    is_torque = record["job_state"] == "C"
    has_started = "start_time" in record if is_torque else status is not None
    # Torque tells such an end like a kill, and PBS like a success.
    if not has_started and "depend" in record and (status == _KILLED + 15 if is_torque else substate == "92"):
        return JobStatus(tag, record["job_id"], "ended", "a dependency has failed", can_never_start=True)
    if status is None:
        words, by_itself = "that it was deleted before it started", False
    elif status - _KILLED in (9, 15) if is_torque else substate == "91":
        words, by_itself = "that it was deleted as it ran", False
    elif status < 0:
        words = f"{codes.causes.get(status, 'that it was lost')} (status {status})"
        by_itself = status in codes.causes
    else:
        words, by_itself = f"signal {status - _KILLED}" if status > _KILLED else f"exit code {status}", True
    return JobStatus(tag, record["job_id"], "ended", f"{codes.system} reports {words}", by_itself=by_itself)


def _number(record: Record, name: str) -> int | None:
    text = record.get(name, "")
    return int(text) if re.fullmatch("-?[0-9]{1,9}", text) else None
