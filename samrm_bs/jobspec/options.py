"""sam-submit's own options, and a command line in which they mix with the batch system's."""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from samrm_bs.errors import SamError, suggestion
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Dialect
from samrm_bs.jobspec.model import NativeOption
from samrm_bs.protocol import MOST_ATTEMPTS, MOST_FILES, MOST_JOBS

ABOUT_US = ("--help", "--usage", "--version")
_PASTED_DASHES = re.compile("^(?:[\u2013\u2014\u2212]-?|-[\u2013\u2014\u2212])")


class Options(Struct, kw_only=True, omit_defaults=True):
    dataset: str | None = None
    first: int | None = None
    fraction: float | None = None
    on_disk: bool = False
    jobs: int | None = None
    each: bool = False
    whole: bool = False
    done_at: str | None = None
    repeatable: bool = False
    files_per_job: int | None = None
    shared: list[str] = []
    attempts: int | None = None
    complete_at: float | None = None
    prologue: list[str] | None = None
    epilogue: list[str] | None = None
    group: str | None = None
    mode: str | None = None
    station: str | None = None
    adapter: str | None = None
    dialect: str | None = None
    wait: bool = False
    json: bool = False
    dry_run: bool = False

    @property
    def in_parts(self) -> bool:
        return self.repeatable or self.files_per_job is not None


def _count_up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not re.fullmatch("[0-9]{1,9}", text) or not 1 <= int(text) <= most:
            raise ValueError(f"it needs a whole number from 1 to {most:,}")
        return int(text)

    return parse


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"it needs one of {', '.join(choices)}")
        return text.lower()

    return parse


def _percentage(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%", text)
    if not match or not 0 < float(match[1]) <= 100:
        raise ValueError("it needs a percentage such as 99%")
    return float(match[1])


def _fraction(text: str) -> float:
    if re.fullmatch(r"0?\.[0-9]{1,9}", text) and float(text):
        return float(text)
    return _percentage(text) / 100


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("it is empty")
    return text


def _command(text: str) -> list[str]:
    return shlex.split(_text(text))


class Option(NamedTuple):
    field: str
    value: str  # its name in the help; empty for a flag
    parse: Callable[[str], object]
    help: str


OPTIONS = {
    "--dataset": Option("dataset", "X", _text, "a directory, a pattern, a list of paths, a CSV file or a defined name"),
    "--first": Option("first", "N", _count_up_to(MOST_FILES), "only the dataset's first N files"),
    "--fraction": Option("fraction", "P%", _fraction, "only this share of the dataset, evenly spread"),
    "--on-disk": Option("on_disk", "", bool, "only the files that need no tape now"),
    "--jobs": Option("jobs", "N", _count_up_to(MOST_JOBS), "at most N jobs at once"),
    "--each": Option("each", "", bool, "run the command once for each file; {} and $SAM_FILE are its path"),
    "--whole": Option("whole", "", bool, "run one job with all files, listed in the file $SAM_FILES"),
    "--done-at": Option("done_at", "release|exit", _one_of("release", "exit"), "when a loop's file counts as done"),
    "--repeatable": Option("repeatable", "", bool, "give each job a fixed part of the dataset, numbered in $SAM_PART"),
    "--files-per-job": Option("files_per_job", "N", _count_up_to(MOST_FILES), "--repeatable, with parts of this size"),
    "--with": Option("shared", "PATH", _text, "an input that every job needs, found at $SAM_WITH"),
    "--attempts": Option("attempts", "N", _count_up_to(MOST_ATTEMPTS), "tries for each file (default 3)"),
    "--complete-at": Option("complete_at", "P%", _percentage, "end the project when this share of files is done"),
    "--prologue": Option("prologue", "COMMAND", _command, "run in each job before the program"),
    "--epilogue": Option("epilogue", "COMMAND", _command, "run in each job after the program"),
    "--group": Option("group", "G", _text, "whom to charge"),
    "--mode": Option("mode", "M", _text, "the access mode"),
    "--station": Option(
        "station", "NAME", _text, "a [stations.NAME] section (default: the one that would end it first)"
    ),
    "--adapter": Option("adapter", "NAME", _text, "a [batch.NAME] section, or an adapter such as local, slurm or sge"),
    "--dialect": Option("dialect", "D", _one_of(*dialects.KNOWN), "how to read directives and native options"),
    "--wait": Option("wait", "", bool, "stay until the project ends; exit 0 only if it is complete"),
    "--json": Option("json", "", bool, "print one JSON object"),
    "--dry-run": Option("dry_run", "", bool, "tell what would be read, and when; submit nothing"),
}


class Words(NamedTuple):
    ours: dict[str, Any]  # by the fields of Options
    native: list[NativeOption]
    rest: list[str]
    is_command: bool  # the rest followed "--"


def split_words(given: Iterable[str], dialect: Dialect) -> Words:
    """Read options up to the first word that is none or, in some dialects, all of them."""
    words = deque(given)
    ours: dict[str, Any] = {}
    native: list[NativeOption] = []
    rest: list[str] = []
    while words:
        word = _with_plain_dashes(words[0], dialect)
        if word == "--":
            return Words(ours, native, [*rest, *list(words)[1:]], not rest)
        if word.partition("=")[0] in OPTIONS:
            words[0] = word
            _take_ours(words, ours)
        elif word in ABOUT_US:
            native.append(NativeOption(word))
            words.popleft()
        elif dialect.is_option(word):
            words[0] = word
            native += dialect.take_options(words)
        elif dialect.options_follow(rest[0] if rest else word):
            rest.append(words.popleft())
        else:
            break
    return Words(ours, native, [*rest, *words], False)


def directive_options(words: list[str], dialect: Dialect) -> list[NativeOption]:
    """Read the words of a native directive, which must all be options."""
    line = split_words(words, dialect)
    if line.rest:
        raise SamError(f"{line.rest[0]!r} is not an option")
    if line.ours:
        flag = next(flag for flag, option in OPTIONS.items() if option.field in line.ours)
        if line.ours != {"wait": True} or dialect.name != "slurm":  # sbatch has this one too
            raise SamError(f"{flag} belongs on a line that begins with #SAM")
        return [*line.native, NativeOption(flag)]
    return line.native


def _with_plain_dashes(word: str, dialect: Dialect) -> str:
    """Undo what a word processor or a web page does to the dashes of an option."""
    name = _PASTED_DASHES.sub("", word)
    if name == word:
        return word
    return ("--" if not name or f"--{name.partition('=')[0]}" in OPTIONS else dialect.dashes(name)) + name


def _take_ours(words: deque[str], ours: dict[str, Any]) -> None:
    flag, equals, text = words.popleft().partition("=")
    option = OPTIONS[flag]
    if not option.value:
        if equals:
            raise SamError(f"{flag} takes no value")
        ours[option.field] = True
        return
    if not equals:
        if not words or words[0].startswith("--"):
            raise SamError(f"{flag} needs a value")
        text = words.popleft()
    value = parsed(flag, text)
    ours[option.field] = [*ours.get("shared", []), value] if flag == "--with" else value


def parsed(flag: str, text: str) -> Any:
    try:
        return OPTIONS[flag].parse(text)
    except ValueError as error:
        raise SamError(f"{flag} cannot be {text!r}: {error}") from None


def unknown_option(flag: str, native: Iterable[str] = ()) -> SamError:
    return SamError(f"unknown option {flag!r}{suggestion(flag, [*OPTIONS, *native])}")
