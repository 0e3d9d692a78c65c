"""Private, real HTCondor pools for tests and benchmarks."""

import os
import shlex

from tests.cluster.base import Cluster, until

# HTCondor runs no job as root. In this namespace root is an ordinary user, and so can have a pool of its own.
AS_ORDINARY_USER = ["unshare", "--user", "--map-user=1", "--map-group=1"] if os.getuid() == 0 else []


class HTCondor(Cluster):
    name = "htcondor"

    def __init__(self, extra_conf="", prefix=(), env=None, owner=AS_ORDINARY_USER):
        """With no `owner`, root starts the pool, which then runs each user's jobs as that user."""
        super().__init__(prefix, env)
        self.owner = list(owner)
        self.extra = self.folder / "config.d" / "extra"
        self.extra.parent.mkdir()
        self.extra.write_text(f"CACHE_GB_LIMIT = 100\n{extra_conf}\n")
        installed = os.environ.get("HTCONDOR_PREFIX") or f"{os.environ.get('TMPDIR', '/tmp')}/htcondor-{os.getuid()}"
        self._settings = {"HTCONDOR_PREFIX": installed} | self._settings
        self.folders = (f"{installed}/bin",)
        self.variables = {"CONDOR_CONFIG": str(self.folder / "condor_config")}

    def _script(self, verb):
        settings = f"HTCONDOR_PREFIX={self._settings['HTCONDOR_PREFIX']}"
        return ["env", settings, *self.owner, "bash", str(self.script), verb, str(self.folder)]

    def up(self):
        self.run("bash", self.script, "install")
        self.run(*self._script("up"))
        if self.owner:  # outside the namespace, root goes by that user's token
            (self.folder / "users" / "root").symlink_to(next((self.folder / "users").iterdir()))

    @property
    def stop_command(self):
        return shlex.join(self._script("pause"))

    @property
    def start_command(self):
        return shlex.join(self._script("resume"))

    def queue(self):
        return self.attributes('strcat(ClusterId, ".", ProcId)')

    def attributes(self, *names, of="true"):
        return self.run("condor_q", "-allusers", "-constraint", of, "-af", *names).splitlines()

    def clear(self):
        if self.queue():
            self.run("sh", "-c", "condor_rm -all || true")  # the last job may have ended meanwhile
        until(lambda: not self.queue())
