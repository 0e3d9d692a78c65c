"""Check that a trace is physically possible, then score it: audit.py WORKLOAD TRACE"""

import itertools
import json
import statistics
import sys
from collections import defaultdict

SLACK_S = 0.01


class Impossible(Exception):
    """The trace breaks a rule of the workload's site."""


def require(holds, rule, row):
    if not holds:
        raise Impossible(f"{rule}: {row}")


def seek_s(library, head, position):
    """Time to reach `position` after reading `head` (-1 on a fresh mount)."""
    if position == head + 1:
        return 0.0
    return library["seek_min_s"] + library["seek_full_s"] * abs(position - head) / library["positions"]


def peak(spans):
    level = top = 0
    for _, step in sorted(e for a, b, n in spans for e in ((a, n), (max(a, b - SLACK_S), -n))):
        level += step
        top = max(top, level)
    return top


def first_wanted_s(work):
    first = {}
    for p in sorted(work["projects"], key=lambda p: p["arrival_s"]):
        for name in p["files"]:
            first.setdefault(name, p["arrival_s"])
    return first


def lower_bound_s(work):
    """No schedule ends sooner: drive time and slot time still due at each arrival."""
    library, files = work["library"], {f["name"]: f for f in work["files"]}
    swap = library["mount_s"] + library["unmount_s"]
    first, best = first_wanted_s(work), 0.0
    for t in {p["arrival_s"] for p in work["projects"]}:
        tapes, drive = defaultdict(list), 0.0
        for name, wanted in first.items():
            if wanted >= t:
                tapes[files[name]["volume"]].append(files[name]["position"])
                drive += files[name]["bytes"] / library["bytes_per_s"]
        for at in map(sorted, tapes.values()):
            drive += sum(seek_s(library, a, b) for a, b in itertools.pairwise(at))
        drive += swap * max(0, len(tapes) - library["drives"])
        cpu = sum(sum(p["cpu_s"]) for p in work["projects"] if p["arrival_s"] >= t)
        best = max(best, t + drive / library["drives"], t + cpu / work["batch"]["slots"])
    return best


def check_reads(work, files, reads):
    """Return the number of mounts, and set each read's `drive_s`."""
    library, last, holder, mounts = work["library"], {}, {}, 0
    reads, oldest = sorted(reads, key=lambda r: r["staged_s"]), {}
    for r in reversed(reads):  # a swap may begin for any request still open on that volume
        volume = files[r["file"]]["volume"]
        r["asked_s"] = oldest[volume] = min(r["requested_s"], oldest.get(volume, float("inf")))
    for r in reads:
        f, before = files[r["file"]], last.get(r["drive"])
        require(r["drive"] in range(library["drives"]), "no such drive", r)
        other = holder.get(f["volume"])
        if before and other is before:
            free = max(before["staged_s"], r["requested_s"])
            cost = seek_s(library, files[before["file"]]["position"], f["position"])
        else:
            mounts += 1
            cost = library["mount_s"] + (library["unmount_s"] if before else 0) + seek_s(library, -1, f["position"])
            free = max([r["asked_s"]] + [x["staged_s"] for x in (before, other) if x])
        transfer = f["bytes"] / library["bytes_per_s"]
        require(
            r["staged_s"] + SLACK_S >= max(free + cost, r["requested_s"]) + transfer,
            "read faster than the drive can",
            r,
        )
        r["drive_s"] = cost + transfer
        last[r["drive"]] = holder[f["volume"]] = r
    return mounts


