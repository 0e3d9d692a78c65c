"""The batch systems that tests run on.

SAMRM_TEST_SECTION='adapter = "pbs"' runs the tests for every adapter on the host's own cluster instead.
"""

import copy
import os
from importlib import import_module
from pathlib import Path

from tests.cluster.own import OwnCluster

_PRIVATE = {"slurm": "Slurm", "sge": "Sge", "htcondor": "HTCondor"}
_BY_COMMANDS = (Path(__file__).parents[2] / "examples/command/slurm.toml").read_text().partition("[batch.farm]")[2]
# On the same clusters
_OTHER_ADAPTERS = {"drmaa": ("sge", 'adapter = "drmaa"\ndialect = "sge"'), "command": ("slurm", _BY_COMMANDS)}
TESTED = ["own"] if os.environ.get("SAMRM_TEST_SECTION") else [*_PRIVATE, *_OTHER_ADAPTERS]


def new(name, started, running):
    if name == "own":
        return OwnCluster(os.environ["SAMRM_TEST_SECTION"])
    if name in _PRIVATE:
        return running.enter_context(getattr(import_module(f"tests.cluster.{name}"), _PRIVATE[name])())
    system, section = _OTHER_ADAPTERS[name]
    same = copy.copy(started(system))
    same.section = section
    return same
