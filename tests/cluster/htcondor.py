"""Private, real HTCondor pools for tests and benchmarks."""

import os
import shlex
import sys
from pathlib import Path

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


class HTCondorApart(HTCondor):
    """Its worker is in another file system domain, and sees no lab, nor this checkout or Python environment."""

    def __init__(self):
        super().__init__()
        python = os.environ.get("SAMRM_TEST_WORKER_PYTHON", "/usr/bin/python3")
        self.section += f'\nworker_python = "{python}"'
        installed = self._settings["HTCONDOR_PREFIX"]
        needed = (self.folder, Path(installed), Path(python).parents[1])
        kept = [shlex.quote(str(path.relative_to("/tmp"))) for path in needed if path.is_relative_to("/tmp")]
        hidden = {str(Path(__file__).parents[2]), sys.prefix} - {sys.base_prefix}
        startd = self.folder / "startd"
        startd.write_text(f"""#!/bin/sh -e
[ "$APART" ] || APART=1 exec unshare --map-current-user --mount --keep-caps "$0" "$@"
mount -n -t tmpfs none /mnt
for kept in {" ".join(kept)}; do mkdir -p "/mnt/$kept"; mount -n --bind "/tmp/$kept" "/mnt/$kept"; done
mount -n --move /mnt /tmp
for hidden in {shlex.join(hidden)}; do [ ! -d "$hidden" ] || mount -n -t tmpfs none "$hidden"; done
export _CONDOR_FILESYSTEM_DOMAIN=apart
exec setpriv --ambient-caps=-all --inh-caps=-all {shlex.quote(installed)}/usr/sbin/condor_startd "$@"
""")
        startd.chmod(0o755)
        self.extra.write_text(f"{self.extra.read_text()}STARTD = {startd}\n")
