"""What the tests ask of a batch system."""

import os
import shlex
import shutil
import subprocess
import tempfile
import time
from pathlib import Path


def until(condition, seconds=60, gap=0.05):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(gap)
    return result


class Cluster:
    """A private, real cluster, which NAME.sh beside this file starts. It needs root."""

    name = ""
    folders = ()  # for the PATH

    def __init__(self, prefix=(), env=None):
        self.folder = Path(tempfile.mkdtemp(prefix=f"samrm-{self.name}-", dir="/tmp"))
        self.folder.chmod(0o755)
        self.script = Path(__file__).with_name(f"{self.name}.sh")
        self.prefix = list(prefix)
        self.variables = {}  # that its clients need
        self.section = f'adapter = "{self.name}"'
        self._settings = env or {}

    def __enter__(self):
        self.up()
        return self

    def __exit__(self, *_):
        self.run("bash", self.script, "down", self.folder)
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def env(self):
        return os.environ | self.variables | {"PATH": ":".join([*self.folders, os.environ["PATH"]])} | self._settings

    @property
    def start_command(self):
        # A lab ends every process that has its HOME.
        return shlex.join(["env", "HOME=/", "bash", str(self.script), "up", str(self.folder)])

    @property
    def stop_command(self):
        """Shell code that stops the scheduler, and keeps its jobs."""
        raise NotImplementedError

    def up(self):
        self.run("sh", "-c", self.start_command)

    def run(self, *command, **options):
        ran = subprocess.run([*self.prefix, *command], env=self.env, capture_output=True, text=True, **options)
        assert ran.returncode == 0, ran.stderr + ran.stdout
        return ran.stdout

    def queue(self):
        """Return the ids of the jobs that have not ended."""
        raise NotImplementedError

    def clear(self):
        """Remove what a test has left."""
        raise NotImplementedError
