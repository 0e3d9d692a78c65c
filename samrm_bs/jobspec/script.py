"""A job script, and the directives in it."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from samrm_bs.errors import SamError, cause, shown
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Dialect, header_lines, numbered_lines
from samrm_bs.jobspec.dialects.slurm_syntax import split_directive
from samrm_bs.jobspec.model import NativeOption, Script
from samrm_bs.jobspec.options import split_words, unknown_option

LARGEST_SCRIPT = 4 << 20  # Slurm's own default limit
OUR_LINE = re.compile(r"(?m)^#SAM(?=[^\S\n]+[-\u2013\u2014\u2212])")
_OTHER_FORMATS = {".dag": "DAGMan files", ".jsdl": "JSDL files", ".toml": "job files"}
_DIRECTIVE = re.compile(r"(?m)^[^\S\n]*#(?:(SBATCH|SAM)|PBS|BSUB|\$).*[^\x00-\x7f].*")
_DASH = "[\u2010-\u2014\u2212]"
_HERE_DOCUMENT = re.compile(r"""(?<!<)<<-?\s*["'\\]?([A-Za-z_]\w*)""")
_SITES_OWN, _IN_THE_HEADER = 2, 4  # in the units of Dialect.evidence


@cache
def content_of(path: str | None) -> bytes:
    """A pipe can be read only once, and several dialects may look at it."""
    with open(sys.stdin.fileno() if path is None else path, "rb", closefd=path is not None) as file:
        return file.read(LARGEST_SCRIPT + 1)


def read_script(path: str | None) -> Script:
    """Read the named script or, with no name, standard input."""
    name = "standard input" if path is None else path
    if kind := _OTHER_FORMATS.get(os.path.splitext(name)[1].lower()):
        raise SamError(f"{shown(name)}: {kind} are not supported; give a job script")
    if path is None and (sys.stdin is None or sys.stdin.isatty()):
        raise SamError("give a script, or -- and a command; see sam-submit --help")
    try:
        content = content_of(path)
    except OSError as error:
        raise SamError(f"cannot read the script {cause(error)} (to run a command, put -- before it)") from None
    if b"\0" in content:
        raise SamError(f"{shown(name)} is not a text script in UTF-8 (to run it as a command, put -- before it)")
    if len(content) > LARGEST_SCRIPT or not content.strip():
        raise SamError(f"the script {shown(name)} is {'larger than 4 MiB' if content.strip() else 'empty'}")
    text = content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
    text = _DIRECTIVE.sub(_as_it_was_meant, text if "\n" in text else text.replace("\r", "\n"))
    lines_before = text.count("\n")
    text = text.lstrip() if text.lstrip().startswith("#!") else text
    is_exact = path is not None and os.fsencode(text) == content and os.path.isfile(path)
    first_line = 1 + lines_before - text.count("\n")
    return Script(os.path.basename(name), text, path if is_exact else None, first_line, path is None)


def _as_it_was_meant(directive: re.Match[str]) -> str:
    """Undo what a word processor or a web page does to spaces, quotes and the dashes of options."""
    line = re.sub(r"(?<=[\s=])[\u201c\u2018](.*?)[\u201d\u2019](?!\S)", r'"\1"', directive[0].replace("\xa0", " "))
    line = re.sub(rf"(?<=\s)(?:{_DASH}[-\u2010-\u2014]|-{_DASH})(?=[a-z])", "--", line)
    line = re.sub(rf"(?<=\s){_DASH}(?=[a-z][a-z])", "--" if directive[1] else "-", line)
    return re.sub(rf"(?<=\s){_DASH}(?=[A-Za-z])|(?<=[a-z])[\u2010\u2011](?=[a-z])", "-", line)


def _without_here_documents(script: Script) -> Script:
    """A script may write another, for any batch system."""
    kept, end = [], None
    for line in script.text.split("\n"):
        if end:
            end = None if line.strip() == end else end
            continue
        kept.append(line)
        opening = None if line.lstrip().startswith("#") else _HERE_DOCUMENT.search(line)
        end = opening[1] if opening else None
    return Script(script.name, "\n".join(kept))


def recognised(script: Script, preferred: str | None) -> list[str]:
    """Return the dialects whose lines the script has, the likeliest first, and one for each kind of line."""
    script = _without_here_documents(script) if "<<" in script.text else script
    header = "\n".join(line for _, line in header_lines(script))
    weights = {
        name: evidence + _IN_THE_HEADER * bool(re.search(f"(?m)^{line}", header))
        for name, (_, line) in dialects.KNOWN.items()
        if re.search(f"(?m)^{line}", script.text) and (evidence := dialects.named(name).evidence(script))
    }
    by_line: dict[str, str] = {}
    for name in sorted(weights, key=lambda name: -weights[name] - _SITES_OWN * (name == preferred)):
        by_line.setdefault(dialects.KNOWN[name][1], name)
    own_line = dialects.KNOWN[preferred][1] if preferred else None
    return sorted(by_line.values(), key=lambda name: dialects.KNOWN[name][1] != own_line)


def native_directives(script: Script, dialect: Dialect) -> list[NativeOption]:
    options = []
    for number, text in dialect.directive_lines(script):
        with _naming_line(script, number):
            options += dialect.read_directive(text)
    return options


def our_directives(script: Script, notices: list[str]) -> dict[str, Any]:
    """Read the #SAM lines, which are split as #SBATCH lines are, whatever the script's dialect."""
    ours: dict[str, Any] = {}
    lines = [(number, line) for number, line in numbered_lines(script) if OUR_LINE.match(line)]
    header = dict(header_lines(script))
    is_submit_file = any(number not in header for number, _ in lines) and "htcondor" in recognised(script, None)
    for number, line in lines:
        if number not in header and not is_submit_file:
            notices.append(f"{shown(script.name)} line {number}: #SAM after the first command is ignored")
            continue
        with _naming_line(script, number):
            words = split_words(split_directive(line[4:]), dialects.named("slurm"))
            if words.rest:
                raise SamError(f"{words.rest[0]!r} is not an option")
            if words.native:
                raise unknown_option(words.native[0].flag)
        if shared := words.ours.pop("shared", None):
            ours.setdefault("shared", []).extend(shared)
        ours.update(words.ours)
    return ours


@contextmanager
def _naming_line(script: Script, number: int) -> Iterator[None]:
    try:
        yield
    except SamError as error:
        raise SamError(f"{shown(script.name)} line {number}: {error}") from None
