"""What a simulation shows: figures, a trace, and slots, drives and cache over time."""

import statistics
from collections import defaultdict
from typing import Any

import msgspec

from samrm_bs.errors import SamError
from samrm_bs.quantities import format_duration, format_size
from samrm_bs.simulator.site import Outcome
from samrm_bs.simulator.workload import Workload

BARS, COLUMNS = " ▁▂▃▄▅▆▇█", 72


def figures(work: Workload, outcome: Outcome) -> dict[str, Any]:
    group_of = {project.name: project.group for project in work.projects}
    slot_seconds: dict[str, float] = defaultdict(float)
    for job in outcome.jobs:
        slot_seconds[group_of[job.project]] += job.end_s - job.start_s
    turnarounds = {project.name: outcome.ended_s[project.name] - project.arrival_s for project in work.projects}
    return {
        "makespan_s": max(outcome.ended_s.values()),
        "mean_turnaround_s": statistics.mean(turnarounds.values()),
        "mounts": outcome.mounts,
        "reads": len(outcome.reads),
        "jobs": len(outcome.jobs),
        "slot_efficiency": outcome.work_s / (sum(slot_seconds.values()) or 1.0),
        "slot_s_by_group": slot_seconds,
        "turnaround_s": turnarounds,
    }


def write_trace(outcome: Outcome, path: str) -> None:
    with open(path, "wb") as file:
        file.write(msgspec.json.Encoder().encode_lines([*outcome.reads, *outcome.jobs]))


def _series(work: Workload, outcome: Outcome) -> list[tuple[str, list[float]]]:
    """Return each resource's label, and the part of it in use at each sample."""
    totals = (work.batch.slots, work.library.drives, work.cache_bytes)
    labels = (f"{totals[0]:,} slots", f"{totals[1]:,} drives", f"{format_size(totals[2])} cache")
    return [
        (label, [sample[column] / (total or 1) for sample in outcome.samples])
        for column, (label, total) in enumerate(zip(labels, totals, strict=True), start=1)
    ]


def lines(work: Workload, outcome: Outcome) -> list[str]:
    found = figures(work, outcome)
    end = found["makespan_s"] or 1.0
    text = [
        f"Done after {format_duration(end)}; a project took {format_duration(found['mean_turnaround_s'])} on average.",
        f"{found['mounts']:,} mounts, {found['reads']:,} reads, {found['jobs']:,} jobs; "
        f"{found['slot_efficiency']:.1%} of the time in slots was spent on files.",
        "",
    ]
    for label, values in _series(work, outcome):
        columns: dict[int, list[float]] = defaultdict(list)
        for sample, value in zip(outcome.samples, values, strict=True):
            columns[int(sample[0] / end * COLUMNS)].append(value)
        bars, last = "", 0.0
        for column in range(COLUMNS):
            within = columns.get(column, [last])
            bars, last = bars + BARS[round(statistics.mean(within) * (len(BARS) - 1))], within[-1]
        text.append(f"{label:>15} |{bars}|")
    return [*text, f"{'0':>17}{format_duration(end):>{COLUMNS + 1}}"]


def draw(work: Workload, outcome: Outcome, path: str) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise SamError('--plot needs matplotlib: pip install ".[plot]"') from None
    figure = Figure(figsize=(10, 6), layout="constrained")
    hours = [sample[0] / 3600 for sample in outcome.samples]
    for axes, (label, values) in zip(figure.subplots(3, sharex=True), _series(work, outcome), strict=True):
        axes.fill_between(hours, [100 * value for value in values], step="post", linewidth=0)
        axes.set(ylabel=f"% of {label}", ylim=(0, 102), xlim=(0, hours[-1] or 1))
    figure.supxlabel("hours")
    try:
        figure.savefig(path)
    except ValueError as error:
        raise SamError(f"--plot: {error}") from None
