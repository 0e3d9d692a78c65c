"""Everything that one call of sam-submit asks for: its command line and its script together."""

import difflib
import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct

from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Dialect
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program
from samrm_bs.jobspec.options import OPTIONS, Options, unknown_option
from samrm_bs.jobspec.script import native_directives, our_directives
from samrm_bs.jobspec.translation import translated
from samrm_bs.protocol import Kind

_NOT_TRANSLATED = ("name", "array", "array_limit", "hold", "wait", "terse", "quiet", "test_only")
_GIVE_ARGUMENTS = ("arguments", "args", "shell")  # in a submit file
_NEED_A_DATASET = (
    "first",
    "fraction",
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


class Request(Struct, kw_only=True):
    program: Program
    typed: dict[str, Any]  # our options as the command line gave them
    options: Options  # with the script's #SAM lines beneath them
    spec: JobSpec  # in the dialect of the typed options
    written: JobSpec | None = None  # the script's own, if that is in another dialect
    is_trial: bool = False  # of the site, so its jobs give up soon if they cannot reach the station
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

    @property
    def dialect(self) -> Dialect:
        return dialects.named(self.spec.dialect)

    def asks_for_its_file(self) -> bool:
        """Whether the program shows any sign of using the path that we give it."""
        own = self.written or self.spec
        code = re.sub(r"(?m)(^|\s)#.*", "", dialects.named(own.dialect).code(own, self.program))
        return any("{}" in word for word in self.words) or "SAM_FILE" in " ".join([code, *self.words])

    @property
    def words(self) -> list[str]:
        """The program's arguments, wherever they were given."""
        given = (o.value or "" for o in (self.written or self.spec).options if o.flag.rstrip("=") in _GIVE_ARGUMENTS)
        return [*self.program.words, *(word.strip("\"'") for text in given for word in text.split())]


def combine(
    program: Program,
    typed: dict[str, Any],
    native: list[NativeOption],
    dialect: Dialect,
    script_dialect: str,
    env: Mapping[str, str],
    site: Mapping[str, Any] | None = None,
) -> Request:
    """`native` are the typed options, in `dialect`. `site` has the own settings of an adapter that speaks it."""
    notices: list[str] = []
    script, written = program.script, None
    if script is None:
        spec = dialect.describe(list(dialect.command_defaults), native, env)
    elif script_dialect == dialect.name:
        spec = dialect.describe(native_directives(script, dialect.given(native)), native, env)
    else:
        own = dialects.named(script_dialect)
        written = own.describe(native_directives(script, own), [], env)
        spec = _typed_over(
            written, dialect.describe(translated(written, dialect.name, site or {}).arguments, native, env)
        )
    ours: dict[str, Any] = (
        (our_directives(script, notices) if script else {}) | typed | ({"wait": True} if spec.wait else {})
    )
    if script and script.from_stdin:
        script.name = dialect.stdin_name
    request = Request(program=program, typed=typed, options=Options(**ours), spec=spec, written=written)
    _refuse_contradictions(request)
    if script and (late := [word for word in program.words if word.partition("=")[0] in OPTIONS]):
        notices.append(f"{late[0]} follows the script, so it is the script's own argument")
    request.notices = notices
    return request


def _typed_over(written: JobSpec, spec: JobSpec) -> JobSpec:
    """Complete typed options that were read over a translated script, as sbatch reads them over #PBS lines."""
    kept = {field: getattr(spec, field) or getattr(written, field) for field in _NOT_TRANSLATED}
    return msgspec.structs.replace(spec, **kept, not_for_projects=written.not_for_projects + spec.not_for_projects)


def _refuse_contradictions(request: Request) -> None:
    options, flags = request.options, request.dialect.flags
    for native in request.spec.options if flags else ():
        if native.flag not in (flags or ()) and difflib.get_close_matches(native.flag, OPTIONS, cutoff=0.87):
            raise unknown_option(native.flag, flags or ())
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
    if request.kind in ("loop", "whole") and "{}" in request.words:
        raise SamError("{} stands for one file, which needs --each")
    if request.spec.not_for_projects:
        raise SamError(f"{request.spec.not_for_projects[0]} cannot run over a --dataset")
