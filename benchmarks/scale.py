"""How time grows with the number of files, on the local adapter, beside xargs as the limit."""

import subprocess
import time

from benchmarks.common import scratch
from benchmarks.small_files import each_true, write_files

JOBS = 2


def run() -> None:
    for files in (100, 10_000, 100_000):
        with scratch() as folder:
            write_files(folder, files)
            ours = each_true(folder, files, "local", JOBS)
            began = time.monotonic()
            subprocess.run(f"find disk -type f | xargs -n 1 -P {JOBS} true", shell=True, cwd=folder, check=True)
            bare = time.monotonic() - began
        print(f"{files:>7} files  sam-submit {ours:6.1f} s  xargs {bare:6.1f} s  ratio {ours / bare:.2f}", flush=True)
