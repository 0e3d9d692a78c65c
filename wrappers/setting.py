"""The environment, arguments and files that the user's program finds."""

from __future__ import annotations

import os
import shutil
import tempfile
from typing import Any

from samrm_bs.plan import Plan

from .launching import Launcher

# A job that was submitted from inside another must not see that one's.
_OURS = (b"SAM_FILE", b"SAM_FILES", b"SAM_INDEX", b"SAM_PART", b"SAM_WITH", b"SAM_EXIT_CODE", b"SAMRM_JOB_SOCKET")
_OURS_IN_A_LOOP = (b"SAM_WEB_BASE_URL", b"SAM_WEB_BASE_SSL_URL", b"IFDH_BASE_URI", b"SAM_PROJECT_NAME", b"SAM_DATASET")


class Setting:
    def __init__(
        self, plan: Plan, launcher: Launcher, env: dict[bytes, bytes], welcome: dict[str, Any], folder: str
    ) -> None:
        self.plan = plan
        self.launcher = launcher
        self.folder = folder
        self.project: str = welcome["project"]
        inherited = _OURS + _OURS_IN_A_LOOP if b"SAMRM_JOB_SOCKET" in env else _OURS
        self.env = {name: value for name, value in env.items() if name not in inherited}
        self._is_first_job: bool = welcome["is_first"]
        self._shared: dict[str, str] = {}
        for number, (typed, (first, depth)) in enumerate(plan["shared"], start=1):
            self._shared[typed] = welcome["shared"][first][0].rsplit("/", depth)[0]
            self.env = self.with_variables({f"SAM_WITH_{number}": self._shared[typed]})
            self.env.setdefault(b"SAM_WITH", os.fsencode(self._shared[typed]))

    def introduce(self, client: str, project: str, job: str) -> None:
        saved = os.path.dirname(client)
        folders = ",".join([*self.plan["folders"], os.path.dirname(saved)])
        self.env = self.with_variables({"SAMRM": client, "SAM_PROJECT": project, "SAM_JOB": job, "SAM_BIND": folders})
        # Many batch systems give a job a bare PATH, where a loop would read "not found" as the end of its files.
        path = self.env.get(b"PATH", os.defpath.encode())
        if self.plan["kind"] == "loop" and not shutil.which("samrm", path=os.fsdecode(path)):
            self.env[b"PATH"] = path + b":" + os.fsencode(saved)

    def enter(self) -> None:
        self.launcher.enter(self.env, replaces_logs=self.plan["kind"] == "whole" and self._is_first_job)

    @property
    def command(self) -> list[str]:
        return [self._shared.get(word, word) for word in self.launcher.command()]

    def with_variables(self, variables: dict[str, str]) -> dict[bytes, bytes]:
        return self.env | {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}

    def list_of(self, paths: list[str]) -> str:
        """Write the paths to a file, one a line, and return its path."""
        listing = os.path.join(self.folder, "files")
        os.makedirs(self.folder, 0o700, exist_ok=True)
        with open(listing, "wb") as file:
            file.writelines(os.fsencode(on_one_line(path, self.folder)) + b"\n" for path in paths)
        return listing


def on_one_line(path: str, folder: str) -> str:
    """Return the path or, if it has a line break, a link to it in `folder` that has none."""
    if "\n" not in path:
        return path
    os.makedirs(folder, 0o700, exist_ok=True)
    link = os.path.join(tempfile.mkdtemp(dir=folder), os.path.basename(path).replace("\n", "_"))
    os.symlink(path, link)
    return link
