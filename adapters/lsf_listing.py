"""What LSF says of its jobs. IBM LSF and volclava share the long formats, but few fields of `bjobs -o`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from samrm_bs.batch import tags
from samrm_bs.batch.interface import JobStatus

_HEAD = re.compile(r"Job <([0-9]+)(?:\[([1-9][0-9]{0,8})\])?>, ")
_OUR_COMMAND = re.compile(rf", ?Command ?</bin/sh ?'?/.*?/({tags.TAG})'?>")
_ENDING = re.compile(r"(?m)^\w{3} \w{3} [ 0-9:]+: (Done ?successfully|Exited.*)")
_NEVER = "Dependency condition invalid or never satisfied"
_STOPPED_FROM_OUTSIDE = r"TERM_(OWNER|ADMIN|FORCE|PREEMPT|REQUEUE|ZOMBIE|REMOVE|BUCKET|ORPHAN|CHKPNT|WINDOW|LOAD|RC)"
_SIGNALS_OF_BKILL = (2, 15, 9)
_AT_THE_RUN_LIMIT = 140  # SIGUSR2


class Record(NamedTuple):
    native_id: str
    tag: str | None  # None for a job that is not ours
    state: str  # in LSF's word; bhist gives none
    text: str


def records(output: str) -> Iterator[Record]:
    for text in re.split(r"(?m)^(?=Job <[0-9])", output):
        if head := _HEAD.match(text):
            first_line = text.partition("\n")[0]
            command, states = _OUR_COMMAND.search(first_line), re.findall(r">, Status <(\w+)>", first_line)
            tag = tags.following(command[1], int(head[2] or 1) - 1) if command else None
            yield Record(f"{head[1]}[{head[2]}]" if head[2] else head[1], tag, states[-1] if states else "", text)


def parse_history(output: str) -> list[JobStatus]:
    """Read `bhist -l`, which wraps its lines. A job that was requeued after its last end is still live."""
    return [
        _ended(record.tag, record)
        for record in records(re.sub(r"\n {21,}", "", output))
        if record.tag
        and (ends := list(_ENDING.finditer(record.text)))
        and not re.search(r": (Pending|Dispatched)", record.text[ends[-1].end() :])
    ]


def job_status(tag: str, record: Record) -> JobStatus:
    """Read one job of `bjobs -UF`. UNKWN and ZOMBI jobs may still run."""
    if record.state in ("DONE", "EXIT"):
        return _ended(tag, record)
    limit = re.search(r"(?m)^ .*RUNLIMIT.*\n.*?([0-9]{1,9}(?:\.[0-9]+)?) min[^\n0-9]*(?:of \S+)?\s*$", record.text)
    limit_s = round(float(limit[1]) * 60) if limit else None
    told = re.search(", Job Priority <([0-9]{1,9})>", record.text)
    priority = int(told[1]) if told else None
    if record.state == "PSUSP":
        return JobStatus(tag, record.native_id, "held", "", limit_s, priority=priority)
    if record.state not in ("PEND", "WAIT", "FWD_PEND"):
        detail = "" if record.state == "RUN" else f"LSF reports {record.state}"
        return JobStatus(tag, record.native_id, "running", detail, limit_s, priority=priority)
    reasons = re.search(r"PENDING REASONS:\s*\n\s*(.*?)(?:: [0-9]+ hosts?)?;", record.text)
    detail, is_hopeless = reasons[1] if reasons else "", _NEVER in record.text
    return JobStatus(tag, record.native_id, "queued", detail, limit_s, can_never_start=is_hopeless, priority=priority)


def _ended(tag: str, record: Record) -> JobStatus:
    words = re.sub(r"\s", "", "".join(_ENDING.findall(record.text)[-1:]))
    if record.state == "DONE" or words.startswith("Done"):
        return JobStatus(tag, record.native_id, "ended", "LSF reports DONE", by_itself=True)
    code, signal = (re.search(f"{kind}([0-9]{{1,3}})", words) for kind in ("exitcode", "signal"))
    reason = re.search(r"\b(TERM_[A-Z_]+):", record.text.partition("\n")[2])
    number = int(code[1]) if code else 128 + int(signal[1]) if signal else None
    facts = [code and f"exit code {code[1]}", signal and f"signal {signal[1]}", reason and reason[1]]
    if reason:
        by_itself = not re.match(_STOPPED_FROM_OUTSIDE, reason[1])
    else:  # volclava gives none
        by_itself = number is not None and number - 128 not in _SIGNALS_OF_BKILL
        facts.append("as at its run limit" if number == _AT_THE_RUN_LIMIT else None)
    detail = ", ".join(["LSF reports EXIT", *filter(None, facts)])
    return JobStatus(tag, record.native_id, "ended", detail, by_itself=by_itself)
