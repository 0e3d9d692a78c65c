"""A private, real Slurm cluster for tests and benchmarks. It needs root."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

SCRIPT = Path(__file__).with_name("slurm.sh")
LICENSES = "Licenses=cache_gb:100,matlab:5,ds0:100000,ds1:100000\n"


class Slurm:
    def __init__(self, extra_conf="", prefix=(), env=None):
        self.folder = Path(tempfile.mkdtemp(prefix="samrm-slurm-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.conf = self.folder / "slurm.conf"
        self.extra = self.folder / "extra.conf"
        self.extra.write_text(LICENSES + extra_conf)
        self.prefix = list(prefix)
        self.env = os.environ | {"SLURM_CONF": str(self.conf)} | (env or {})

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.run("bash", SCRIPT, "down", self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)

    def up(self):
        self.run("bash", SCRIPT, "up", self.folder)

    def pid(self, daemon):
        return int((self.folder / "run" / f"{daemon}.pid").read_text())

    def run(self, *command, **options):
        ran = subprocess.run([*self.prefix, *command], env=self.env, capture_output=True, text=True, **options)
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    def queue(self, *options, shape="%i"):
        return self.run("squeue", "--noheader", f"--format={shape}", *options).splitlines()
