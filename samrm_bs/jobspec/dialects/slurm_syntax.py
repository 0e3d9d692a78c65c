"""How sbatch splits #SBATCH lines and command lines into options."""

import os
import re
from collections import deque

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects.base import value_of
from samrm_bs.jobspec.model import NativeOption

# The options of sbatch 22.05 to 26.11, by whether they take a value. Others pass through as well.
_WITH_VALUE = """account/A acctg-freq array/a batch bb bbf begin/b chdir/D cluster cluster-constraint clusters/M
    comment constraint/C container container-id core-spec/S cores-per-socket cpu-freq cpus-per-gpu
    cpus-per-task/c deadline delay-boot dependency/d distribution/m error/e exclude/x export export-file extra
    extra-node-info/B gid gpu-bind gpu-freq gpus/G gpus-per-node gpus-per-socket gpus-per-task gres gres-flags
    hint input/i job-name/J kill-on-invalid-dep licenses/L mail-type mail-user mcs-label mem mem-bind
    mem-per-cpu mem-per-gpu mincpus network nodefile/F nodelist/w nodes/N ntasks/n ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket open-mode output/o partition/p power prefer priority
    profile qos/q reservation resources segment signal sockets-per-node switches tasks-per-node thread-spec
    threads-per-core time/t time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap"""
_WITHOUT_VALUE = """consolidate-segments contiguous exclusive get-user-env help/h hold/H ignore-pbs nice
    no-kill/k no-requeue oom-kill-step overcommit/O oversubscribe/s parsable propagate quiet/Q reboot requeue
    resv-ports spread-job spread-segments stepmgr test-only usage use-min-nodes verbose/v version/V wait/W"""

_ENTRIES = [
    (*entry.partition("/")[::2], table is _WITH_VALUE)
    for table in (_WITH_VALUE, _WITHOUT_VALUE)
    for entry in table.split()
]
TAKES_VALUE = {f"--{name}": takes for name, _, takes in _ENTRIES}
_LONG_FOR = {letter: f"--{name}" for name, letter, _ in _ENTRIES if letter}
_ALIASES = {"--tasks-per-node": "--ntasks-per-node", "--cluster": "--clusters"}


def split_directive(text: str) -> list[str]:
    """Split like sbatch: quotes group, a backslash escapes even inside them, and # begins a comment."""
    words: list[str] = []
    word: str | None = None
    quote = None
    characters = iter(text)
    for character in characters:
        if character == "\\":
            word = (word or "") + next(characters, "")
        elif character == quote:
            quote = None
        elif quote is None and character in "'\"":
            quote, word = character, word or ""
        elif quote is None and character == "#":
            break
        elif quote is None and character.isspace():
            if word is not None:
                words.append(word)
            word = None
        else:
            word = (word or "") + character
    if quote:
        raise SamError(f"the quote {quote} is not closed")
    return words if word is None else [*words, word]


def quote_directive(word: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def word(option: NativeOption) -> str:
    if option.value is None:
        return option.flag
    return f"{option.flag}={option.value}" if option.flag.startswith("--") else option.flag + option.value


def take_options(words: deque[str]) -> list[NativeOption]:
    """Take the first word, which starts with a dash, and its value if that follows it."""
    word = words.popleft()
    if not word.startswith("--"):
        return _take_short(word, words)
    flag, equals, value = word.partition("=")
    completions = [known for known in TAKES_VALUE if known.startswith(flag)]
    if len(completions) == 1:
        flag = completions[0]
    takes_value = TAKES_VALUE.get(flag)
    if takes_value is None:
        # An option from a site's plugin or a newer Slurm: what follows is its value, unless it is the script.
        takes_value = bool(words) and not words[0].startswith("-") and not os.path.isfile(words[0])
    if not equals and takes_value:
        value = value_of(word, words)
    return [NativeOption(_ALIASES.get(flag, flag), value if equals or takes_value else None)]


def _take_short(word: str, words: deque[str]) -> list[NativeOption]:
    options: list[NativeOption] = []
    for place, letter in enumerate(word[1:], start=2):
        flag, rest = _LONG_FOR.get(letter), word[place:]
        if flag is None or (flag == "--no-kill" and rest):
            return [*options, NativeOption(flag or f"-{letter}", rest or None)]
        if TAKES_VALUE[flag]:
            return [*options, NativeOption(flag, rest or value_of(word, words))]
        options.append(NativeOption(flag))
    return options
