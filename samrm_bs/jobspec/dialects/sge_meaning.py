"""What the options of Grid Engine's qsub mean, as far as we need to know."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from typing import TypeVar

from samrm_bs.jobspec.dialects.sge_syntax import merged, words_of
from samrm_bs.jobspec.dialects.values import indexes_of, parse_stamp, parsed, times
from samrm_bs.jobspec.model import Dependency, JobSpec, MailEvent, NativeOption

T = TypeVar("T")
OPTION_FOR = {
    "queue": ("-q",),
    "account": ("-A",),
    "begin_at": ("-a",),
    "dependencies": ("-hold_jid",),
    "mail_to": ("-M",),
    "mail_events": ("-m",),
    **dict.fromkeys(("cpus", "tasks", "nodes"), ("-pe",)),
    **dict.fromkeys(("memory_mib", "walltime_s", "gpus", "exclusive"), ("-l",)),
}
MAIL: dict[str, MailEvent] = {"b": "begin", "e": "end", "a": "fail"}
# The standard names, and those that sites commonly define. Memory counts for each slot.
_STANDARD_MEMORY = ("h_vmem", "h_data", "h_rss", "mem_free", "mf", "virtual_free", "vf")
_SITE_MEMORY = ("m_mem_free", "mfree", "tmem", "mem_per_core", "mem", "memory", "ram_free", "rmem")
_GPUS, _EXCLUSIVE = ("gpu", "gpus", "ngpus", "gpu_card"), ("exclusive", "excl")
# sam-submit and the job wrapper do what these ask for, on any batch system. A lost job is always replaced.
_DONE_BY_US = "-b -C -clear -cwd -e -h -hard -i -j -N -o -r -S -shell -soft -sync -t -tc -terse -v -V -verify -w -wd"
_PORTABLE = {*_DONE_BY_US.split(), *(flag for flags in OPTION_FOR.values() for flag in flags)}
_OFF_BY_DEFAULT = ("-now", "-pty", "-R")
_NUMBER = r"(?:[0-9]{1,15}\.?[0-9]{0,15}|\.[0-9]{1,15})(?:[eE][0-9]{1,2})?"


class Settled:
    """A job's options, after later ones have replaced or added to earlier ones."""

    def __init__(self, *layers: list[NativeOption]) -> None:
        self.all: dict[str, list[str]] = defaultdict(list)
        self.soft: list[NativeOption] = []
        self.resources: dict[str, str] = {}
        is_soft = False
        for option in merged(layers):
            is_soft = option.flag == "-soft" or (is_soft and option.flag != "-hard")
            if is_soft and option.flag in ("-l", "-q"):
                self.soft.append(option)
            elif option.flag == "-cwd":
                self.all["-wd"].append(".")
            else:
                self.all[option.flag].append(option.value or "")
        for name, equals, value in (request.partition("=") for request in self.listed("-l")):
            self.resources[name] = value if equals else "true"

    def last(self, flag: str) -> str | None:
        return self.all[flag][-1] if self.all.get(flag) else None

    def listed(self, flag: str) -> list[str]:
        return [item for value in self.all.get(flag, ()) for item in re.findall(r"[^,\s]+", value)]

    def read(self, flag: str, parse: Callable[[str], T]) -> T | None:
        return parsed(flag, self.last(flag), parse)

    def says_yes(self, flag: str) -> bool:
        return bool(self.read(flag, _yes))

    def path(self, flag: str) -> str | None:
        """Of a list of [[HOST]:]PATH, return the path for any host."""
        paths = [path for path in (self.last(flag) or "").split(",") if path and path.find(":") <= 0]
        return paths[0].removeprefix(":") if paths else None


def describe(directives: list[NativeOption], arguments: list[NativeOption]) -> JobSpec:
    if Settled(arguments).says_yes("-b"):
        directives = []
    job = Settled(directives, arguments)
    for flag in ("-r", "-shell"):
        job.says_yes(flag)
    environment, slots = job.read("-pe", _slots) or ("", None)
    memory, gpus, understood = _resources(job.resources)
    hard_time, soft_time = (parsed(f"-l {name}", job.resources.get(name), parse_time) for name in ("h_rt", "s_rt"))
    letters = "".join(parsed("-m", text, _mail_letters) or "" for text in job.all["-m"])
    awaited = job.listed("-hold_jid")
    unportable = [
        *(NativeOption("-l", f"{name}={value}") for name, value in job.resources.items() if name not in understood),
        *(NativeOption("-soft", " ".join(words_of(option))) for option in job.soft),
        *(NativeOption(flag, ",".join(v) or None) for flag, v in list(job.all.items()) if v and _is_own(flag, job)),
    ]
    single = [flag for flag in ("-now", "-tcon") if job.says_yes(flag)] + ["-hold_jid_ad"] * ("-hold_jid_ad" in job.all)
    return JobSpec(
        dialect="sge",
        name=job.last("-N"),
        queue=",".join(job.listed("-q")) or None,
        account=job.last("-A"),
        cpus=slots,
        tasks=slots if re.search("(?i)mpi|orte|mvapich", environment) else None,
        memory_mib=times(memory, slots or 1),
        walltime_s=hard_time or soft_time,
        gpus=gpus,
        exclusive=any(job.resources.get(name, "").lower() in ("true", "1") for name in _EXCLUSIVE),
        array=job.read("-t", lambda text: indexes_of([parse_tasks(text)])),
        array_limit=job.read("-tc", _count) or None,
        hold="-h" in job.all,
        begin_at=job.read("-a", parse_stamp),
        dependencies=[Dependency("end", name) for name in awaited if _is_id(name)],
        is_dependent=bool(awaited),
        mail_to=job.last("-M"),
        mail_events=sorted({MAIL[letter] for letter in letters if letter in MAIL and "n" not in letters}),
        stdout=job.path("-o"),
        stderr=job.path("-e"),
        join_output=job.says_yes("-j"),
        directory=job.last("-wd"),
        wait=job.says_yes("-sync"),
        terse="-terse" in job.all,
        test_only="-verify" in job.all or job.last("-w") in ("v", "p"),
        unportable=[" ".join(words_of(option)) for option in unportable],
        not_for_projects=single,
        directives=directives,
        arguments=arguments,
    )


