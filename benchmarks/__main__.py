"""Run benchmarks on private clusters, as root: python -m benchmarks [NAME ...]"""

import os
import sys

from benchmarks import (
    bulk,
    choice,
    federation,
    latency,
    other_workloads,
    peers,
    policy,
    scale,
    small_files,
    stores,
    tape,
    truth,
    web,
)

BENCHMARKS = {
    "tape": tape.run,
    "small-files": small_files.run,
    "latency": latency.run,
    "bulk": bulk.run,
    "stores": stores.run,
    "web": web.run,
    "scale": scale.run,
    "yardstick": policy.yardstick,
    "other-workloads": other_workloads.run,
    "tail": policy.tail,
    "growth": policy.growth,
    "choice": choice.run,
    "federation": federation.run,
    "peers": peers.run,
    "peers-many": peers.many,
    "truth": truth.run,
}

os.environ["PATH"] = f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
names = sys.argv[1:] or list(BENCHMARKS)
if not set(names) <= set(BENCHMARKS):
    sys.exit(f"{__doc__}\nnames: {', '.join(BENCHMARKS)}")
for name in names:
    print(f"\n== {name}", flush=True)
    BENCHMARKS[name]()
