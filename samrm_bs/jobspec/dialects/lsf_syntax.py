"""How bsub splits #BSUB lines and command lines into options, and what it takes for its command."""

import contextlib
import os
import re
import shlex
from collections import deque
from collections.abc import Iterator

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects.base import numbered_lines, value_of
from samrm_bs.jobspec.model import NativeOption, Program, Script
from samrm_bs.jobspec.options import OPTIONS, unknown_option

# The options of IBM LSF 10.1, with -O and -X of its free relatives.
_WITH_VALUE = """a alloc_flags app b C c clusters cn_cu cn_mem core_isolation csm cwd D data datagrp E e env eo Ep
    eptl ext extsched F f freq G g gpu hostfile i is J Jd jobaff jsdl jsdl_strict jsm json k L ln_mem ln_slots Lp
    M m mig n network nnodes notify O o oo outdir P p pack ptl Q q R rcacct rnc S s sla smt sp stage step_cgroup
    T t U u v W w wa We wt X yaml"""
INTERACTIVE = ("-I", "-Ip", "-Is", "-IS", "-ISp", "-ISs", "-IX", "-XF", "-tty")
_WITH_NUMBER = "b C c D F M n p S sp T t v W We"
_WITHOUT_VALUE = "ar B datachk H hl K N Ne r rn ti ul x Zs"
TAKES_VALUE = {f"-{name}": True for name in _WITH_VALUE.split()}
TAKES_VALUE |= dict.fromkeys([*INTERACTIVE, *(f"-{name}" for name in _WITHOUT_VALUE.split())], False)
_ABOUT_BSUB = {"-h": "--help", "-help": "--help", "-V": "--version"}
_DIRECTIVE = re.compile(r"\s*#\s*BSUB\s*(?=[-\u2013\u2014\u2212])")
_WORD = re.compile(r"""\s*(?:(#.*)|"([^"]*)"|'([^']*)'|((?:[^\s"']|"[^"]*"|'[^']*')+|[^\s"']\S*)|(\S))""", re.DOTALL)
_SECTION = re.compile(r"(select|order|rusage|span|same|cu|affinity)\[")


def take_options(words: deque[str]) -> list[NativeOption]:
    word = words.popleft()
    if word.startswith("--"):
        raise unknown_option(word.partition("=")[0])
    if word in _ABOUT_BSUB:
        return [NativeOption(_ABOUT_BSUB[word])]
    if word in TAKES_VALUE:
        return [NativeOption(word, value_of(word, words) if TAKES_VALUE[word] else None)]
    flag = max((flag for flag, takes in TAKES_VALUE.items() if takes and word.startswith(flag)), key=len, default="")
    if flag and not (flag[1:] in _WITH_NUMBER.split() and word[len(flag)].isalpha()):
        return [NativeOption(flag, word.removeprefix(flag))]
    # An option of a newer LSF: what follows is its value, unless it is the script.
    has_value = bool(words) and not words[0].startswith("-") and not os.path.isfile(words[0])
    return [NativeOption(word, words.popleft() if has_value else None)]


def directive_lines(script: Script) -> Iterator[tuple[int, str]]:
    """bsub reads the whole script. A backslash continues a directive."""
    lines = numbered_lines(script)
    for number, line in lines:
        if prefix := _DIRECTIVE.match(line):
            while line.endswith("\\"):
                line = line[:-1] + next(lines, (0, ""))[1]
            yield number, line[prefix.end() :]


def split_directive(text: str) -> list[str]:
    """Quotes group, a backslash is an ordinary character, and a word that begins with # begins a comment."""
    words = []
    for match in _WORD.finditer(text.strip()):
        comment, double, single, bare, unclosed = match.groups()
        if unclosed:
            raise SamError(f"the quote {unclosed} is not closed")
        if comment is None:
            joined = re.fullmatch(r"""(-[A-Za-z]+)(["'])(.*)\2""", bare or "")
            words += [joined[1], joined[3]] if joined else [bare or double or single or ""]
    return words


def read_directive(text: str) -> list[NativeOption]:
    """Like bsub, pass over words that belong to no option. Unlike it, go on to the options behind them."""
    words, options = deque(split_directive(text)), list[NativeOption]()
    while words:
        word = words[0] = re.sub("^[-\u2013\u2014\u2212](?=[A-Za-z])", "-", words[0])
        if word.partition("=")[0] in OPTIONS:
            raise SamError(f"{word} belongs on a line that begins with #SAM")
        if word.strip("-") and word[0] in "-\u2013\u2014\u2212":
            options += take_options(words)
        elif _SECTION.match(words.popleft()) and options and options[-1].flag == "-R":
            options.append(NativeOption("-R", word))
    return options


def command_of(words: list[str]) -> Program | None:
    """Return None if the first word is a text script, or looks like the name of one that is missing."""
    first, *arguments = words
    is_code = re.search(r"[\s;|&<>()$`*?=]", first) and not os.path.exists(first)
    if not is_code and _is_script(first):
        return None
    if is_code or any(re.fullmatch(r"\S*[;|&<>`*?]\S*", word) for word in arguments):
        line = " ".join([first if is_code else shlex.quote(first), *map(_for_the_shell, arguments)])
        return Program(None, ["/bin/sh", "-c", line])
    return Program(None, words)


def _is_script(word: str) -> bool:
    if word == "-" or not os.path.isfile(word):
        is_pipe = os.path.exists(word) and not os.path.isdir(word)
        return is_pipe or bool(re.search(r"^-?$|/|\.(\w*sh|lsf|bsub|sub|job|pbs|sbatch|slurm)$", word))
    with contextlib.suppress(OSError), open(word, "rb") as file:
        return b"\0" not in file.read(4096)
    return not os.access(word, os.X_OK)


def _for_the_shell(word: str) -> str:
    """bsub quotes an argument that has a blank, and leaves the operators and wildcards of others to the shell."""
    return re.sub(r"""(["'\\()])""", r"\\\1", word) if re.fullmatch(r"[^\s$]\S*", word) else shlex.quote(word)
