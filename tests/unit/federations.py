"""Small federations for the simulator, with tapes that are a hundred times quicker than real ones."""

import random
from collections import Counter

import msgspec

from samrm_bs.broker.settings import ResourceSettings
from samrm_bs.simulator.federation import VirtualFederation
from samrm_bs.simulator.workload import Workload

MB = 10**6


def limits(**resources):
    return {name: ResourceSettings(**keys).limit() for name, keys in resources.items()}


def tape_files(count, volumes, prefix="f", size=10 * MB):
    return [
        {"name": f"{prefix}{n}", "bytes": size, "volume": f"{prefix}V{n % volumes}", "position": n // volumes}
        for n in range(count)
    ]


def project(files, seed=0, cpu=0.01, **keys):
    files = random.Random(seed).sample(files, len(files))
    names = [file["name"] for file in files]
    plain = {"name": f"p{seed}", "group": "default", "arrival_s": 0, "files": names, "cpu_s": [cpu] * len(names)}
    return plain | keys, files


def workload(*projects, drives=4, cache=20_000 * MB, rate=100 * MB, mount=1.5, shares=None):
    library = {"drives": drives, "bytes_per_s": rate, "mount_s": mount / 3, "unmount_s": 2 * mount / 3}
    plain = {
        "library": library | {"seek_min_s": 0.01, "seek_full_s": 0.5, "positions": 1000},
        "batch": {"slots": 20, "dispatch_s": 0.05, "startup_s": 0.05},
        "cache_bytes": cache,
        "shares": shares or {"default": 1},
        "files": list({file["name"]: file for _, files in projects for file in files}.values()),
        "projects": [facts for facts, _ in projects],
        "modes": {"urgent": {"priority": 1}},
    }
    return msgspec.convert(plain, Workload)


def one_site(works, **resources):
    federation = VirtualFederation({})
    federation.add_site("site", limits(**resources))
    for number, work in enumerate(works):
        federation.add_station("site", f"s{number}", work, tuple(resources))
    return federation


def moved(stations, start, end, by=lambda owner: None):
    totals = Counter()
    for station in stations:
        for time, owner, size in station.moved:
            totals[by(owner)] += size * (start <= time < end)
    return totals
