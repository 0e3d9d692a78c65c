"""Everything that one call of sam-submit asks for: its command line and its script together."""

import difflib
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from msgspec import Struct

from samrm_bs.errors import SamError
from samrm_bs.jobspec import slurm_meaning
from samrm_bs.jobspec.model import JobSpec, NativeOption
from samrm_bs.jobspec.options import OPTIONS, Options, Words, unknown_option
from samrm_bs.jobspec.script import Directives, Script, read_directives, read_script
from samrm_bs.jobspec.slurm_syntax import TAKES_VALUE
from samrm_bs.protocol import Kind

_NEED_A_DATASET = (
    "each",
    "whole",
    "done_at",
    "shared",
    "complete_at",
    "jobs",
    "attempts",
    "prologue",
    "epilogue",
    "repeatable",
    "files_per_job",
)


class Program(Struct):
    """A script with its arguments or, with no script, a command."""

    script: Script | None
    words: list[str]

    @property
    def name(self) -> str:
        return self.script.name if self.script else os.path.basename(self.words[0])


class Request(Struct, kw_only=True):
    program: Program
    typed: dict[str, Any]  # our options as the command line gave them
    options: Options  # with the script's #SAM lines beneath them
    spec: JobSpec
    notices: list[str] = []

    @property
    def kind(self) -> Kind:
        if self.spec.array is not None:
            return "array"
        if self.options.whole or self.options.dataset is None:
            return "whole"
        return "each" if self.options.each else "loop"

    @property
    def name(self) -> str:
        return self.spec.name or self.program.name

    def has_native(self, flag: str) -> bool:
        return any(option.flag == flag for option in (*self.spec.directives, *self.spec.arguments))

    def asks_for_its_file(self) -> bool:
        """Whether the program shows any sign of using the path that we give it."""
        text = self.program.script.text if self.program.script else ""
        code = re.sub(r"(?m)(^|\s)#.*", "", text)
        return any("{}" in word for word in self.program.words) or "SAM_FILE" in " ".join([code, *self.program.words])


def named_program(words: Words) -> Program | None:
    wrapped = [option.value or "" for option in words.native if option.flag == "--wrap"]
    if wrapped and words.rest:
        raise SamError("--wrap cannot be given together with a script or a command")
    if wrapped:
        return Program(Script("wrap", f"#!/bin/sh\n{wrapped[-1]}\n"), [])
    if words.is_command and not any(words.rest[:1]):
        raise SamError("no command follows --")
    if words.is_command:
        return Program(None, words.rest)
    return Program(read_script(words.rest[0]), words.rest[1:]) if words.rest else None


def read_request(words: Words, env: Mapping[str, str]) -> Request:
    program = named_program(words)
    if program is None:
        if sys.stdin is None or sys.stdin.isatty():
            raise SamError("give a script, or -- and a command; see sam-submit --help")
        program = Program(read_script(None), [])
    return combine(program, words.ours, words.native, env)


def combine(program: Program, typed: dict[str, Any], native: list[NativeOption], env: Mapping[str, str]) -> Request:
    header = read_directives(program.script) if program.script else Directives({}, [], [])
    ours = header.ours | typed
    if any(option.flag == "--wait" for option in (*header.native, *native)):
        ours["wait"] = True
    options = Options(**ours)
    if options.dialect not in (None, "slurm"):
        raise SamError(f"the dialect {options.dialect} is not supported; only slurm is")
    arguments = [option for option in native if option.flag != "--wrap"]
    spec = slurm_meaning.describe(header.native, arguments, env)
    request = Request(program=program, typed=typed, options=options, spec=spec, notices=header.notices)
    _refuse_contradictions(request)
    if program.script and (late := [word for word in program.words if word.partition("=")[0] in OPTIONS]):
        request.notices.append(f"{late[0]} follows the script, so it is the script's own argument")
    return request


def _refuse_contradictions(request: Request) -> None:
    options = request.options
    for native in (*request.spec.directives, *request.spec.arguments):
        if native.flag not in TAKES_VALUE and difflib.get_close_matches(native.flag, OPTIONS, cutoff=0.87):
            raise unknown_option(native.flag)
    if options.dataset is None:
        for flag, option in OPTIONS.items():
            if option.field in _NEED_A_DATASET and getattr(options, option.field):
                raise SamError(f"{flag} needs a --dataset")
        return
    if options.whole and (options.each or request.spec.array is not None):
        raise SamError(f"--whole cannot be given together with {'--each' if options.each else '--array'}")
    if options.in_parts and (options.whole or options.done_at):
        raise SamError(f"--repeatable cannot be given together with {'--whole' if options.whole else '--done-at'}")
    if options.repeatable and not (options.jobs or options.files_per_job):
        raise SamError("--repeatable needs --jobs or --files-per-job, which fix the parts")
    if options.done_at and request.kind != "loop":
        raise SamError("--done-at is for programs that ask for files themselves, not for --each, --whole or --array")
    if request.kind in ("loop", "whole") and "{}" in request.program.words:
        raise SamError("{} stands for one file, which needs --each")
    if request.has_native("hetjob"):
        raise SamError("a heterogeneous job (hetjob) cannot run over a --dataset")
