"""The environment, arguments and files that the user's program finds."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from samrm_bs.plan import Plan

# A job that was submitted from inside another must not see that one's.
_OURS = (b"SAM_FILE", b"SAM_FILES", b"SAM_INDEX", b"SAM_PART", b"SAM_WITH", b"SAM_EXIT_CODE", b"SAMRM_JOB_SOCKET")


class Setting:
    def __init__(self, plan: Plan, env: dict[bytes, bytes], welcome: dict[str, Any], folder: str) -> None:
        self.plan = plan
        self.folder = folder
        self.array_job: str = welcome["array_job"]
        self.env = {name: value for name, value in env.items() if name not in _OURS}
        places = {}
        for number, (typed, (first, depth)) in enumerate(plan["shared"], start=1):
            places[typed] = welcome["shared"][first][0].rsplit("/", depth)[0]
            self.env = self.with_variables({f"SAM_WITH_{number}": places[typed]})
            self.env.setdefault(b"SAM_WITH", os.fsencode(places[typed]))
        self.command = [places.get(word, word) for word in plan["command"]]

    def with_variables(self, variables: dict[str, str]) -> dict[bytes, bytes]:
        return self.env | {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}

    def list_of(self, paths: list[str]) -> str:
        """Write the paths to a file, one a line, and return its path."""
        listing = os.path.join(self.folder, "files")
        os.makedirs(self.folder, 0o700, exist_ok=True)
        with open(listing, "wb") as file:
            file.writelines(os.fsencode(self.on_one_line(path)) + b"\n" for path in paths)
        return listing

    def on_one_line(self, path: str) -> str:
        """Return the path or, if it has a line break, a link to it that has none."""
        if "\n" not in path:
            return path
        os.makedirs(self.folder, 0o700, exist_ok=True)
        link = os.path.join(tempfile.mkdtemp(dir=self.folder), os.path.basename(path).replace("\n", "_"))
        os.symlink(path, link)
        return link