def check_jobs(work, reads, jobs):
    """Return when each project ended."""
    batch, projects = work["batch"], {p["name"]: p for p in work["projects"]}
    due = {(p["name"], f): s for p in work["projects"] for f, s in zip(p["files"], p["cpu_s"], strict=False)}
    copies, ended = defaultdict(list), defaultdict(float)
    for r in reads:
        copies[r["file"]].append(r)
    for j in jobs:
        brief = {k: v for k, v in j.items() if k != "runs"}
        require(
            j["start_s"] + SLACK_S >= projects[j["project"]]["arrival_s"] + batch["dispatch_s"],
            "job started before it could be dispatched",
            brief,
        )
        t = j["start_s"] + batch["startup_s"]
        for name, start in j["runs"]:
            require((j["project"], name) in due, f"{name} is not due, or was run twice", brief)
            require(start + SLACK_S >= t, f"{name} began while the job was busy", brief)
            t = start + due.pop((j["project"], name))
            require(
                any(c["staged_s"] <= start + SLACK_S and c["evicted_s"] + SLACK_S >= t for c in copies[name]),
                f"{name} was not in the cache throughout",
                brief,
            )
            ended[j["project"]] = max(ended[j["project"]], t)
        require(j["end_s"] + SLACK_S >= t, "job ended before its work did", brief)
    require(not due, "files never processed", len(due))
    busiest = peak((j["start_s"], j["end_s"], 1) for j in jobs)
    require(busiest <= batch["slots"], "more jobs than slots", busiest)
    return ended


def share_errors(work, reads, jobs, ended):
    """Worst gap, in points, between a group's share and its use while all groups had work."""
    projects, total = {p["name"]: p for p in work["projects"]}, sum(work["shares"].values())
    until = 0.9 * min(max(ended[n] for n, p in projects.items() if p["group"] == g) for g in work["shares"])
    owner = {f: p["group"] for p in work["projects"] for f in p["files"]}
    used = {"slot": defaultdict(float), "drive": defaultdict(float)}
    for j in jobs:
        used["slot"][projects[j["project"]]["group"]] += max(0, min(j["end_s"], until) - j["start_s"])
    for r in reads:
        used["drive"][owner[r["file"]]] += r["drive_s"] * (r["staged_s"] <= until)
    return {
        f"{kind}_share_error": 100
        * max(abs(by[g] / sum(by.values()) - share / total) for g, share in work["shares"].items())
        for kind, by in used.items()
    }


def audit(work, trace):
    files = {f["name"]: f for f in work["files"]}
    reads = [
        {**r, "evicted_s": float("inf") if r["evicted_s"] is None else r["evicted_s"]}
        for r in trace
        if r["kind"] == "read"
    ]
    jobs = [r for r in trace if r["kind"] == "job"]
    first = first_wanted_s(work)
    for r in reads:
        require(r["requested_s"] + SLACK_S >= first[r["file"]], "requested before anyone asked", r)
        require(r["evicted_s"] + SLACK_S >= r["staged_s"], "evicted before it arrived", r)
    fullest = peak((r["requested_s"], r["evicted_s"], files[r["file"]]["bytes"]) for r in reads)
    require(fullest <= work["cache_bytes"], "cache overfilled", fullest)
    mounts = check_reads(work, files, reads)
    ended = check_jobs(work, reads, jobs)
    waits = [(len(p["files"]), ended[p["name"]] - p["arrival_s"]) for p in work["projects"]]
    small = [w for _, w in sorted(waits)[: max(1, len(waits) // 4)]]
    score = {
        "makespan_s": max(ended.values()),
        "over_bound": max(ended.values()) / lower_bound_s(work),
        "mean_turnaround_s": statistics.mean(w for _, w in waits),
        "small_turnaround_s": statistics.mean(small),
        "mounts": mounts,
        "reads_per_file": len(reads) / len(files),
        "slot_efficiency": sum(sum(p["cpu_s"]) for p in work["projects"])
        / sum(j["end_s"] - j["start_s"] for j in jobs),
    }
    if len(work["shares"]) > 1:
        score.update(share_errors(work, reads, jobs, ended))
    return score


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with open(sys.argv[1]) as workload, open(sys.argv[2]) as lines:
        try:
            print(json.dumps(audit(json.load(workload), [json.loads(x) for x in lines])))
        except Impossible as fault:
            sys.exit(f"impossible trace: {fault}")
