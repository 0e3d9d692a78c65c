"""The processes that a submit description queues. HTCondor's own library expands the macros."""

import graphlib
import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from samrm_bs.errors import SamError, cause
from samrm_bs.jobspec.dialects.htcondor_keys import commands_in
from samrm_bs.jobspec.dialects.htcondor_syntax import CONTROL, QUEUE, as_file, is_statement, line
from samrm_bs.jobspec.model import NativeOption
from samrm_bs.protocol import MOST_FILES

# Numbers, so that they survive $INT( ), which stand for what only the job will know.
CLUSTER, PROCESS = "1987654321", "1876543219"
_MACRO = re.compile(r"\$[A-Za-z_]*\(([\w.]+)")
_FUNCTION = re.compile(r"\$(?!ENV)[A-Za-z_]+\(")
_ITEMS = re.compile(r"(?is)(.*?)(?:^|\s)(in|from|matching(?:\s+(?:files|dirs|any)\b)?)(?=[\s(\[]|$)\s*(.*)")
_VARIABLES = re.compile(r"(?s)(.*?)((?:(?<![\w.])[A-Za-z_][\w.]*[\s,]*)*)")
_SLICE = re.compile(r"(?s)\[\s*(-?[0-9]*)\s*(?::\s*(-?[0-9]*)\s*)?(?::\s*(-?[0-9]*)\s*)?\]\s*(.*)")


@cache
def library(name: str) -> ModuleType:
    """Import one of HTCondor's modules, which need no pool and leave the environment as it was."""
    named = os.environ.get("CONDOR_CONFIG")
    if named is not None and not os.path.isfile(named):
        os.environ["CONDOR_CONFIG"] = os.devnull
    try:
        return import_module(name)
    except ImportError:
        raise SamError("HTCondor's submit files need the Python package htcondor, which is not installed") from None
    finally:
        os.environ.pop("CONDOR_CONFIG", None)
        os.environ.update({} if named is None else {"CONDOR_CONFIG": named})


def evaluated(expression: str) -> object:
    """Return the value of a ClassAd expression, or None if it depends on a job or a machine."""
    classad = library("classad2")
    try:
        value = classad.ExprTree(expression).eval(classad.ClassAd())
    except (classad.ClassAdException, ValueError):
        raise ValueError("a number or a ClassAd expression") from None
    is_constant = not re.search(r"[A-Za-z_]{2}", re.sub(r'(?i)\btrue\b|\bfalse\b|"(\\.|[^"\\])*"', "", expression))
    return value if is_constant and not isinstance(value, classad.Value) else None


def statements_before(
    directives: Sequence[NativeOption], arguments: Sequence[NativeOption], end: int | None = None
) -> list[NativeOption]:
    """Return what is in force at a queue statement: the one at `end` among the directives, or else the first."""
    if end is None:
        end = next((place for place, option in enumerate(directives) if option.flag == QUEUE), len(directives))
    typed = list(filter(is_statement, arguments))
    written = [option for option in directives[:end] if option.flag != QUEUE]
    names = [NativeOption("batch_name", option.value) for option in arguments if option.flag == "-batch-name"]
    return [
        *(option for option in typed if option.flag.endswith("=")),
        *written,
        *[NativeOption(CONTROL, "endif")] * open_conditions(written),
        *(option for option in typed if not option.flag.endswith("=")),
        *names,
    ]


def open_conditions(statements: Sequence[NativeOption]) -> int:
    words = [(option.value or "").split()[0].lower() for option in statements if option.flag == CONTROL]
    return words.count("if") - words.count("endif")


class Table:
    """The macros at one queue statement."""

    def __init__(self, statements: list[NativeOption], file_name: str = "") -> None:
        self._macros: Any = {option.flag.removesuffix("="): option.value or "" for option in statements}
        self._expands = any(option.flag == CONTROL or "$" in (option.value or "") for option in statements)
        if self._expands:
            try:
                self._macros = library("htcondor2").Submit(as_file(statements))
            except ValueError:
                doubtful = ", ".join(repr(option.value) for option in statements if option.flag == CONTROL)
                raise SamError(f"HTCondor cannot read the submit description; see {doubtful or 'its macros'}") from None
        self.raw: dict[str, str] = dict(self._macros)
        self.keys = commands_in(list(self.raw))
        uses = {key.lower(): _MACRO.findall(value.lower()) for key, value in self.raw.items()}
        self.used = {name for names in uses.values() for name in names}
        self._refuse_circles(uses)
        self.define({"SUBMIT_FILE": file_name, "Cluster": CLUSTER, "ClusterId": CLUSTER})

    def _refuse_circles(self, uses: dict[str, list[str]]) -> None:
        try:  # the library would never return
            graphlib.TopologicalSorter(uses).prepare()
        except graphlib.CycleError as circle:
            raise SamError(f"the macro {circle.args[1][0]!r} is defined by itself") from None

    def define(self, macros: dict[str, str]) -> None:
        if self._expands:
            self._macros.update(macros)

    def expand(self, text: str) -> str:
        if "$" not in text:
            return text
        macros = self._macros if self._expands else library("htcondor2").Submit(self.raw)
        macros["samrm_text"] = text
        try:
            return str(macros.expand("samrm_text")).strip()
        except KeyError:
            raise SamError(f"the macros in {text!r} cannot be expanded") from None


