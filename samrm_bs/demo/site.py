"""A throw-away site: an emulated library with random files on it, and a station in front of it."""

import contextlib
import csv
import json
import os
import random
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from samrm_bs import places
from samrm_bs.errors import SamError, one_line
from samrm_bs.launch import python_command


@dataclass
class Site:
    folder: Path
    files: int
    tapes: int
    drives: int
    cached_files: int
    speedup: float
    file_bytes: int = 1_000_000

    @property
    def config(self) -> Path:
        return self.folder / "station.toml"

    @property
    def dataset(self) -> Path:
        return self.folder / "files.csv"

    def build(self, seed: int, adapter: str, model: str = "i") -> list[Path]:
        """Write the tapes, the dataset and the configuration. Return the files in the dataset's random order."""
        rng = random.Random(seed)
        paths = [self.folder / "tape" / f"V{n % self.tapes:03}" / f"f{n:05}.dat" for n in range(self.files)]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(rng.randbytes(self.file_bytes))
        rng.shuffle(paths)
        with self.dataset.open("w", newline="") as file:
            csv.writer(file).writerows([["path"], *([path] for path in paths)])
        self.config.write_text(
            f'[station]\nstate_dir = "state"\n[batch.main]\nadapter = "{adapter}"\nmodel = "{model}"\n'
            f'[cache]\npath = "cache"\nsize = {self.cached_files * self.file_bytes}\n'
            f'[stores.tape]\nkind = "emulated"\nroot = "tape"\ndrives = {self.drives}\nspeedup = {self.speedup}\n'
        )
        return paths

    @contextlib.contextmanager
    def station(self) -> Iterator[None]:
        with (self.folder / "station.log").open("wb") as log:
            command = [*python_command("samrm_bs.cli"), "station", "run"]
            process = subprocess.Popen(command, env=self._env(), stderr=log, start_new_session=True)
        try:
            while not (self.folder / "state" / places.SOCKET).exists():
                if process.poll() is not None:
                    raise SamError(one_line((self.folder / "station.log").read_text()))
                time.sleep(0.02)
            yield
        finally:
            with contextlib.suppress(SamError):  # after Ctrl-C, nothing may be left running
                for project in self.samrm("status")["projects"]:
                    self.samrm("cancel", project["project"])
            process.terminate()
            process.wait()

    def submit(self, *words: str) -> Any:
        return self._run("samrm_bs.wrappers.submit", "--json", *words)

    def samrm(self, *words: str) -> Any:
        return self._run("samrm_bs.cli", *words, "--json")

    def _run(self, module: str, *words: str) -> Any:
        command = [*python_command(module), *words]
        ran = subprocess.run(command, cwd=self.folder, env=self._env(), capture_output=True, text=True, check=False)
        if ran.returncode:
            raise SamError(one_line(ran.stderr))
        return json.loads(ran.stdout)

    def _env(self) -> dict[str, str]:
        return os.environ | {"SAMRM_CONFIG": str(self.config), "SAMRM_HOME": str(self.folder / "home")}
