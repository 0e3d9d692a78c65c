"""A job on a worker that shares no file system with its submit host.

The wrapper has come in a zip file, and fetches each file to scratch. The program's outputs go home only when the
job ends. So no file is done until then, and the journal and the logs go home with them, for the agent to read.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import zipfile
from typing import Any

from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.errors import SamError, cause
from samrm_bs.plan import OUTWARD_FILE, RETURN_FILE, Plan, literal

from . import chirp
from .feed import Feed, Unit
from .launching import Launcher
from .signals import Signals


class Journey(Feed):
    def __init__(
        self, connection: Connection, job: int, folder: str, signals: Signals, patience: float, scratch: str
    ) -> None:
        super().__init__(connection, job, folder, signals, patience)
        self._scratch = scratch
        self._downloads = connection.another()
        self._is_copy: dict[str, bool] = {}  # by path at the station
        self._logs: dict[str, tuple[str, bool]] = {}  # by path at home: the file here, and whether it is added to
        self._done_at_exit = self._has_taken = False

    def arrange(self, plan: Plan, launcher: Launcher) -> None:
        """The job stays in its scratch folder, as any such job does."""
        self._done_at_exit = plan["kind"] == "loop" and not plan["done_at_release"]
        launcher.log_path, launcher.input_path = self._log_here, self._fetched
        plan["folders"] = [self._scratch]
        if plan["kind"] == "loop":  # so that a Python program finds the iterator
            variables = plan["launch"].setdefault("variables", {})
            given = variables.get("PYTHONPATH") or literal(plan["environment"].get("PYTHONPATH", ""))
            ours = literal(os.path.join(self._scratch, OUTWARD_FILE))
            variables["PYTHONPATH"] = f"{given}:{ours}" if given else ours
        program = plan["launch"]["command"][0]
        carried = os.path.join(self._scratch, os.path.basename(program))
        is_missing = "/" in program and "{" not in program and not (os.path.isabs(program) and os.path.exists(program))
        if uses_carried := is_missing and os.path.isfile(carried):
            os.chmod(carried, 0o700)
        launches: list[Any] = [plan["launch"], *plan["by_index"].values()]
        for launch in launches:
            launch.pop("directory", None)
            if uses_carried and launch.get("command", [None])[0] == program:
                launch["command"][0] = literal(carried)

    def join(self, facts: dict[str, Any], patience: float) -> dict[str, Any]:
        welcome = super().join(facts, patience)
        return welcome | {"shared": [(self._here(path), size) for path, size in welcome.get("shared", [])]}

    def take(self) -> Unit | None:
        while unit := super().take():
            try:
                for path in unit.paths if self._has_taken else [*(path for path, _ in self._shared), *unit.paths]:
                    self._fetched(path)
                self._has_taken = True
                return unit._replace(paths=[self._here(path) for path in unit.paths])
            except (OSError, SamError) as error:
                why = cause(error) if isinstance(error, OSError) else error
                outcome = "returned" if self._signals.ending else "unreadable"
                here = unit._replace(paths=[self._here(path) for path in unit.paths])
                self.report(here, outcome, error=f"it cannot be fetched to {os.uname().nodename}: {why}")
        return None

    def report(self, unit: Unit, outcome: str, **facts: object) -> None:
        super().report(unit, "finished" if outcome == "done" else outcome, **facts)
        if outcome != "started":
            for path in set(unit.paths) - {self._here(path) for path, _ in self._shared}:
                with contextlib.suppress(OSError):
                    if path.startswith(self._here("/")):  # a unit that was never taken has the station's paths
                        os.remove(path)

    def leave(self, ending: dict[str, Any]) -> None:
        if not self._has_taken:  # so it does not matter that its outputs are missing
            super().leave(ending)
            return
        is_cut_short = bool(ending.get("interrupted") or self._signals.ending)
        keeps = not (self._done_at_exit or is_cut_short)
        self._write({"ending": ending | {"awaits_outputs": True, "keeps_finished": keeps, "interrupted": is_cut_short}})
        with self._calling, contextlib.suppress(SamError):
            self._has_left = True
            self._call("exchange", {"results": list(self._unsent), "is_last": True}, 0)

    def close(self) -> None:
        with zipfile.ZipFile(os.path.join(self._scratch, RETURN_FILE), "w") as parcel:
            parcel.writestr("logs.json", json.dumps([(path, keeps) for path, (_, keeps) in self._logs.items()]))
            for number, (here, _) in enumerate(self._logs.values()):
                parcel.write(here, str(number))
            with contextlib.suppress(FileNotFoundError):
                parcel.write(os.path.join(self.folder, places.JOURNAL), places.JOURNAL)
        shutil.rmtree(self._here("/"), ignore_errors=True)

    def _problem(self, files: list[tuple[str, int | None]]) -> str | None:
        self._is_copy.update((path, size is not None) for path, size in files)
        return None

    def _here(self, path: str) -> str:
        if not path.startswith("/"):
            return path  # a URL, which the program streams
        is_url = not os.path.isabs(path)  # which the program reads by itself
        return path if is_url else os.path.join(self.folder, "data", os.path.normpath(path).lstrip("/"))

    def _fetched(self, path: str) -> str:
        """The station serves its own copies. Other files are read by the user's own process on the submit host."""
        here = self._here(path)
        if os.path.isabs(path) and not os.path.exists(here):
            os.makedirs(os.path.dirname(here), exist_ok=True)
            try:
                if self._is_copy.get(path):
                    request = json.dumps({"path": path})
                    self.patiently(
                        lambda: self._downloads.download(f"{self._route}/file", request, here), self._patience
                    )
                else:
                    chirp.fetch(path, here)
            except BaseException:
                with contextlib.suppress(OSError):
                    os.remove(here)
                raise
        return here

    def _log_here(self, path: str, keeps: bool) -> str:
        if path == os.devnull:
            return path
        return self._logs.setdefault(path, (os.path.join(self.folder, f"log-{len(self._logs)}"), keeps))[0]
