"""Write a workload as JSON: workloads.py SCENARIO [SEED] > workload.json"""

import json
import random
import sys

# Half-height LTO-9: 300 MB/s, load 16 s, rewind and unload 118 s, mean locate 65 s.
LIBRARY = {
    "drives": 10,
    "bytes_per_s": 300e6,
    "mount_s": 16,
    "unmount_s": 118,
    "seek_min_s": 5,
    "seek_full_s": 120,
    "positions": 8000,
}
BATCH = {"slots": 400, "dispatch_s": 30, "startup_s": 30}
USUAL = {
    "datasets": 30,
    "files": 800,
    "tapes": 60,
    "spread": 12,
    "projects": 60,
    "cpu_s": 200,
    "cache": 0.15,
    "arrive_s": 0,
    "shares": {"physics": 1},
    "volumes_known": True,
}

SCENARIOS = {
    "analysis": {},  # many users, a few popular datasets
    "scattered": {"files": 400, "tapes": 120, "spread": 80, "projects": 40},  # few files on each tape
    "tight": {"cache": 0.05},
    "stream": {"projects": 90, "arrive_s": 60_000, "cache": 0.10},  # projects keep arriving
    "campaign": {"datasets": 4, "files": 5000, "tapes": 40, "spread": 10, "projects": 4, "cache": 0.10},
    "cpu-bound": {"files": 400, "spread": 6, "projects": 40, "cpu_s": 2000, "cache": 0.30},
    "all-fits": {"cache": 1.0},
    "blind": {"volumes_known": False},  # the store does not say where a file lies
    "shares-cpu": {
        "datasets": 24,
        "files": 500,
        "spread": 3,
        "projects": 24,
        "cpu_s": 3000,
        "cache": 0.5,
        "shares": {"top": 6, "higgs": 3, "calib": 1},
    },
    "shares-tape": {
        "datasets": 24,
        "files": 800,
        "tapes": 240,
        "spread": 10,
        "projects": 24,
        "cpu_s": 20,
        "shares": {"top": 6, "higgs": 3, "calib": 1},
    },
}


def generate(seed, **changes):
    shape, rng = {**USUAL, **changes}, random.Random(seed)
    files, datasets = [], []
    taken = [set() for _ in range(shape["tapes"])]
    one_each = shape["projects"] == shape["datasets"]
    for d in range(shape["datasets"]):
        count = shape["files"] if one_each else max(10, int(shape["files"] * min(4, rng.lognormvariate(-0.4, 0.9))))
        tapes = rng.sample(range(shape["tapes"]), min(shape["spread"], count))
        head = {t: rng.randrange(LIBRARY["positions"]) for t in tapes}
        datasets.append([f"d{d}/f{i}" for i in range(count)])
        for name in datasets[-1]:
            t = rng.choice(tapes)
            head[t] += 1 if rng.random() < 0.9 else rng.randrange(2, 200)
            while head[t] % LIBRARY["positions"] in taken[t]:
                head[t] += 1
            position = head[t] % LIBRARY["positions"]
            taken[t].add(position)
            files.append(
                {
                    "name": name,
                    "bytes": int(2e9 * rng.lognormvariate(-0.125, 0.5)),
                    "volume": f"V{t:04}",
                    "position": position,
                }
            )
    picks = (
        range(len(datasets))
        if one_each
        else rng.choices(range(len(datasets)), [1 / (i + 1) for i in range(len(datasets))], k=shape["projects"])
    )
    arrivals = sorted(rng.uniform(0, shape["arrive_s"]) for _ in picks)
    groups, projects = list(shape["shares"]), []
    for i, (d, arrival) in enumerate(zip(picks, arrivals, strict=False)):
        mean = shape["cpu_s"] * rng.lognormvariate(-0.125, 0.5)
        projects.append(
            {
                "name": f"p{i}",
                "group": groups[i % len(groups)],
                "arrival_s": round(arrival, 1),
                "files": datasets[d],
                "cpu_s": [round(mean * rng.uniform(0.7, 1.3), 1) for _ in datasets[d]],
            }
        )
    wanted = {name for p in projects for name in p["files"]}
    files = [f for f in files if f["name"] in wanted]
    cache = max(shape["cache"] * sum(f["bytes"] for f in files), 3e9 * BATCH["slots"])
    return {
        "library": LIBRARY,
        "batch": BATCH,
        "cache_bytes": int(cache),
        "shares": shape["shares"],
        "volumes_known": shape["volumes_known"],
        "files": files,
        "projects": projects,
    }


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in SCENARIOS:
        sys.exit(f"{__doc__}\nscenarios: {', '.join(SCENARIOS)}")
    json.dump(generate(int(sys.argv[2]) if sys.argv[2:] else 1, **SCENARIOS[sys.argv[1]]), sys.stdout)
