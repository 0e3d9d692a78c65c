"""Read the rows of a dataset from a directory, a pattern, a list of paths, a CSV file or a command."""

import csv
import glob
import io
import itertools
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

from samrm_bs import checksums, urls
from samrm_bs.errors import SamError, exit_words, shown
from samrm_bs.quantities import parse_size

LONGEST_LINE = 100_000
_HEADER_WITHIN_LINES = 20
_COLUMNS = ("path", "size", "volume", "position", "unit", "checksum", "lfn")
_WHOLE_NUMBER = re.compile(
    r"([0-9]{1,18}|[0-9]{1,3}(?:([,.' \u00a0\u202f])[0-9]{3}(?:\2[0-9]{3}){0,4}))(?:[.,]0{1,2})?"
)


class Row(NamedTuple):
    index_: int  # what an array script would call it: the line of a list, the row of a table
    line: int | None
    path: str
    size: int | None = None
    volume: str | None = None
    position: int | None = None
    unit: str | None = None
    checksum: str | None = None
    lfn: str | None = None  # rows that share one are replicas of one file


def directory_rows(top: str, notices: list[str]) -> Iterator[Row]:
    index, skipped, folders = itertools.count(1), [], [top]
    while folders:
        with os.scandir(folders.pop()) as scan:
            entries = sorted(scan, key=lambda entry: entry.name)
        below = []
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                below.append(entry.path)
            elif entry.is_file(follow_symlinks=False) or os.path.isfile(entry.path):
                yield Row(next(index), None, entry.path)
            else:
                skipped.append(entry.path)
        folders += reversed(below)
    if skipped:
        notices.append(
            f"left out {len(skipped)} that are no files (links to folders, broken links, devices), "
            f"such as {shown(skipped[0])}"
        )


def is_pattern(text: str) -> bool:
    return glob.escape(text) != text and not os.path.lexists(text)


def pattern_rows(pattern: str) -> Iterator[Row]:
    paths = sorted(filter(os.path.isfile, glob.iglob(os.path.expanduser(pattern), recursive=True)))
    if not paths:
        raise SamError("there is no such file, and as a pattern it matches none")
    return (Row(index, None, os.path.join(os.getcwd(), path)) for index, path in enumerate(paths, start=1))


def printed_rows(command: str) -> Iterator[Row]:
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise SamError(str(error).lower()) from None
    if not words:
        raise SamError("the command is empty")
    with tempfile.NamedTemporaryFile() as output:
        # What a command printed before it failed would pass for the whole dataset.
        if code := subprocess.run(words, stdout=output, check=False).returncode:
            raise SamError(f"the command failed ({exit_words(code)})")
        yield from file_rows(output.name, os.getcwd())


def file_rows(path: str, folder: str | None = None) -> Iterator[Row]:
    folder = folder or os.path.dirname(os.path.abspath(path))
    with open(path, encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        lines = _bounded_lines(file)
        top = list(itertools.islice(lines, _HEADER_WITHIN_LINES))
        if header := _find_header(top):
            skipped, delimiter = header
            yield from _table_rows(itertools.chain(top[skipped:], lines), delimiter, skipped, folder)
        elif path.lower().endswith((".csv", ".tsv")) and any(line.strip() for line in top):
            raise SamError(f"no header with a column named 'path' is in the first {_HEADER_WITHIN_LINES} lines")
        else:
            for number, line in enumerate(itertools.chain(top, lines), start=1):
                if listed := _listed_path(line.rstrip("\r\n"), folder, may_be_comment=True):
                    yield Row(number, number, listed)


def _bounded_lines(file: io.TextIOBase) -> Iterator[str]:
    while line := file.readline(LONGEST_LINE):
        if "\0" in line:
            raise SamError("this is not a list or CSV file in UTF-8: it has NUL bytes, as UTF-16 and .xlsx do")
        if len(line) == LONGEST_LINE:
            raise SamError(f"a line is longer than {LONGEST_LINE:,} characters")
        yield line


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    for number, line in enumerate(lines):
        readings = {d: _column_names(next(csv.reader([line], delimiter=d), [])) for d in ",;\t|"}
        fitting = [delimiter for delimiter, names in readings.items() if "path" in names]
        if fitting:
            return number, max(fitting, key=lambda delimiter: len(readings[delimiter]))
    return None


def _column_names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').lower() for cell in cells]


def _listed_path(text: str, folder: str, may_be_comment: bool = False) -> str | None:
    """Return the path as it stands if there is such a file, or else as it was probably meant."""
    tidy = text.strip()
    if not tidy:
        return None
    if urls.is_url(tidy):
        return tidy
    if (tidy == text and text[0] not in "#~") or os.path.lexists(os.path.join(folder, text)):
        return os.path.join(folder, text)
    return None if may_be_comment and tidy[0] == "#" else os.path.join(folder, os.path.expanduser(tidy))


def _table_rows(lines: Iterator[str], delimiter: str, skipped: int, folder: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    index = itertools.count(1)
    try:
        names = _column_names(next(reader))
        if twice := [name for name in _COLUMNS if names.count(name) > 1]:
            raise SamError(f"there are two columns named {twice[0]!r}")
        for cells in reader:
            if not "".join(cells).strip() or ("path" in cells and _column_names(cells) == names):
                continue
            if "".join(cells[len(names) :]).strip():
                raise SamError(f"more cells than the header has; put a path with {delimiter!r} in double quotes")
            yield _row(next(index), skipped + reader.line_num, dict(zip(names, cells, strict=False)), folder)
    except (csv.Error, SamError) as error:
        raise SamError(f"line {skipped + reader.line_num}: {error}") from None


def _row(index: int, line: int, cells: dict[str, str], folder: str) -> Row:
    path = _listed_path(cells.get("path", ""), folder)
    if path is None:
        raise SamError("the path is empty")
    size, volume, position, unit, checksum, lfn = (cells.get(name, "").strip() for name in _COLUMNS[1:])
    exact_size, place = _whole_number(size), _whole_number(position)
    if size and exact_size is None:
        parse_size(size)  # "1.2 GB" is rounded, so the store is asked; what is no size at all is refused
    if position and place is None:
        raise SamError(f"the position {position!r} is not a whole number")
    checked = checksums.normalised(checksum) if checksum else None
    return Row(index, line, path, exact_size, volume or None, place, unit or None, checked, lfn or None)


def _whole_number(text: str) -> int | None:
    match = _WHOLE_NUMBER.fullmatch(text)
    return int(re.sub("[^0-9]", "", match[1])) if match else None
