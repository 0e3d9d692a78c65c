"""A project's status in words."""

from typing import Any

from samrm_bs.client.waiting import Status
from samrm_bs.errors import exit_words, shown
from samrm_bs.quantities import counted, format_duration, format_moment, format_size

ERROR_LINES = 5


def progress(status: Status) -> str:
    files, sizes = status["files"], status["bytes"]
    parts = [
        f"{files['done']:,}/{files['total']:,} files",
        f"{format_size(sizes['done'])}/{format_size(sizes['total'])}",
    ]
    if files["finished"]:
        parts.append(f"{files['finished']:,} more when their jobs exit")
    if files["failed"]:
        parts.append(f"{files['failed']:,} failed")
    if status["state"] == "pinned":
        parts.append(f"until {format_moment(status['pinned_until'])}")
    elif status["state"] == "running" and status["kind"] != "pin":
        parts.append(counted(status["jobs"]["running"], "job"))
    elif status["state"] == "paused":
        parts.append("paused")
    return ", ".join(parts)


def closing_lines(status: Status) -> list[str]:
    name, state, files = status["project"], status["state"], status["files"]
    took = f" in {format_duration(status['ended'] - status['submitted'])}" if status["ended"] else ""
    lines = [f"{name} {state}{took}: {progress(status).removesuffix(', paused')}"]
    if status["note"]:
        lines.append(f"It is {state} because {harmless(status['note'])}")
    for failure in status["failures"]:
        lines += _failure_lines(failure)
    if (unnamed := files["failed"] - sum(failure["files"] for failure in status["failures"])) > 0:
        lines.append(f"and {unnamed:,} more; samrm status {name} --failed lists all")
    if state == "paused":
        lines.append(f"To go on: samrm resume {name}. With a new script or options: samrm update {name} ...")
    elif status["ended"] and status["kind"] != "pin" and files["done"] < files["total"]:
        lines.append(f"To run the remaining {counted(files['total'] - files['done'], 'file')}: samrm recover {name}")
    return lines


def project_lines(status: Status) -> list[str]:
    first, *rest = closing_lines(status)
    if status["kind"] == "pin":
        return [first, *rest]
    jobs = status["jobs"]
    counts = f"{jobs['running']} running, {jobs['admitted']} free to start, {jobs['waiting']} waiting for files"
    facts = [f"{key} {shown(status[key])}" for key in ("kind", "batch", "group", "mode") if status[key]]
    limit = f"; at most {counted(status['terms']['max_jobs'], 'job')}" if status["batch"] else ""
    lines = [first, f"  {', '.join(facts)}{limit}"]
    if not status["ended"]:
        lines.append(f"  jobs: {counts}")
    if status["needs_agent"] and not status["agent_alive"]:
        lines.append("  its agent is not running; any samrm command of its user, such as this one, restarts it")
    return lines + rest


def overview_lines(overview: dict[str, Any]) -> list[str]:
    projects = overview["projects"]
    width = max((len(status["project"]) for status in projects), default=0)
    lines = [f"{status['project']:<{width}}  {status['state']:<10} {progress(status)}" for status in projects]
    lines = (lines or ["No projects."]) + space_lines(overview)
    if broker := overview["broker"]:
        lines.append(f"Broker: {harmless(broker['trouble']) or 'joined as ' + broker['name']}")
    for name, peer in overview["peers"].items():
        counts = ", ".join(f"{count:,} {what}" for what, count in peer["counters"].items())
        lines.append(f"Peer {name}: {counts}" + f"; {harmless(peer['trouble'])}" * bool(peer["trouble"]))
    for name, counters in overview["stores"].items():
        if counters:
            lines.append(f"Store {name}: {', '.join(f'{count:,} {what}' for what, count in counters.items())}")
    return lines


def space_lines(answer: dict[str, Any]) -> list[str]:
    lines = []
    for name, disk in {"Cache": answer["cache"], **{f"Staged in {n}": d for n, d in answer["staging"].items()}}.items():
        if disk["size"] or disk["used"]:
            used, size, pinned = (format_size(disk[key]) for key in ("used", "size", "pinned"))
            lines.append(f"{name}: {used} of {size} used, {pinned} of it needed now")
    return lines


def _failure_lines(failure: dict[str, Any]) -> list[str]:
    what = shown(failure["path"]) if failure["path"] else f"index {failure['index']}"
    if failure["files"] > 1:
        what += f" and {failure['files'] - 1:,} more of its unit"
    facts = [] if failure["exit_code"] is None else [exit_words(failure["exit_code"])]
    facts += [counted(failure["attempts"], "attempt")] if failure["attempts"] else []
    head = f"failed: {what}" + (f" ({', '.join(facts)})" if facts else "")
    return [head, *(f"    {harmless(line)}" for line in failure["error"].splitlines()[-ERROR_LINES:])]


def harmless(text: str) -> str:
    """A program's output must not drive the terminal of whoever reads its status."""
    return "".join(character if character.isprintable() else " " for character in text)
