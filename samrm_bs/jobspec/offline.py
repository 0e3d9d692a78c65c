"""Refuse files that look like ordinary disk but are on tape, since jobs would hold their slots and wait."""

import json
import os
import shutil
import subprocess

from samrm_bs import hsm
from samrm_bs.errors import SamError, shown
from samrm_bs.quantities import counted, format_duration

PATIENCE = 120


def refuse_offline(suspects: list[str]) -> None:
    for name, system in hsm.SYSTEMS.items():
        if suspects and shutil.which(system.state[0]) and (offline := _offline(system, suspects)):
            root = os.path.commonpath([os.path.dirname(path) for path in offline])
            raise SamError(
                f"it has {counted(len(offline), 'file')} on tape, such as {shown(offline[0])}. "
                f"The station's file needs a [cache] with a size, and:\n"
                f'[stores.{name}]\nkind = "hsm"\nsystem = "{name}"\nroot = {json.dumps(root, ensure_ascii=False)}'
            )


def _offline(system: hsm.Hsm, paths: list[str]) -> list[str]:
    """A call ends at a file of another file system, so each has its own."""
    by_device: dict[int, list[str]] = {}
    for path in paths:
        by_device.setdefault(os.stat(path).st_dev, []).append(path)
    offline: list[str] = []
    for together in by_device.values():
        for some in hsm.calls(together):
            try:
                answer = subprocess.run([*system.state, *some], capture_output=True, timeout=PATIENCE, check=False)
            except subprocess.TimeoutExpired:
                raise SamError(f"{system.state[0]} gave no answer in {format_duration(PATIENCE)}") from None
            if not (states := system.states(os.fsdecode(answer.stdout), some)):
                break
            offline += [path for path, state in states.items() if system.is_offline(state)]
    return offline
