"""What sam-submit saves for the job wrapper. Plain dictionaries, because every job pays for its imports.

A template is text for str.format, which the wrapper completes with these facts:

    job          this job's id, with no server name; unique among running jobs
    server       what PBS and Torque add to that id, with its dot; otherwise nothing
    array_job    one id for the whole project
    index        of an array; index_digit is its last digit
    task         job and index together
    host         this host's short name; hosts: all of the job's, with commas
    node_file    a file with a host's name for each CPU of the job
    scratch      a folder for temporary files
    saved        the folder of the saved script
"""

from __future__ import annotations

from typing import Any, TypedDict

ENVIRONMENT_FD = 9  # the job's script leaves its original environment here, in base64
PARTS_FILE = "parts.json"  # for each part of a repeatable project: its units' indexes and numbers of files
PLAN_FILE, TOKEN_FILE, SCRIPT_FILE, CLIENT_FILE = "plan.json", "token", "script", "samrm"
# For pools with no shared file system: what goes to the worker, and what comes back.
OUTWARD_FILE, RETURN_FILE = "samrm-job.zip", "samrm-return.zip"


def literal(text: str) -> str:
    """Return the template that gives this text."""
    return text.replace("{", "{{").replace("}", "}}")


class Launch(TypedDict, total=False):
    """How the wrapper starts the program, in templates. What is absent or None is as the batch system left it."""

    command: list[str]  # a dialect gives one only in place of the script and its arguments
    interpreter: str  # no template: runs the script, whatever its first line says
    login_shell: str  # no template: the job gets the environment that its login files set up
    directory: str
    stdin: str | None
    stdout: str | None
    stderr: str | None  # None: with stdout
    append: bool
    variables: dict[str, str]


class Plan(TypedDict):
    kind: str
    dataset: str | None  # as typed
    group: str | None
    launch: Launch
    by_index: dict[str, dict[str, Any]]  # keys of the launch that an index has for itself
    environment: dict[str, str]  # of the submission, if the batch system does not bring it
    single_job_variables: dict[str, str | None]
    reserved_exit_codes: list[int]
    cpus: int
    list_hosts: str | None  # shell code, for a job on several nodes
    is_only_job: bool  # of a project with no dataset, so it goes by the id that its user was given
    join_patience: float
    done_at_release: bool
    lists_files: bool
    repeatable: bool
    shared: list[tuple[str, tuple[int, int]]]  # each --with as typed, its first file, and that file's depth
    prologues: list[list[str]]
    epilogues: list[list[str]]
    address_files: list[str]
    folders: list[str]  # in which the job's files may lie
