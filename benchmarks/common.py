"""What the benchmarks share."""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from tests.cluster.slurm import Slurm


@contextlib.contextmanager
def cluster(extra_conf: str = "") -> Iterator[Slurm]:
    with Slurm(extra_conf) as slurm, mock.patch.dict(os.environ, SLURM_CONF=str(slurm.conf)):
        yield slurm


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="samrm-benchmark-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def run_array(slurm: Slurm, folder: Path, indexes: str, command: str) -> float:
    """Return the seconds that a plain job array takes. sbatch --wait polls too rarely to time it."""
    began = time.monotonic()
    slurm.run("sbatch", f"--array={indexes}", "--wrap", command, cwd=folder)
    while slurm.queue():
        time.sleep(0.25)
    return time.monotonic() - began
