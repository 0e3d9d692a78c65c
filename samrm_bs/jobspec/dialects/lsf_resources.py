"""LSF's resource requirement strings, and its amounts of memory."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

MIB_IN = {"K": 1 / 1024, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3, "E": 1024**4, "Z": 1024**5}
AMOUNT = r"([0-9]{1,15}(?:\.[0-9]{0,9})?|\.[0-9]{1,9}) ?(?:([KMGTPEZkmgtpez])[Bb]?)?(?:/(task|host|job))?"
_SECTION = re.compile(r"\b(select|order|rusage|span|same|cu|affinity)\s*\[([^\[\]]*)\]")
_GPU_RESOURCES = ("ngpus_physical", "ngpus_excl_p")
_AS_ELSEWHERE = r"mode=(shared|exclusive_process)|j_exclusive=yes|mps=no"  # other systems give a job whole GPUs


class Amount(NamedTuple):
    number: float
    unit: str | None
    scope: str | None

    def mebibytes(self, site_unit: str) -> int:
        return math.ceil(self.number * MIB_IN[self.unit or site_unit])

    def times(self, tasks: int, hosts: int) -> int:
        """LSF reserves on each host unless it is told otherwise."""
        return {"task": tasks, "job": 1}.get(self.scope or "", hosts)


def parse_amount(text: str) -> Amount:
    match = re.fullmatch(AMOUNT, text.strip())
    if not match:
        raise ValueError("an amount; write one like 4000MB or 16GB")
    return Amount(float(match[1]), match[2] and match[2].upper(), match[3])


def parse_limit(text: str) -> Amount:
    return parse_amount(text.removesuffix("!"))


def sections(text: str) -> list[tuple[str, str]] | None:
    """Return each section's name and content, or None for a compound or alternative requirement."""
    if "{" in text:
        return None
    bare = _SECTION.sub("", text).strip()
    if re.search(r"[\[\]]|^\|\||\|\|$", bare):
        return None
    return [("select", bare)] * bool(bare) + [(name, content.strip()) for name, content in _SECTION.findall(text)]


def merged(requirements: Iterable[str], between_usages: str = ",") -> str | None:
    """Join several -R strings into one with the same meaning, or return None if one of them is not simple."""
    contents: dict[str, list[str]] = {}
    for text in requirements:
        if (found := sections(text)) is None:
            return None
        for name, content in found:
            contents.setdefault(name, []).append(content)
    if len(contents.get("select", ())) > 1:
        contents["select"] = [" && ".join(f"({content})" for content in contents["select"])]
    if "rusage" in contents:  # a comma ends the reach of a duration, and each alternative gets the other strings
        choices = itertools.product(*(content.split("||") for content in contents["rusage"]))
        contents["rusage"] = ["||".join(map(between_usages.join, choices))]
    return " ".join(f"{name}[{':'.join(parts)}]" for name, parts in contents.items())


@dataclass
class Resources:
    memory: Amount | None = None
    free_memory: Amount | None = None  # that a host must have
    gpus: Amount | None = None
    tasks_per_host: int | None = None
    on_one_host: bool = False
    cores_per_task: int = 1
    only_for_lsf: list[str] = field(default_factory=list)  # requirements that say more than the above

    def read(self, requirement: str) -> None:
        if requirement.count("[") != requirement.count("]"):
            raise ValueError("a resource requirement; a bracket is not closed")
        found = sections(requirement)
        understood = [
            self._read_term(name, re.sub(r"\s", "", term))
            for name, content in found or ()
            for term in re.split("&&" if name == "select" else "[:,]", content)
        ]
        if found is None or not all(understood):
            self.only_for_lsf.append(requirement)

    def _read_term(self, section: str, term: str) -> bool:
        name, _, value = term.partition("=")
        if section == "rusage" and name in ("mem", *_GPU_RESOURCES) and not re.search(r"[(|]", value):
            setattr(self, "memory" if name == "mem" else "gpus", parse_amount(value))
        elif section == "span" and (match := re.fullmatch("ptile=0*([1-9][0-9]{0,8})", term)):
            self.tasks_per_host = int(match[1])
        elif section == "span" and term == "hosts=1":
            self.on_one_host = True
        elif section == "affinity" and (match := re.fullmatch(r"(?:core|thread)\(([1-9][0-9]{0,8})\)", term)):
            self.cores_per_task = int(match[1])
        elif section == "select" and (match := re.fullmatch(f"mem>=?({AMOUNT})", term)):
            self.free_memory = parse_amount(match[1])
        else:
            return not term or (section, term) in (("span", "hosts=-1"), ("select", "type==any"))
        return True


def parse_gpus(text: str) -> tuple[Amount, bool]:
    """Read -gpu. Return the number, and whether that is all that it says."""
    terms = [term.strip() for term in text.split(":") if term.strip() not in ("", "-")]
    counts = [term.removeprefix("num=") for term in terms if term.startswith("num=")]
    if counts and not re.fullmatch("[0-9]{1,9}(/task|/host)?", counts[-1]):
        raise ValueError("a request for GPUs; write one like num=2")
    return parse_amount(counts[-1] if counts else "1"), all(re.fullmatch(f"num=.*|{_AS_ELSEWHERE}", t) for t in terms)


def configured(name: str, env: Mapping[str, str]) -> str | None:
    """Return a parameter of lsf.conf, which the environment overrides."""
    with contextlib.suppress(OSError), open(conf_path(env), errors="replace") as file:
        found: list[str] = re.findall(rf'(?m)^[ \t]*{name}[ \t]*=[ \t]*"?([^\s"#]+)', file.read())
        return env.get(name) or next(reversed(found), None)
    return env.get(name)


def conf_path(env: Mapping[str, str]) -> str:
    return os.path.join(env.get("LSF_ENVDIR") or "/etc", "lsf.conf")


def unit_for_limits(env: Mapping[str, str]) -> str | None:
    unit = (configured("LSF_UNIT_FOR_LIMITS", env) or "")[:1].upper()
    return unit if unit in MIB_IN else None
