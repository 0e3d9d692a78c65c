"""From the moment a file has been fetched to the command that lets its job start, with polling set to an hour."""

import os
import random
import shutil
import statistics
from pathlib import Path
from unittest import mock

from benchmarks.common import cluster, scratch
from samrm_bs.demo.site import Site

RUNS = 20
CONFIG = """
[station]
state_dir = "state"
[batch.main]
adapter = "slurm"
model = "{model}"
poll = "1h"
[cache]
path = "cache"
size = "1GB"
[stores.tape]
kind = "command"
root = "tape"
fetch = ["sh", "-c", "sleep {pause}; cp $1 $2; date +%s.%N >> {folder}/fetched", "sh", "{{source}}", "{{dest}}"]
"""


def run() -> None:
    with cluster():
        for model in ("i", "ii"):
            with scratch() as folder:
                delays = [1000 * delay for delay in measure(folder, model)]
            print(f"model {model:<2}  median {statistics.median(delays):.1f} ms  worst {max(delays):.1f} ms of {RUNS}")


def measure(folder: Path, model: str) -> list[float]:
    site = Site(folder, RUNS, 1, 1, 1, 1, file_bytes=1000)
    paths = site.build(0, "slurm")
    site.config.write_text(CONFIG.format(model=model, folder=folder, pause=random.uniform(0.5, 0.9)))
    (folder / "scontrol").write_text(
        f'#!/bin/sh\ndate +%s.%N >> {folder}/asked\nexec {shutil.which("scontrol")} "$@"\n'
    )
    (folder / "scontrol").chmod(0o755)
    with mock.patch.dict(os.environ, PATH=f"{folder}:{os.environ['PATH']}"), site.station():
        for path in paths:
            site.dataset.write_text(f"path\n{path}\n")
            site.submit("--dataset", "files.csv", "--wait", "--each", "--", "true")
    fetched, asked = ([float(time) for time in (folder / name).read_text().split()] for name in ("fetched", "asked"))
    return [min(time for time in asked if time > ready) - ready for ready in fetched]
