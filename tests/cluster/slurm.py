"""A private, real Slurm cluster for tests and benchmarks. It needs root."""

from tests.cluster.base import Cluster, until

LICENSES = "Licenses=cache_gb:100,matlab:5,ds0:100000,ds1:100000\n"


class Slurm(Cluster):
    name = "slurm"

    def __init__(self, extra_conf="", prefix=(), env=None):
        super().__init__(prefix, env)
        self.conf = self.folder / "slurm.conf"
        self.extra = self.folder / "extra.conf"
        self.extra.write_text(LICENSES + extra_conf)
        self.variables = {"SLURM_CONF": str(self.conf)}

    @property
    def stop_command(self):
        return (
            f"kill {self.pid('slurmctld')}; while [ -e {self.folder}/run/slurmctld.pid ]; do sleep 0.1; done; sleep 1"
        )

    def pid(self, daemon):
        return int((self.folder / "run" / f"{daemon}.pid").read_text())

    def clear(self):
        if jobs := self.queue(shape="%F"):
            self.run("scancel", *set(jobs))
        until(lambda: not self.queue())
        for word in self.run("scontrol", "-o", "show", "reservations").split():
            if word.startswith("ReservationName="):
                self.run("scontrol", "delete", word)

    def queue(self, *options, shape="%i"):
        return self.run("squeue", "--noheader", f"--format={shape}", *options).splitlines()
