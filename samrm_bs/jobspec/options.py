"""sam-submit's own options, and a command line in which they mix with the batch system's."""

import re
import shlex
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from msgspec import Struct

from samrm_bs.errors import SamError, suggestion
from samrm_bs.jobspec import slurm_syntax
from samrm_bs.jobspec.model import NativeOption
from samrm_bs.protocol import MOST_ATTEMPTS, MOST_FILES, MOST_JOBS

DIALECTS = ("slurm", "pbs", "torque", "sge", "lsf", "htcondor")


class Options(Struct, kw_only=True, omit_defaults=True):
    dataset: str | None = None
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
    "--dataset": Option("dataset", "X", _text, "a directory, a list of paths, a CSV file or a defined name"),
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
    "--adapter": Option("adapter", "NAME", _text, "a [batch.NAME] section, or an adapter: local, slurm"),
    "--dialect": Option("dialect", "D", _one_of(*DIALECTS), "how to read directives and native options"),
    "--wait": Option("wait", "", bool, "stay until the project ends; exit 0 only if it is complete"),
    "--json": Option("json", "", bool, "print one JSON object"),
    "--dry-run": Option("dry_run", "", bool, "show what was understood, and submit nothing"),
}


class Words(NamedTuple):
    ours: dict[str, Any]  # by the fields of Options
    native: list[NativeOption]
    rest: list[str]
    is_command: bool  # the rest followed "--"


def split_words(given: Iterable[str]) -> Words:
    """Read options up to the first word that is none."""
    words = deque(given)
    ours: dict[str, Any] = {}
    native: list[NativeOption] = []
    while words:
        word = slurm_syntax.with_plain_dashes(words[0])
        if word == "--":
            return Words(ours, native, list(words)[1:], True)
        if word == "-" or not word.startswith("-"):
            break
        words[0] = word
        if word.partition("=")[0] in OPTIONS:
            _take_ours(words, ours)
        else:
            native += slurm_syntax.take_options(words)
    return Words(ours, native, list(words), False)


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
    try:
        value = option.parse(text)
    except ValueError as error:
        raise SamError(f"{flag} cannot be {text!r}: {error}") from None
    ours[option.field] = [*ours.get("shared", []), value] if flag == "--with" else value


def unknown_option(flag: str) -> SamError:
    return SamError(f"unknown option {flag!r}{suggestion(flag, [*OPTIONS, *slurm_syntax.TAKES_VALUE])}")
