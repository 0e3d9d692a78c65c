"""A job script, and the directives at its top."""

import os
import re
import sys
from typing import Any, NamedTuple

from msgspec import Struct

from samrm_bs.errors import SamError, cause, shown
from samrm_bs.jobspec.model import NativeOption
from samrm_bs.jobspec.options import split_words, unknown_option
from samrm_bs.jobspec.slurm_syntax import split_directive

LARGEST_SCRIPT = 4 << 20  # Slurm's own default limit
_DIRECTIVE = re.compile(r"#(SBATCH|SAM(?=\s+[-\u2013\u2014\u2212]))(.*)")
_FOREIGN = re.compile(r"^(#PBS|#BSUB|#\$)[ \t]+-", re.MULTILINE)
_OTHER_FORMATS = {".dag": "DAGMan files", ".jsdl": "JSDL files", ".toml": "job files"}


class Script(Struct):
    name: str
    text: str
    path: str | None = None  # if a file holds exactly this text
    first_line: int = 1  # the number, in the user's file, of the text's first line


class Directives(NamedTuple):
    ours: dict[str, Any]
    native: list[NativeOption]
    notices: list[str]


def read_script(path: str | None) -> Script:
    """Read the named script or, with no name, standard input."""
    name = path or "standard input"
    if kind := _OTHER_FORMATS.get(os.path.splitext(name)[1].lower()):
        raise SamError(f"{shown(name)}: {kind} are not supported; give a job script")
    try:
        with open(path or sys.stdin.fileno(), "rb", closefd=path is not None) as file:
            content = file.read(LARGEST_SCRIPT + 1)
    except OSError as error:
        raise SamError(f"cannot read the script {cause(error)} (to run a command, put -- before it)") from None
    if b"\0" in content:
        raise SamError(f"{shown(name)} is not a text script (to run it as a command, put -- before it)")
    if len(content) > LARGEST_SCRIPT or not content.strip():
        raise SamError(f"the script {shown(name)} is {'larger than 4 MiB' if content.strip() else 'empty'}")
    text = content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    lines_before = text.count("\n")
    text = text.lstrip() if text.lstrip().startswith("#!") else "#!/bin/sh\n" + text
    is_exact = path is not None and os.fsencode(text) == content and os.path.isfile(path)
    return Script(
        os.path.basename(path or "sbatch"), text, path if is_exact else None, 1 + lines_before - text.count("\n")
    )


def read_directives(script: Script) -> Directives:
    found = Directives({}, [], [])
    in_header = True
    for number, line in enumerate(script.text.split("\n"), start=script.first_line):
        match = _DIRECTIVE.fullmatch(line)
        if match and in_header:
            try:
                _read_line(match[1], split_directive(match[2]), found)
            except SamError as error:
                raise SamError(f"{shown(script.name)} line {number}: {error}") from None
        elif match and match[1] == "SAM":
            found.notices.append(f"{shown(script.name)} line {number}: #SAM after the first command is ignored")
        elif line.strip() and not line.lstrip().startswith("#"):
            in_header = False
    if foreign := _FOREIGN.search(script.text):
        if not found.native:
            raise SamError(f"{shown(script.name)} has {foreign[1]} lines; only #SBATCH lines are supported")
        found.notices.append(f"{shown(script.name)} is read by its #SBATCH lines, not its {foreign[1]} lines")
    return found


def _read_line(prefix: str, words: list[str], found: Directives) -> None:
    if prefix == "SBATCH" and words and words[0].lower() in ("hetjob", "packjob"):
        found.native.append(NativeOption("hetjob"))
        return
    line = split_words(words)
    if line.rest:
        raise SamError(f"{line.rest[0]!r} is not an option")
    if prefix == "SAM" and line.native:
        raise unknown_option(line.native[0].flag)
    found.native.extend(line.native)
    if shared := line.ours.pop("shared", None):
        found.ours.setdefault("shared", []).extend(shared)
    found.ours.update(line.ours)
