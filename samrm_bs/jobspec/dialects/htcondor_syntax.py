"""condor_submit's command line, the statements of a submit file, and the quoting of its values.

An assignment is an option whose flag is its key. A word KEY=VALUE of the command line has the flag "KEY=".
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects.base import numbered_lines, value_of
from samrm_bs.jobspec.dialects.htcondor_keys import usual_key
from samrm_bs.jobspec.model import NativeOption, Script
from samrm_bs.jobspec.options import unknown_option

QUEUE, CONTROL = "queue", ":"  # flags; the second is for if, include and the like
ASSIGNMENT = re.compile(r"\s*(\+?[\w.]+)\s*=(.*)", re.DOTALL)
_LONG_VALUE = re.compile(r"\s*(\+?[\w.]+)\s*@=(\w*)\s*(?:\n(.*))?", re.DOTALL)
_QUEUE = re.compile(r"\s*queue(?!\s*=)(?:\s+(.*))?", re.DOTALL | re.IGNORECASE)
_CONTROL = re.compile(r"\s*((if|elif)\s.*|else|endif|(include|use|error|warning)\b[^=]*:.*)", re.IGNORECASE)
# In the order in which abbreviations are tried: the fewest letters of each, and whether it takes a value.
OPTIONS = {
    "-append": (1, True),
    "-batch-name": (1, True),
    "-disable": (1, False),
    "-interactive": (1, False),
    "-name": (1, True),
    "-queue": (1, True),
    "-remote": (1, True),
    "-spool": (1, False),
    "-unused": (1, False),
    "-verbose": (1, False),
    "-address": (2, True),
    "-allow-crlf-script": (3, False),
    "-batch-id": (7, True),
    "-capabilities": (3, False),
    "-debug": (2, False),
    "-dry-run": (3, True),
    "-dump": (2, True),
    "-factory": (2, False),
    "-file": (2, True),
    "-help": (1, False),
    "-maxjobs": (3, True),
    "-password": (2, True),
    "-pool": (2, True),
    "-single-cluster": (3, False),
    "-terse": (2, False),
}


def take_option(words: deque[str]) -> NativeOption:
    word = words.popleft()
    if found := ASSIGNMENT.fullmatch(word):
        return NativeOption(f"{usual_key(found[1])}=", found[2].strip())
    name, colon, detail = word.removeprefix("-").removeprefix("-").partition(":")
    fitting = (flag for flag, (least, _) in OPTIONS.items() if len(name) >= least and flag[1:].startswith(name))
    flag = next(fitting, None)
    if flag is None:
        if word.startswith("--") or len(name) < 2:
            raise unknown_option(word, OPTIONS)
        return NativeOption(word)  # of a later version
    if not OPTIONS[flag][1]:
        return NativeOption(flag + colon + detail)
    value = value_of(flag, words)
    while flag == "-queue" and words and not words[0].startswith("-"):
        value += f" {words.popleft()}"
    if flag != "-append":
        return NativeOption(flag + colon + detail, value)
    appended = statement(value)
    return NativeOption("-queue", appended.value) if appended.flag == QUEUE else appended


def statements(script: Script) -> Iterator[tuple[int, str]]:
    """Yield each statement, with the lines that belong to it, and the number of its first line."""
    lines = numbered_lines(script)
    for number, line in lines:
        text = line.strip()
        if not text or text.startswith("#"):
            continue
        while text.endswith("\\"):
            following = next((more for _, more in lines if not more.lstrip().startswith("#")), "")
            text = text[:-1] + following.strip()
        if found := _LONG_VALUE.fullmatch(text):
            text += _up_to(lines, f"@{found[2]}")
        elif _QUEUE.fullmatch(text) and re.search(r"(?i)\b(in|from|matching)\b[^($]*\([^)]*$", text):
            text += _up_to(lines, ")") + "\n)"
        yield number, text.strip()


def _up_to(lines: Iterator[tuple[int, str]], end: str) -> str:
    taken = []
    for _, line in lines:
        if line.lstrip().startswith(end):
            break
        taken.append(f"\n{line.strip()}")
    return "".join(taken)


def statement(text: str) -> NativeOption:
    if found := ASSIGNMENT.fullmatch(text):
        return NativeOption(usual_key(found[1]), found[2].strip())
    if found := _LONG_VALUE.fullmatch(text):
        return NativeOption(usual_key(found[1]), found[3] or "")
    if found := _QUEUE.fullmatch(text):
        return NativeOption(QUEUE, (found[1] or "").strip())
    if _CONTROL.fullmatch(text.strip()):
        return NativeOption(CONTROL, text.strip())
    raise SamError(f"{text!r} is neither KEY = VALUE nor a queue statement")


def is_submit_file(script: Script) -> bool:
    if script.names_interpreter and "condor_submit" not in script.text.partition("\n")[0]:
        return False
    texts = [text for _, text in statements(script)]
    is_all_statements = all(ASSIGNMENT.match(t) or _LONG_VALUE.fullmatch(t) or _CONTROL.fullmatch(t) for t in texts)
    return any(map(_QUEUE.fullmatch, texts)) or (is_all_statements and bool(texts))


def is_statement(option: NativeOption) -> bool:
    return not option.flag.startswith("-")


def line(option: NativeOption) -> str:
    value = option.value or ""
    if option.flag in (CONTROL, QUEUE):
        return value if option.flag == CONTROL else f"queue {value}".strip()
    return f"{option.flag.removesuffix('=')} = {value}"


def as_file(options: Iterable[NativeOption]) -> str:
    """Write statements so that none can run into the next."""
    return "".join(
        f"{option.flag.removesuffix('=')} @=samrm_end\n{option.value}\n@samrm_end\n"
        if option.flag != CONTROL and re.search(r"\n|\\$", option.value or "")
        else f"{line(option)}\n"
        for option in options
    )


def split_arguments(text: str) -> list[str]:
    if text.startswith('"'):
        return _quoted_words(text)
    if re.search(r'(?<!\\)"', text):
        raise ValueError("a list of arguments; put double quotes around all of it, and single ones around a word")
    return re.findall(r"[^ \t\n]+", text.replace('\\"', '"'))


def split_environment(text: str) -> dict[str, str]:
    entries = _quoted_words(text) if text.startswith('"') else [e.lstrip() for e in text.split(";") if e.strip()]
    if not all(re.match("[^=]+=", entry) for entry in entries):
        raise ValueError("a list of NAME=VALUE")
    return {name: value for name, _, value in (entry.partition("=") for entry in entries)}


def _quoted_words(text: str) -> list[str]:
    whole = re.fullmatch(r'"((?:[^"]|"")*)"\s*', text)
    if not whole or whole[1].count("'") % 2:
        raise ValueError("rightly quoted; write a quotation mark twice to keep it")
    words = re.findall(r"(?:'[^']*'|[^ \t\n'])+", whole[1].replace('""', '"'))
    return [re.sub(r"'((?:[^']|'')*)'", lambda part: part[1].replace("''", "'"), word) for word in words]


def plain(text: str) -> str:
    """Return the value that gives this text, on one line and with no macro."""
    text = re.sub(r"\$(?=\$)", "$ ", re.sub(r"[\x00-\x1f]", " ", text))  # nothing escapes $$( )
    return text.replace("$", "$(DOLLAR)") + "$(samrm_nothing)" * text.rstrip().endswith("\\")


def string(text: str) -> str:
    """Return the value that gives this text as a ClassAd string."""
    return plain('"{}"'.format(re.sub(r'(["\\])', r"\\\1", text)))
