"""What Grid Engine says of its jobs. Its XML is read by patterns, since a job's variables can make it ill-formed."""

import contextlib
import html
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from samrm_bs.batch import tags
from samrm_bs.batch.interface import JobStatus
from samrm_bs.errors import one_line
from samrm_bs.jobspec.dialects.sge_meaning import parse_tasks, parse_time

from .sge_job import LARGEST_ARRAY, TAG_VARIABLE

_TAG = re.compile(rf"<JB_context>.*?>{TAG_VARIABLE}</VA_variable>\s*<VA_value>({tags.TAG})<.*?</JB_context>", re.DOTALL)
_KILLED = 128 + 9
_BY_A_SIGNAL = 100
_RAN = (0, 25, 30)  # the last two follow from the exit codes 99 and 100


class Row(NamedTuple):
    """A job, or those tasks of an array that are in one state."""

    number: str
    tasks: str
    state: str
    priority: int | None
    time_limit_s: int | None
    is_dependent: bool

    @property
    def is_waiting(self) -> bool:
        return "q" in self.state or "w" in self.state

    def members(self) -> Iterator[tuple[str, int]]:
        """Yield each id, and its place in the array."""
        if not self.tasks:
            yield self.number, 0
        for part in self.tasks.split(","):
            with contextlib.suppress(ValueError):
                yield from ((f"{self.number}.{task}", task - 1) for task in parse_tasks(part)[:LARGEST_ARRAY])


class Details(NamedTuple):
    tag: str | None
    error: str


def parse_rows(output: str) -> list[Row]:
    """Read qstat -xml -r -pri."""
    rows = []
    for text in re.findall(r"(?s)<job_list\b.*?</job_list>", output):
        number, priority, limit = _value("JB_job_number", text), _value("JB_priority", text), None
        if asked := re.search(r'<hard_request name="h_rt"[^>]*>([^<]*)<', text):
            with contextlib.suppress(ValueError):
                limit = parse_time(asked[1])
        known = int(priority) if re.fullmatch("-?[0-9]{1,9}", priority) else None
        if re.fullmatch("[0-9]+", number):
            rows.append(
                Row(number, _value("tasks", text), _value("state", text), known, limit, "<predecessor_jobs>" in text)
            )
    return rows


def parse_details(output: str) -> dict[str, Details]:
    """Read qstat -xml -j, by job number."""
    details = {}
    for text in output.partition("</djob_info>")[0].split("<JB_job_number>")[1:]:
        tag = _TAG.search(text)
        error = re.sub(r"^.*?\[[0-9]+:[0-9]+\]: (error: )?", "", _value("QIM_message", text))
        details[text.partition("<")[0]] = Details(tag[1] if tag else None, one_line(error))
    return details


def job_status(row: Row, native_id: str, tag: str, error: str, has_user_hold: bool) -> JobStatus:
    if "E" in row.state:
        return JobStatus(tag, native_id, "stuck", f"Grid Engine keeps it in state {row.state}: {error or 'no reason'}")
    if not row.is_waiting:
        return JobStatus(tag, native_id, "running", "", row.time_limit_s, priority=row.priority)
    if "h" in row.state and has_user_hold:
        return JobStatus(tag, native_id, "held", "", row.time_limit_s, priority=row.priority)
    why = "it waits for other jobs" if row.is_dependent else "an operator holds it" if "h" in row.state else ""
    return JobStatus(tag, native_id, "queued", why, row.time_limit_s, priority=row.priority)


def parse_accounting(output: str, tag_by_id: Mapping[str, str]) -> list[JobStatus]:
    """Read qacct -j. A job that ran again has several records, of which the last counts."""
    ended = {}
    for text in re.split(r"(?m)^=+$", output):
        record = dict(re.findall(r"(?m)^(jobnumber|taskid|failed|exit_status) +([0-9]{1,10}\b.*?) *$", text))
        native_id = ".".join(record[key] for key in ("jobnumber", "taskid") if key in record)
        if native_id in tag_by_id and {"failed", "exit_status"} <= record.keys():
            ended[native_id] = _ending(tag_by_id[native_id], native_id, record["failed"], record["exit_status"])
    return list(ended.values())


def _ending(tag: str, native_id: str, failed: str, exit_status: str) -> JobStatus:
    failure, status = (int(re.split(r"[^0-9]", text)[0]) for text in (failed, exit_status))
    words = failed.partition(":")[2].strip() or f"failure {failure}"
    if failure in _RAN:
        detail = f"exit code {status}"
    elif failure == _BY_A_SIGNAL and status > 128:
        detail = f"signal {status - 128}"
    else:  # its exit status is 0 if it never started
        detail = words
    # qdel leaves the same record as any other SIGKILL.
    by_itself = failure != _BY_A_SIGNAL or status != _KILLED
    return JobStatus(tag, native_id, "ended", f"Grid Engine reports {detail}", by_itself=by_itself)


def _value(element: str, text: str) -> str:
    found = re.search(f"<{element}>([^<]*)<", text)
    return html.unescape(found[1]) if found else ""
