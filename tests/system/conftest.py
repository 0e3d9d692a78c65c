import contextlib
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.cluster.slurm import Slurm
from tests.system.lab import Lab


@contextlib.contextmanager
def new_lab(slurm=None, model="i"):
    folder = Path(tempfile.mkdtemp(prefix="samrm-lab-", dir="/tmp"))  # other users cannot enter pytest's folder
    folder.chmod(0o755)
    with contextlib.closing(Lab(folder, slurm, model)) as lab:
        yield lab
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def slurm():
    with Slurm() as cluster:
        yield cluster


@pytest.fixture
def lab():
    with new_lab() as made:
        yield made


@pytest.fixture
def slurm_lab(slurm):
    with new_lab(slurm) as made:
        yield made


@pytest.fixture
def gated_lab(slurm):
    with new_lab(slurm, "ii") as made:
        yield made


@pytest.fixture(params=["lab", "slurm_lab", "gated_lab"], ids=["local", "slurm-i", "slurm-ii"])
def any_lab(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["lab", "slurm_lab"], ids=["local", "slurm"])
def either_lab(request):
    return request.getfixturevalue(request.param)
