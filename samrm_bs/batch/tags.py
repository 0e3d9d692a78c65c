"""How our jobs are recognised, since ids can be lost or used again. A tag is not secret."""

import re

TAG = r"samrm-[0-9a-f]+-p?[0-9]+"


def job_tag(station_id: str, job: int, stands_in: bool = False) -> str:
    return f"samrm-{station_id}-{'p' * stands_in}{job}"


def is_tag(text: str) -> bool:
    return re.fullmatch(TAG, text) is not None


def number_of(tag: str) -> int:
    return int(tag.rpartition("-")[2].removeprefix("p"))


def following(first: str, offset: int) -> str:
    """Return the tag of a job in a bulk submission, counting from 0."""
    return re.sub("[0-9]+$", str(number_of(first) + offset), first)


def number_in(native_id: str) -> str:
    """Commands, hooks and jobs add different things to a job's number, such as its server, cluster or task."""
    return re.split(r"[;.\[_]", native_id)[0]
