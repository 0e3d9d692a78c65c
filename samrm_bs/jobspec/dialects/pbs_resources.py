"""What the -l resources of PBS and Torque add up to."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from samrm_bs.jobspec.dialects.values import parsed, times

T = TypeVar("T")
_SPREADS, _SHARINGS = {"free", "pack", "scatter", "vscatter"}, {"excl", "exclhost"}


class Chunk(NamedTuple):
    """One part of select= or nodes=, between plus signs."""

    copies: int
    cpus: int
    tasks: int = 0
    memory_mib: int = 0
    gpus: int = 0
    threads: int = 0
    is_plain: bool = True  # it names no host, property or resource of the site


@dataclass(kw_only=True)
class Amounts:
    cpus: int | None = None
    tasks: int | None = None
    nodes: int | None = None
    memory_mib: int | None = None
    gpus: int | None = None
    threads: int | None = None  # for each process
    exclusive: bool = False
    understood: set[str] = field(default_factory=set)  # the settings whose whole meaning is above


def amounts_of(values: Mapping[str, str]) -> Amounts:
    amounts = Amounts()

    def read(name: str, parse: Callable[[str], T]) -> T | None:
        amounts.understood.add(f"-l {name}")
        return parsed(f"-l {name}", values.get(f"-l {name}"), parse)

    place = set(values.get("-l place", "").split(":"))
    selected, listed = read("select", parse_select), read("nodes", parse_nodes)
    if chunks := selected or listed:
        _add_up(chunks, amounts, place)
        if len({chunk[1:] for chunk in chunks}) > 1 or not all(chunk.is_plain for chunk in chunks):
            amounts.understood -= {"-l select", "-l nodes"}
    if processes := read("procs", count):
        amounts.cpus = amounts.tasks = (amounts.cpus or 0) + processes
        amounts.nodes = None
    amounts.cpus = max(amounts.cpus or 0, read("ncpus", count) or 0) or None
    amounts.tasks = amounts.tasks or read("mpiprocs", count)
    amounts.gpus = amounts.gpus or read("ngpus", count) or times(read("gpus", count), amounts.nodes or 1)
    real, virtual = (
        max(read(name, mebibytes) or 0, (read(f"p{name}", mebibytes) or 0) * (amounts.cpus or 1))
        for name in ("mem", "vmem")
    )
    amounts.memory_mib = amounts.memory_mib or real or virtual or None
    if virtual > (amounts.memory_mib or 0):
        amounts.understood -= {"-l vmem", "-l pvmem"}
    is_alone = values.get("-l naccesspolicy", "").lower() == "singlejob"
    amounts.exclusive = is_alone or bool(place & _SHARINGS)
    amounts.understood |= {"-l naccesspolicy"} if is_alone else set()
    amounts.understood |= {"-l place"} if place <= {*_SPREADS, *_SHARINGS, "shared"} else set()
    return amounts


def _add_up(chunks: list[Chunk], amounts: Amounts, place: set[str]) -> None:
    copies = sum(chunk.copies for chunk in chunks)
    amounts.cpus = sum(chunk.copies * chunk.cpus for chunk in chunks) or None
    amounts.memory_mib = sum(chunk.copies * chunk.memory_mib for chunk in chunks) or None
    amounts.gpus = sum(chunk.copies * chunk.gpus for chunk in chunks) or None
    amounts.threads = chunks[0].threads or None
    amounts.nodes = 1 if "pack" in place else copies
    if copies > 1 or chunks[0].tasks:
        amounts.tasks = sum(chunk.copies * (chunk.tasks or 1) for chunk in chunks)
    is_free = not place & (_SPREADS - {"free"})
    if is_free and copies > 1 and all(chunk.cpus == chunk.threads == 1 for chunk in chunks):
        amounts.nodes = None  # select=64:ncpus=1 asks for CPUs wherever they are


def parse_select(text: str) -> list[Chunk]:
    chunks = []
    for part in text.split("+"):
        words = [word.strip() for word in part.split(":")]
        copies = count(words.pop(0)) if "=" not in words[0] else 1
        asked = {name: value for name, _, value in (word.partition("=") for word in words)}
        cpus, tasks = count(asked.pop("ncpus", "1")), count(asked.pop("mpiprocs", "0"))
        memory, gpus = mebibytes(asked.pop("mem", "0")), count(asked.pop("ngpus", "0"))
        threads = count(asked.pop("ompthreads", str(max(1, cpus // (tasks or 1)))))
        chunks.append(Chunk(copies, cpus, tasks, memory, gpus, threads, not asked))
    return chunks


def parse_nodes(text: str) -> list[Chunk]:
    """Read COUNT or HOST, each with :ppn=N, :gpus=N and properties."""
    chunks = []
    listed, shared, _ = text.partition("#")
    for first, *words in (part.split(":") for part in listed.split("+")):
        if not re.match(r"\w", first):
            raise ValueError("a list of nodes; write one like 2:ppn=8")
        is_count = first.isdigit()
        asked = {name: value for name, _, value in (word.partition("=") for word in [first][is_count:] + words)}
        cpus, gpus = count(asked.pop("ppn", "1")), count(asked.pop("gpus", "0"))
        copies = count(first) if is_count else 1
        # Each processor has a line in the node file. On one node they may as well be threads.
        tasks = cpus if copies > 1 or "+" in listed else 0
        chunks.append(Chunk(copies, cpus, tasks, gpus=gpus, is_plain=not asked and not shared))
    return chunks


def count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", text):
        raise ValueError("written with whole numbers")
    return int(text)


def mebibytes(text: str) -> int:
    """A bare number is bytes, and a word has eight."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)([kmgtp]?)([bw]?)", text.lower())
    if not match:
        raise ValueError("written with a size like 4000mb or 16gb")
    power = " kmgtp".index(match[2] or " ") - 2
    return math.ceil(float(match[1]) * 1024.0**power * (8 if match[3] == "w" else 1))


def seconds(text: str, has_days: bool) -> int:
    if not re.fullmatch(rf"[0-9]{{1,10}}(:[0-9]{{1,9}}){{0,{2 + has_days}}}(\.[0-9]{{0,9}})?", text):
        raise ValueError("a time; write seconds or HH:MM:SS")
    parts = map(float, reversed(text.split(":")))
    return int(sum(part * unit for part, unit in zip(parts, (1, 60, 3600, 86400), strict=False)) + 0.5)
