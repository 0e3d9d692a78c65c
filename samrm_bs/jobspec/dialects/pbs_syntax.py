"""How the qsub of PBS and that of Torque split #PBS lines, command lines and lists of NAME=VALUE."""

import re
from collections import deque
from collections.abc import Iterator
from itertools import pairwise

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects.base import numbered_lines, value_of
from samrm_bs.jobspec.model import NativeOption, Script
from samrm_bs.jobspec.options import unknown_option

PREFIX = "#PBS"
LISTS = ("-l", "-W")  # whose values hold several settings
_SETTING = re.compile(r"\s*\w+\s*=")
_QUOTED = r""""[^"]*"|'[^']*'"""
_PIECE = re.compile(rf"{_QUOTED}|\\.?|.", re.DOTALL)


def flags_of(letters: str) -> dict[str, bool]:
    """Return whether each flag takes a value, from letters in the form of getopt."""
    return {f"-{letter}": bool(colon) for letter, colon in re.findall("(.)(:?)", letters)}


def directive_lines(script: Script, prefix: str) -> Iterator[tuple[int, str]]:
    """A line may be indented, and goes on in the next if it ends with a backslash."""
    lines = numbered_lines(script)
    for number, line in lines:
        text = line.lstrip()
        if prefix and text.startswith(prefix):
            while text.endswith("\\"):
                text = text[:-1] + next(lines, (0, " "))[1]
            yield number, text.removeprefix(prefix)
        elif text and not text.startswith("#") and not line.startswith(":"):
            return


def split_directive(text: str, reads_comments: bool = False) -> list[str]:
    """Quotes group, and a backslash escapes outside them. To Torque, a comment is only more words."""
    words: list[str] = []
    word: str | None = None
    before_comment = None
    for piece in _PIECE.findall(text):
        if piece == "#" and word is None and before_comment is None:
            before_comment = list(words)
        if before_comment is not None and (not reads_comments or piece in ("'", '"')):
            return before_comment
        if piece in ("'", '"'):
            raise SamError(f"the quote {piece} is not closed")
        if not piece.isspace():
            word = (word or "") + _meant(piece)
        elif word is not None:
            words.append(word)
            word = None
    return words if word is None else [*words, word]


def _meant(piece: str) -> str:
    return piece[1:] if piece[0] == "\\" else piece[1:-1] if len(piece) > 1 else piece


def directive(option: NativeOption) -> str:
    """Return the line that gives this option, whose value has no line end."""
    if option.value is None:
        return f"{PREFIX} {option.flag}\n"
    quoted = "'" + option.value.replace("'", "'\"'\"'") + "'"
    return f"{PREFIX} {option.flag} {quoted}\n"


def take_options(words: deque[str], takes_value: dict[str, bool]) -> list[NativeOption]:
    word = words.popleft()
    if word.startswith("--"):
        raise unknown_option(word.partition("=")[0])
    options: list[NativeOption] = []
    for place, letter in enumerate(word[1:], start=2):
        flag, rest = f"-{letter}", word[place:]
        if flag not in takes_value:
            return [*options, NativeOption(f"-{letter}{rest}")]
        if takes_value[flag]:
            return [*options, NativeOption(flag, rest or value_of(flag, words))]
        options.append(NativeOption(flag))
    return options


def items_of(option: NativeOption) -> list[str]:
    """Split the value of -l, -v or -W, as typed. In -W, only a comma before NAME= begins another setting."""
    value, starts = option.value or "", [0]
    for piece in _PIECE.finditer(value):
        if piece[0] == "," and (option.flag != "-W" or _SETTING.match(value, piece.end())):
            starts.append(piece.end())
    items = (value[start : end - 1] for start, end in pairwise([*starts, len(value) + 1]))
    return [item.lstrip() for item in items if item.strip()]


def name_and_value(item: str) -> tuple[str, str | None]:
    name, equals, value = item.partition("=")
    return name.strip(), "".join(map(_meant, _PIECE.findall(value))) if equals else None


def settings_of(option: NativeOption) -> dict[str, str]:
    """Return what an option sets, under keys such as "-N" and "-l walltime"."""
    if option.flag not in LISTS:
        return {option.flag: option.value or ""}
    pairs = map(name_and_value, items_of(option))
    return {f"{option.flag} {name}": (value or "").strip() for name, value in pairs}


def without(options: list[NativeOption], keys: set[str]) -> list[NativeOption]:
    """Return the options less some settings, and otherwise as they were typed."""
    kept = []
    for option in options:
        if not keys & settings_of(option).keys():
            kept.append(option)
        elif option.flag in LISTS:
            items = [item for item in items_of(option) if f"{option.flag} {name_and_value(item)[0]}" not in keys]
            kept += [NativeOption(option.flag, item) for item in items]
    return kept


def as_typed(key: str, value: str) -> str:
    return f"{key}{'=' if ' ' in key else ' '}{value}" if value else key
