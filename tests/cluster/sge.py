"""A private, real Grid Engine cell for tests and benchmarks. It needs root."""

import contextlib
import re
import shlex

from tests.cluster.base import Cluster, until


class Sge(Cluster):
    name = "sge"

    def up(self):
        super().up()
        exports = (shlex.split(line)[1] for line in (self.folder / "env.sh").read_text().splitlines())
        self.variables = dict(export.split("=", 1) for export in exports)
        self.folders = (self.variables.pop("PATH").partition(":")[0],)

    @property
    def stop_command(self):
        return shlex.join(["bash", str(self.script), "pause", str(self.folder)])

    def pid(self, daemon):
        return int((self.folder / f"{daemon}.pid").read_text())

    @contextlib.contextmanager
    def changed(self, show, load, edit):
        """Change a part of the configuration for a while, given qconf's words to show it and its option to load it."""
        before, file = self.run("qconf", *show), self.folder / "global"  # -Mconf goes by the file's name
        try:
            file.write_text(edit(before))
            self.run("qconf", load, file)
            yield
        finally:
            file.write_text(before)
            self.run("qconf", load, file)

    def queue(self, *options):
        return re.findall(r"<JB_job_number>([0-9]+)<", self.run("qstat", "-xml", "-g", "d", "-u", "*", *options))

    def clear(self):
        if self.queue():
            self.run("sh", "-c", "qdel -u '*' || true")  # the last job may have ended meanwhile
        until(lambda: not self.queue())
        self.run("qconf", "-mattr", "exechost", "complex_values", "ds0=0,ds1=0", "global")
