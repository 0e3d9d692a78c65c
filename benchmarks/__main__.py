"""Run benchmarks on a private Slurm, as root: python -m benchmarks [NAME ...]"""

import sys

from benchmarks import latency, scale, small_files, tape

BENCHMARKS = {"tape": tape.run, "small-files": small_files.run, "latency": latency.run, "scale": scale.run}

names = sys.argv[1:] or list(BENCHMARKS)
if not set(names) <= set(BENCHMARKS):
    sys.exit(f"{__doc__}\nnames: {', '.join(BENCHMARKS)}")
for name in names:
    print(f"\n== {name}", flush=True)
    BENCHMARKS[name]()
