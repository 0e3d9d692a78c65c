"""Slurm's patterns for output files, for the logs that Slurm itself does not open."""

from __future__ import annotations

import re
from collections.abc import Mapping

_SYMBOL = re.compile(r"%([0-9]*)(.)", re.DOTALL)


def symbols(pattern: str) -> set[str]:
    return set() if "\\" in pattern else {match[2] for match in _SYMBOL.finditer(pattern)}


def expand(pattern: str, *, job: str, name: str, user: str, host: str, array: tuple[str, int] | None = None) -> str:
    if "\\" in pattern:
        return pattern.replace("\\", "")
    array_job, index = array or (job, 4294967294)
    if array and "a" not in symbols(pattern):
        job = f"{job}_{index}"  # under sbatch each index has its own job id; here one job runs many
    values: Mapping[str, object] = {
        "%": "%",
        "A": array_job,
        "a": index,
        "b": index % 10,
        "j": job,
        "J": job,
        "N": host,
        "n": 0,
        "r": 0,
        "s": "batch",
        "t": 0,
        "u": user,
        "x": name,
    }

    def replacement(match: re.Match[str]) -> str:
        value = str(values.get(match[2], match[0]))
        return value.zfill(min(int(match[1][:9] or 0), 10)) if value.isdigit() else value

    return _SYMBOL.sub(replacement, pattern)
