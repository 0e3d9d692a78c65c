"""The cluster that this host belongs to. Only the adapter under test knows its commands."""

import os
import tomllib

from samrm_bs.batch.choice import new_adapter
from samrm_bs.config import BatchSettings
from tests.cluster.base import until


class OwnCluster:
    prefix = ()

    def __init__(self, section):
        self.section = section
        keys = tomllib.loads(section)
        self.name = keys.pop("adapter")
        self._adapter = new_adapter(BatchSettings(adapter=self.name, own=keys), os.environ, "/nonexistent")
        self.variables = {name: value for name, value in self._adapter.env.items() if name != "HOME"}
        self.folders = self.variables.pop("PATH").split(":")
        self.stop_command, self.start_command = (os.environ.get(f"SAMRM_TEST_{verb}") for verb in ("STOP", "START"))
        self._before = set()
        self._before = set(self.queue())

    def queue(self):
        return [
            job.native_id for job in self._adapter.poll() if job.state != "ended" and job.native_id not in self._before
        ]

    def clear(self):
        self._adapter.cancel(self.queue())
        until(lambda: not self.queue())
