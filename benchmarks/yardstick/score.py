"""Hold a policy against the baselines and the targets.

    python -m benchmarks.yardstick.score 'samrm simulate {workload} --trace {trace}' [SEEDS [SCENARIO...]]

SEEDS is one number or a range such as 1-10. Each figure is the mean over the seeds.
"""

import json
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import geometric_mean, mean

from benchmarks.yardstick.audit import Impossible, audit
from benchmarks.yardstick.baselines import STRATEGIES
from benchmarks.yardstick.workloads import SCENARIOS, generate

CONTENDED = ("analysis", "scattered", "tight")


def run(command, work):
    with tempfile.TemporaryDirectory() as folder:
        workload, trace = Path(folder, "workload.json"), Path(folder, "trace.jsonl")
        workload.write_text(json.dumps(work))
        subprocess.run(
            [word.format(workload=workload, trace=trace) for word in shlex.split(command)],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return audit(work, [json.loads(line) for line in trace.read_text().splitlines()])


def measure(command, seed, scenario):
    work = generate(seed, **SCENARIOS[scenario])
    ours = run(command, work)
    theirs = {name: audit(work, site(work).run()) for name, site in STRATEGIES.items()}
    for key in ("makespan_s", "mean_turnaround_s", "small_turnaround_s", "mounts"):
        ours[key.removesuffix("_s") + "_gain"] = min(t[key] for t in theirs.values()) / ours[key]
    ours["plain_gain"] = theirs["on-demand"]["makespan_s"] / ours["makespan_s"]
    return ours


def average(runs):
    return {key: (geometric_mean if key.endswith("_gain") else mean)([r[key] for r in runs]) for key in runs[0]}


def targets(scores):
    """Yield (what, value, "<=" or ">=", target). A gain is over the best baseline for that figure."""
    for name, s in scores.items():
        if name == "shares-cpu":
            yield f"{name} slot share error", s["slot_share_error"], "<=", 3
        elif name == "shares-tape":
            yield f"{name} drive share error", s["drive_share_error"], "<=", 5
        else:
            yield f"{name} mean turnaround gain", s["mean_turnaround_gain"], ">=", 1.0
            yield f"{name} slot efficiency", s["slot_efficiency"], ">=", 0.95
        if name == "blind":
            yield f"{name} makespan gain", s["makespan_gain"], ">=", 1.3
        else:
            limit = 1.25 if name.startswith("shares") or name == "scattered" else 1.10
            yield f"{name} makespan over bound", s["over_bound"], "<=", limit
    if all(name in scores for name in CONTENDED):
        for key, target in (
            ("makespan_gain", 2),
            ("plain_gain", 5),
            ("mounts_gain", 4),
            ("mean_turnaround_gain", 1.7),
            ("small_turnaround_gain", 2),
        ):
            yield f"contended {key}", geometric_mean(scores[n][key] for n in CONTENDED), ">=", target


def main(command, seeds="1", *scenarios):
    first, _, last = seeds.partition("-")
    with ProcessPoolExecutor() as pool:
        runs = {
            name: [pool.submit(measure, command, seed, name) for seed in range(int(first), int(last or first) + 1)]
            for name in scenarios or SCENARIOS
        }
        scores = {}
        for name, futures in runs.items():
            try:
                scores[name] = average([future.result() for future in futures])
            except Impossible as fault:
                pool.shutdown(cancel_futures=True)
                sys.exit(f"{name}: impossible trace: {fault}")
    rows = [
        (what, value, sign, target, value <= target if sign == "<=" else value >= target)
        for what, value, sign, target in targets(scores)
    ]
    for what, value, sign, target, met in rows:
        print(f"{'ok  ' if met else 'MISS'} {what:38} {value:6.2f} {sign} {target}")
    missed = [f"{what} {value:.2f}" for what, value, _, _, met in rows if not met]
    print(f"{len(rows) - len(missed)} of {len(rows)} targets met", *missed, sep="; ")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[1:] else __doc__)
