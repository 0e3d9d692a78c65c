"""A user's world in one folder: their home, a tape store, a station, and the real commands."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.cluster.base import until

BIN = Path(sys.executable).parent
TAPE_COMMAND = Path(__file__).with_name("tape_command.sh")
FILE_BYTES = 1000
# The station sees another user, who can still load an installation that lies in root's home.
AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
AS_NOBODY += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
# Appends the name of the file, given as $1, to the lab's record of work, after checking its content.
PROCESS = '[ "$(head -n 1 "$1")" = "${1##*/}" ] && echo "${1##*/}" >> "$HOME/processed"'


class Lab:
    def __init__(self, folder, cluster=None, model="i"):
        self.folder, self.cluster, self.model, self.station = folder, cluster, model, None
        self.prefix = list(cluster.prefix) if cluster else []
        self.env = {"PATH": f"{BIN}:/usr/bin:/bin", "HOME": str(folder), "LANG": "C.UTF-8"}
        if cluster:
            self.env |= cluster.variables
            self.env["PATH"] = ":".join([str(BIN), *cluster.folders, "/usr/bin:/bin"])

    def __truediv__(self, name):
        return self.folder / name

    def files(self, count, where="tape", volumes=1):
        """Write files that begin with their own names, and a CSV of them with the volumes interleaved."""
        paths = [self / where / f"V{n % volumes}" / f"f{n:04}" for n in range(count)]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{path.name}\n".ljust(FILE_BYTES, "."))
        rows = (f"{path},{path.parent.name},{n}\n" for n, path in enumerate(paths))
        (self / "files.csv").write_text("path,volume,position\n" + "".join(rows))
        (self / "files.txt").write_text("".join(f"{path}\n" for path in paths))
        return paths

    def script(self, name, body, first_line="#!/bin/sh"):
        (self / name).write_text(f"{first_line}\n{body}\n")
        (self / name).chmod(0o755)
        return f"./{name}"

    def configure(self, cached_files=10, store=None, station="", batch="", extra="", poll="0.5s"):
        (self / "tape").mkdir(exist_ok=True)
        store = store or f'kind = "command"\nfetch = ["{TAPE_COMMAND}", "{self.folder}", "{{source}}", "{{dest}}"]'
        section = self.cluster.section if self.cluster else 'adapter = "local"'
        (self / "station.toml").write_text(
            f'[station]\nstate_dir = "state"\n{station}\n'
            f'[batch.farm]\n{section}\nmodel = "{self.model}"\n'
            f'poll = "{poll}"\n{batch}\n[cache]\npath = "cache"\nsize = {cached_files * FILE_BYTES}\n'
            f'[stores.tape]\nroot = "tape"\n{store}\n{extra}\n'
        )
        self.env["SAMRM_CONFIG"] = str(self / "station.toml")
        return self

    def start(self):
        with (self / "station.log").open("a") as log:
            self.station = self.spawn("samrm", "station", "run", stderr=log)
        until(lambda: self.station.poll() is not None or self.run("samrm", "status", code=None).returncode == 0)
        assert self.station.poll() is None, (self / "station.log").read_text()
        return self

    def intercept(self, command, body):
        """Put lines of shell before a native command, to inject a fault. They find the real one in $real."""
        real = shutil.which(command, path=self.env["PATH"])
        (self / "bin").mkdir(exist_ok=True)
        self.script(f"bin/{command}", f'real={real}\n{body}\nexec "$real" "$@"')
        self.env["PATH"] = f"{self / 'bin'}:{self.env['PATH']}"

    def link(self, command):
        """Install sam-submit under a native command's name."""
        (self / "links").mkdir(exist_ok=True)
        (self / "links" / command).symlink_to(BIN / "sam-submit")
        self.env["PATH"] = f"{self / 'links'}:{self.env['PATH']}"

    def kill_station(self):
        self.station.kill()
        self.station.wait()

    def spawn(self, *command, as_nobody=False, **options):
        command = [*(AS_NOBODY if as_nobody else ()), *command]
        options = {"cwd": self.folder, "env": self.env, "stdin": subprocess.DEVNULL, "text": True} | options
        return subprocess.Popen([*self.prefix, *map(str, command)], **options)

    def run(self, *command, code=0, input="", **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = self.spawn(*command, errors="surrogateescape", **pipes, **options)
        output, errors = process.communicate(input, timeout=150)
        assert "Traceback" not in errors, errors
        assert code in (None, process.returncode), f"{process.returncode}: {output}{errors}"
        return subprocess.CompletedProcess(command, process.returncode, output, errors)

    def submit(self, *words, code=0, dataset="files.csv", **options):
        return json.loads(self.run("sam-submit", "--json", "--dataset", dataset, *words, code=code, **options).stdout)

    def samrm(self, command, *words, code=0):
        return json.loads(self.run("samrm", command, "--json", *words, code=code).stdout)

    def status(self, project):
        return self.samrm("status", project)

    def wait(self, project, code=0):
        return self.samrm("status", project, "--wait", code=code)

    def why(self, project):
        return self.run("samrm", "why", project).stdout

    def lines(self, name="processed"):
        return sorted((self / name).read_text().splitlines()) if (self / name).exists() else []

    def reads(self):
        """Return each source that was read, with the bytes in the cache just then."""
        entries = (self / "reads").read_bytes().split(b"\0")[:-1] if (self / "reads").exists() else []
        return [(Path(os.fsdecode(e.partition(b" ")[2])), int(e.partition(b" ")[0])) for e in entries]

    def processes(self, *ending):
        """Return the processes that this lab has started, whose command line ends so."""
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                is_ours = process.environ().get("HOME") == str(self.folder)
                if is_ours and (not ending or tuple(process.cmdline()[-len(ending) :]) == ending):
                    found.append(process)
        return found

    def wrappers(self):
        found = []
        for process in self.processes():
            with contextlib.suppress(psutil.Error):
                found += [process] * ("samrm_bs.wrappers.job" in " ".join(process.cmdline()))
        return found

    def close(self):
        if self.station and self.station.poll() is None:
            self.station.terminate()
            self.station.wait()
        for _ in range(2):
            for process in self.processes():
                with contextlib.suppress(psutil.Error):
                    process.kill()
        if self.cluster:
            self.cluster.clear()
        for log in [*self.folder.rglob("station.log"), *self.folder.rglob("agent.log")]:
            assert "Traceback" not in log.read_text(), log.read_text()