@dataclass
class Batch:
    """One queue statement."""

    table: Table
    count: int
    rows: list[tuple[int, dict[str, str]]]  # each item's index, and its variables
    has_items: bool

    @property
    def size(self) -> int:
        return self.count * len(self.rows)

    @property
    def is_regular(self) -> bool:
        """Whether its processes differ by nothing but their numbers."""
        return not self.has_items and not any(map(_FUNCTION.search, self.table.raw.values()))

    def commands(self, process: int | str, step: int | str, row: tuple[int, dict[str, str]]) -> dict[str, str]:
        numbers = {"Process": process, "ProcId": process, "Step": step, "Row": row[0], "ItemIndex": row[0]}
        self.table.define({name: str(number) for name, number in numbers.items()} | row[1])
        keys = self.table.keys | commands_in(list(row[1]))
        raw = self.table.raw | row[1]
        return {command: value for command, key in keys.items() if (value := self.table.expand(raw[key]))}


def processes(batches: list[Batch]) -> Iterator[dict[str, str]]:
    """Yield the commands of each process, with all macros expanded."""
    steps = ((batch, step, row) for batch in batches for row in batch.rows for step in range(batch.count))
    return (batch.commands(process, step, row) for process, (batch, step, row) in enumerate(steps))


def read_batches(directives: list[NativeOption], arguments: list[NativeOption], file_name: str = "") -> list[Batch]:
    written = [(place, option.value or "") for place, option in enumerate(directives) if option.flag == QUEUE]
    typed = [(len(directives), option.value or "") for option in arguments if option.flag == "-queue"]
    if written and typed:
        raise SamError("-queue cannot be given for a submit file that has a queue statement")
    batches = []
    for place, text in written or typed[-1:] or [(len(directives), "")]:
        table = Table(statements_before(directives, arguments, place), file_name)
        try:
            batches.append(_batch(table, text))
        except ValueError as error:
            raise SamError(f"{line(NativeOption(QUEUE, text)).splitlines()[0]!r}: {error}") from None
    if sum(batch.size for batch in batches) > MOST_FILES:
        raise SamError(f"the queue statement is beyond the limit of {MOST_FILES:,} processes")
    return batches


def _batch(table: Table, text: str) -> Batch:
    first, newline, more = text.partition("\n")
    text = table.expand(first) + newline + more
    found = _ITEMS.fullmatch(text)
    if not found:
        return Batch(table, _count(text), [(0, {})], False)
    head, source, listed = found.groups()
    count, variables = (_VARIABLES.fullmatch(head) or found).group(1, 2)
    names = re.findall(r"[\w.]+", variables) or ["Item"]
    chosen = slice(None)
    if sliced := _SLICE.fullmatch(listed):
        start, stop, step = (int(number) if number and number != "-" else None for number in sliced.group(1, 2, 3))
        chosen, listed = slice(start, stop, max(step or 1, 1)), sliced[4]
    items = list(enumerate(_items(source.lower(), listed.strip(), os.getcwd())))[chosen]
    return Batch(table, _count(count), [(index, _fields(item, names)) for index, item in items], True)


def _count(text: str) -> int:
    number = int(text) if re.fullmatch(r"\s*[0-9]{1,18}\s*", text) else evaluated(text) if text.strip() else 1
    if not isinstance(number, int | float) or not 0 <= number < 1e19:
        raise ValueError(f"{text.strip()!r} is not a number of jobs")
    return int(number)


def _items(source: str, listed: str, directory: str) -> list[str]:
    is_inline = listed.startswith("(") and listed.endswith(")")
    if source == "from" and not is_inline:
        return _lines_of(listed, directory)
    lines = [text.strip() for text in (listed[1:-1] if is_inline else listed).strip().splitlines()]
    lines = [text for text in lines if not text.startswith("#")]
    words = re.findall(r"[^\s,]+", " ".join(lines))
    if source.startswith("matching") and words:
        matches = library("htcondor2").Submit(f"queue {source} {' '.join(words)}\n").itemdata()
        return [match["Item"] for match in matches or ()]
    return lines if source == "from" else words


def _lines_of(source: str, directory: str) -> list[str]:
    try:
        if source.endswith("|"):
            return _output_of(source[:-1], directory)
        if source == "-":
            return _standard_input()
        with open(source, errors="surrogateescape") as file:
            return [text.strip() for text in file]
    except OSError as error:
        raise ValueError(f"cannot read {cause(error)}") from None


@cache
def _standard_input() -> list[str]:
    with open(0, errors="surrogateescape", closefd=False) as file:
        return [text.strip() for text in file]


@cache
def _output_of(command: str, directory: str) -> list[str]:
    """The command runs once, however often the description is read."""
    ran = subprocess.run(shlex.split(command) or [""], cwd=directory, stdout=subprocess.PIPE, check=False)
    if ran.returncode:
        raise ValueError(f"its command exited with {ran.returncode}")
    return [text.strip() for text in os.fsdecode(ran.stdout).splitlines()]


def _fields(item: str, names: list[str]) -> dict[str, str]:
    """The last variable takes the rest of the line."""
    separator = "\x1f" if "\x1f" in item else r"[ \t]*,[ \t]*|[ \t]+"
    values = re.split(separator, item, maxsplit=len(names) - 1) if len(names) > 1 else [item]
    return dict(zip(names, [*values, *[""] * len(names)], strict=False))