def _resources(requests: dict[str, str]) -> tuple[int | None, int | None, set[str]]:
    """Return the MiB for each slot, the GPUs, and the names that any batch system can be asked for."""
    memory = {name: parsed(f"-l {name}", requests[name], _mebibytes) for name in _STANDARD_MEMORY if name in requests}
    # A site may count its own in any unit, so a bare number tells nothing.
    sized = (name for name in _SITE_MEMORY if re.fullmatch(f"{_NUMBER}[kKmMgGtT]", requests.get(name, "")))
    memory |= {name: _mebibytes(requests[name]) for name in sized}
    counts = {name: requests[name].lower().replace("true", "1") for name in _GPUS if name in requests}
    gpus = {name: int(count) for name, count in counts.items() if re.fullmatch("[0-9]{1,9}", count)}
    understood = {"h_rt", *memory, *gpus, *_EXCLUSIVE}
    return max(filter(None, memory.values()), default=None), max(gpus.values(), default=0) or None, understood


def _is_own(flag: str, job: Settled) -> bool:
    """Whether only Grid Engine can do what the option asks."""
    if flag in _OFF_BY_DEFAULT:
        return job.says_yes(flag)
    if flag in ("-o", "-e", "-i", "-S"):  # with a path for a certain host
        return any(path.find(":") > 0 for path in (job.last(flag) or "").split(","))
    if flag == "-p":
        return job.last(flag) != "0"
    if flag == "-q":
        return not re.fullmatch(r"[\w.+-]+", ",".join(job.listed(flag)))
    if flag == "-hold_jid":
        return not all(map(_is_id, job.listed(flag)))
    return flag not in _PORTABLE


def _is_id(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]+(\.[\w.-]+)?", text))


def _yes(text: str) -> bool:
    if text.lower() not in ("y", "yes", "n", "no"):
        raise ValueError("y or n")
    return text.lower().startswith("y")


def _count(text: str) -> int:
    if not re.fullmatch("[0-9]{1,9}", text):
        raise ValueError("a number")
    return int(text)


def _mail_letters(text: str) -> str:
    if not re.fullmatch("[beasn, ]+", text):
        raise ValueError("a choice of mail; write some of b, e, a and s, or n")
    return text


def _slots(text: str) -> tuple[str, int]:
    """Return the parallel environment and, of ranges of slots, the least."""
    environment, _, ranges = text.partition(" ")
    found = [re.fullmatch(r"([0-9]{1,9})(?:-[0-9]{0,9})?|-[0-9]{1,9}", part) for part in ranges.split(",")]
    least = min(int(match[1] or 1) if match else 0 for match in found)
    if not least:
        raise ValueError("a parallel environment with its slots; write one like smp 4 or mpi 8-16")
    return environment, least


def parse_tasks(text: str) -> range:
    """Read N[-M[:STEP]]. qsub also takes N:M, and the ends in either order."""
    match = re.fullmatch(r"([0-9]{1,10})(?:[-:]([0-9]{1,10})(?::0*([1-9][0-9]{0,9}))?)?", text)
    first, last = sorted((int(match[1]), int(match[2] or match[1]))) if match else (0, 0)
    if not match or not first:
        raise ValueError("a range of tasks, which count from 1; write one like 1-100 or 2-10:2")
    return range(first, last + 1, int(match[3] or 1))


def parse_time(text: str) -> int | None:
    """Read seconds or H:M:S, in which an empty field is 0. None is no limit."""
    if text.lower() == "infinity":
        return None
    fields = text.split(":")
    if not text or len(fields) not in (1, 3) or not all(re.fullmatch(f"({_NUMBER})?", field) for field in fields):
        raise ValueError("a time; write seconds or HH:MM:SS")
    return math.ceil(sum(float(field or 0) * 60**power for power, field in enumerate(reversed(fields)))) or None


def _mebibytes(text: str) -> int | None:
    """Small letters are powers of 1000, and capitals of 1024."""
    if text.lower() == "infinity":
        return None
    match = re.fullmatch(f"(0[xX][0-9a-fA-F]{{1,15}}|{_NUMBER})(?:([kKmMgGtT])[bB]?)?", text)
    if not match:
        raise ValueError("an amount of memory; write one like 500M or 4G")
    number, unit = int(match[1], 16) if "x" in match[1].lower() else float(match[1]), match[2] or " "
    return math.ceil(number * math.pow(1024 if unit.isupper() else 1000, " kmgt".index(unit.lower())) / 2**20)
