"""What sam-submit saves for the job wrapper. Plain dictionaries, because every job pays for its imports."""

from __future__ import annotations

from typing import TypedDict

ENVIRONMENT_FD = 9  # the job's script leaves its original environment here, in base64
PARTS_FILE = "parts.json"  # for each part of a repeatable project: its units' indexes and numbers of files


class ArrayPlan(TypedDict):
    index_variable: str
    job_variable: str
    variables: dict[str, str]
    stdout: str
    stderr: str | None
    append: bool


class Plan(TypedDict):
    kind: str
    command: list[str]
    name: str
    done_at_release: bool
    lists_files: bool
    repeatable: bool
    shared: list[tuple[str, tuple[int, int]]]  # each --with as typed, its first file, and that file's depth
    prologues: list[list[str]]
    epilogues: list[list[str]]
    array: ArrayPlan | None
    job_id_variable: str | None
    address_files: list[str]
