"""Find a batch system's own command, behind any link of that name to sam-submit."""

import contextlib
import os
import re
from collections.abc import Mapping
from functools import lru_cache

_CALLS_US = re.compile(rb"samrm_bs\.wrappers\.submit|^[^#\n]*\bsam-submit\b", re.MULTILINE)


def native_program(name: str, env: Mapping[str, str]) -> str | None:
    folders = [""] if "/" in name else [folder for folder in os.get_exec_path(env) if os.path.isabs(folder)]
    for path in (os.path.join(folder, name) for folder in folders):
        with contextlib.suppress(OSError):
            if os.path.isfile(path) and os.access(path, os.X_OK) and not _is_ours(path, os.stat(path).st_mtime_ns):
                return path
    return None


@lru_cache(maxsize=256)
def _is_ours(path: str, _changed: int) -> bool:
    """A link, a copy, or a small script that calls sam-submit."""
    with contextlib.suppress(PermissionError), open(path, "rb") as file:
        start = file.read(4096)
        return start.startswith(b"#!") and bool(_CALLS_US.search(start))
    return False
