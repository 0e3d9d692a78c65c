"""Load pyslurm in a process of its own, or say which version the site needs."""

import re
import sys
from collections.abc import Mapping
from importlib import metadata

from samrm_bs.batch.interface import Down, Refused
from samrm_bs.batch.library import Child, NotLoaded

# The first release of a series with the class pyslurm.Jobs. Later series have it from their start.
_FIRST_WITH_JOBS: dict[tuple[int, ...], tuple[int, ...]] = {(22, 5): (22, 5, 2), (23, 2): (23, 2, 1)}


def numbers_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall("[0-9]+", version)[:3]))


def unusable(problem: str, slurm: str) -> Refused:
    series = numbers_of(slurm)[:2]
    otherwise = 'set adapter = "slurm", which needs no library'
    if series < min(_FIRST_WITH_JOBS):
        return Refused(f"{problem}, and this site has Slurm {slurm}, for which no pyslurm will do: {otherwise}")
    name = ".".join(map(str, series))
    install = f"{sys.executable} -m pip install --force-reinstall 'git+https://github.com/PySlurm/pyslurm@{name}.x'"
    return Refused(
        f"{problem}, and this site has Slurm {slurm}: install the newest pyslurm {name}, built against this "
        f"site's Slurm headers ({install}), or {otherwise}"
    )


def matching_version(slurm: str) -> str:
    """Return the installed pyslurm's version, without importing it."""
    try:
        version = metadata.version("pyslurm")
    except metadata.PackageNotFoundError:
        raise unusable("pyslurm is not installed", slurm) from None
    numbers = numbers_of(version)
    if numbers[:2] != numbers_of(slurm)[:2]:
        raise unusable(f"pyslurm {version} does not match the site's Slurm: it is for another release", slurm)
    if numbers < _FIRST_WITH_JOBS.get(numbers[:2], min(_FIRST_WITH_JOBS.values())):
        raise unusable(f"pyslurm {version} is too old, having no pyslurm.Jobs", slurm)
    return version


def new_child(env: Mapping[str, str], timeout: float, slurm: str) -> Child:
    version = matching_version(slurm)
    try:
        return Child("pyslurm", f"{__package__}.pyslurm_child", env, timeout)
    except NotLoaded as end:
        if re.search(r"configuration|slurm\.conf", str(end)):
            where = env.get("SLURM_CONF") or "none; set SLURM_CONF"
            problem = f"pyslurm {version}, for Slurm {slurm}, ends its process on import ({end})"
            raise Down(f"{problem}: it needs a slurm.conf that it can read (named is: {where})") from None
        raise unusable(f"pyslurm {version} cannot be imported ({end})", slurm) from None
