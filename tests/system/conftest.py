import contextlib
import functools
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests import cluster
from tests.system.lab import Lab


@contextlib.contextmanager
def new_lab(cluster=None, model="i"):
    folder = Path(tempfile.mkdtemp(prefix="samrm-lab-", dir="/tmp"))  # other users cannot enter pytest's folder
    folder.chmod(0o755)
    with contextlib.closing(Lab(folder, cluster, model)) as lab:
        yield lab
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session")
def clusters():
    """Start each kind of cluster when it is first asked for, by its name in tests.cluster.KINDS."""
    with contextlib.ExitStack() as running:

        @functools.cache
        def started(name):
            return cluster.new(name, started, running)

        yield started


@pytest.fixture(scope="session")
def slurm(clusters):
    return clusters("slurm")


@pytest.fixture(params=cluster.TESTED)
def site(request, clusters):
    """A lab in model i for each adapter."""
    with new_lab(clusters(request.param)) as made:
        yield made


@pytest.fixture
def tool():
    return lambda name: Path(os.environ["SAMRM_TEST_TOOLS"], name)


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
