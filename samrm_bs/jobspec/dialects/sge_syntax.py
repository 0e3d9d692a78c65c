"""How Grid Engine's qsub splits its options: typed, in directives, and in files."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping

from samrm_bs.errors import SamError, cause
from samrm_bs.jobspec.dialects.base import value_of
from samrm_bs.jobspec.model import NativeOption
from samrm_bs.jobspec.options import unknown_option

# By their number of values. The second line of each is of the Univa, Altair and Open Cluster Scheduler branches.
_FLAGS = (
    "-clear -cwd -h -hard -help -notify -soft -terse -V -verify",
    """-@ -a -ac -ar -A -b -binding -c -ckpt -C -dc -display -dl -e -he -hold_jid -hold_jid_ad -i -j -js -jsv -l -m -M
    -masterq -N -now -o -ot -p -P -pty -q -r -R -S -sc -shell -sync -t -tc -v -w -wd
    -bgio -clearp -dept -jc -masterl -mbind -par -petask -rdi -rou -scope -si -tcon -umask -xd -xdv""",
    "-pe -clears",
    "-adds -mods",
)
ARITY = {flag: count for count, flags in enumerate(_FLAGS) for flag in flags.split()}
DEBIAN_ROOT = "/var/lib/gridengine"  # to which its commands fall back
_BINDING_INSTANCES = ("env", "pe", "set")
_WORD = re.compile(r"""(?:"[^"]*"?|'[^']*'?|[^\s"'])+""")
_QUOTED = re.compile(r""""([^"]*)"?|'([^']*)'?""")
_DEEPEST_FILE = 8


def take_options(words: deque[str], depth: int = 0) -> list[NativeOption]:
    """An option with several values holds them with a space between. -@ stands for the options in its file."""
    flag = words.popleft()
    if flag.startswith("--"):
        raise unknown_option(flag.partition("=")[0])
    count = ARITY.get(flag)
    if count is None:  # a later version's own
        count = int(bool(words) and not words[0].startswith("-") and not os.path.isfile(words[0]))
    if flag == "-binding" and words and words[0] in _BINDING_INSTANCES:
        count = 2
    if flag == "-pe" and len(words) < count:
        raise SamError("-pe needs a parallel environment and a number of slots, as in -pe smp 4")
    value = " ".join([value_of(flag, words) for _ in range(count)])
    if flag != "-@":
        return [NativeOption(flag, value if count else None)]
    if depth == _DEEPEST_FILE:
        raise SamError(f"-@: {value!r} includes itself")
    try:
        return file_options(value, depth + 1)
    except OSError as error:
        raise SamError(f"-@: cannot read {cause(error)}") from None


def words_of(option: NativeOption) -> list[str]:
    if option.value is None:
        return [option.flag]
    count = 2 if option.flag == "-binding" else ARITY.get(option.flag, 1)
    return [option.flag, *option.value.split(" ", count - 1)]


def split_line(text: str) -> list[str]:
    """A # begins a comment even within quotes, and a backslash is an ordinary character."""
    return [unquoted(word) for word in _WORD.findall(text.partition("#")[0])]


def unquoted(text: str) -> str:
    return _QUOTED.sub(lambda match: match[1] or match[2] or "", text)


def ending_hard(options: list[NativeOption]) -> list[NativeOption]:
    """-soft lasts to the end of its line."""
    toggles = [option.flag for option in options if option.flag in ("-soft", "-hard")]
    return [*options, *[NativeOption("-hard")] * (toggles[-1:] == ["-soft"])]


def file_options(path: str, depth: int = 0) -> list[NativeOption]:
    options: list[NativeOption] = []
    with open(path, errors="surrogateescape") as file:
        for words in map(deque, map(split_line, file.read(1 << 20).splitlines())):
            line = []
            while words:
                if not words[0].startswith("-"):
                    raise SamError(f"{path}: {words[0]!r} is not an option")
                line += take_options(words, depth)
            options += ending_hard(line)
    return options


def cell_folder(env: Mapping[str, str]) -> str:
    return os.path.join(env.get("SGE_ROOT") or DEBIAN_ROOT, env.get("SGE_CELL") or "default", "common")


def default_requests(directory: str, env: Mapping[str, str]) -> list[NativeOption]:
    """Return what the cell's, the user's and the directory's sge_request files put before every job's options."""
    own = [os.path.join(folder, ".sge_request") for folder in dict.fromkeys([env.get("HOME"), directory]) if folder]
    layers = []
    for path in (os.path.join(cell_folder(env), "sge_request"), *own):
        with contextlib.suppress(OSError, SamError):  # qsub tells what is wrong with them
            layers.append(file_options(path))
    return merged(layers)


def merged(layers: Iterable[list[NativeOption]]) -> list[NativeOption]:
    """Return one command line that means the same as files, directives and arguments, which qsub reads in turn."""
    options: list[NativeOption] = []
    for layer in layers:
        if any(option.flag == "-q" for option in layer):  # queues add up only within a layer
            options = [option for option in options if option.flag != "-q"]
        options += ending_hard(layer)
    cleared = [place for place, option in enumerate(options) if option.flag == "-clear"]
    return options[cleared[-1] if cleared else 0 :]
