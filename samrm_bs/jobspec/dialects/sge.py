"""The dialect of Grid Engine's qsub."""

import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from samrm_bs.jobspec.dialects import sge_meaning, sge_surroundings, sge_syntax
from samrm_bs.jobspec.dialects.base import Dialect, Origin, Surroundings, Untranslatable, numbered_lines
from samrm_bs.jobspec.dialects.sge_meaning import Settled
from samrm_bs.jobspec.dialects.sge_surroundings import job_name
from samrm_bs.jobspec.dialects.values import clock_time, divided, stamp, step_of
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program, Script
from samrm_bs.jobspec.options import directive_options


class SiteNames(Struct, kw_only=True):
    """What a site calls the things that scripts of other dialects ask for."""

    parallel_environment: str = "smp"  # for slots on one host
    mpi_environment: str | None = None  # for tasks on any hosts
    node_environment: str | None = None  # for a number of hosts, with {slots} for the slots on each
    memory_resource: str = "h_vmem"  # or several, with commas
    memory_per_slot: bool = True
    gpu_resource: str = "gpu"
    gpus_per_slot: bool = False
    exclusive_resource: str = "exclusive"


class Sge(Dialect):
    name = "sge"
    command = "qsub"
    flags = sge_syntax.ARITY
    option_for = sge_meaning.OPTION_FOR
    index_variable = "SGE_TASK_ID"
    command_defaults = (NativeOption("-cwd"),)

    def __init__(self, prefix: str = "#$") -> None:
        self._prefix = prefix

    def evidence(self, script: Script) -> int:
        firsts = (sge_syntax.split_line(text)[:1] for _, text in self.directive_lines(script))
        return 2 if any(re.sub("^[\u2013\u2014\u2212]", "-", w) in self.flags for first in firsts for w in first) else 0

    def take_options(self, words: deque[str]) -> list[NativeOption]:
        return sge_syntax.take_options(words)

    def given(self, arguments: list[NativeOption]) -> Dialect:
        prefix = Settled(arguments).last("-C")
        return self if prefix is None else Sge(prefix)

    def directive_lines(self, script: Script) -> Iterator[tuple[int, str]]:
        for number, line in numbered_lines(script) if self._prefix else ():
            if line.startswith(self._prefix):
                yield number, line.removeprefix(self._prefix)

    def read_directive(self, text: str) -> list[NativeOption]:
        options = directive_options(sge_syntax.split_line(text), self)
        return sge_syntax.ending_hard([option for option in options if option.flag not in ("-b", "-C")])

    def program(self, options: list[NativeOption], rest: list[str]) -> Program | None:
        return Program(None, rest) if rest and Settled(options).says_yes("-b") else None

    def describe(
        self, directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]
    ) -> JobSpec:
        return sge_meaning.describe(directives, arguments)

    def surroundings(self, spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
        return sge_surroundings.surroundings(spec, program, origin)

    def write(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        if any(dependency.after != "end" for dependency in spec.dependencies):
            raise Untranslatable("dependencies", "Grid Engine can wait only for a job's end, whatever its outcome")
        names = msgspec.convert(site, SiteNames)
        environment, slots = _parallel(spec, names)
        resources = [f"h_rt={clock_time(spec.walltime_s)}"] if spec.walltime_s else []
        if spec.memory_mib:
            amount = divided(spec.memory_mib, slots if names.memory_per_slot else spec.nodes or 1)
            resources += [f"{name.strip()}={amount}M" for name in names.memory_resource.split(",")]
        if spec.gpus:
            resources.append(f"{names.gpu_resource}={divided(spec.gpus, slots if names.gpus_per_slot else 1)}")
        values = {
            "-q": spec.queue,
            "-A": spec.account,
            "-pe": slots > 1 and f"{environment} {slots}",
            "-l": ",".join([*resources, *[f"{names.exclusive_resource}=true"] * spec.exclusive]),
            "-a": spec.begin_at and stamp(spec.begin_at),
            "-hold_jid": ",".join(dependency.number for dependency in spec.dependencies),
            "-M": spec.mail_to,
            "-m": "".join(letter for letter, event in sge_meaning.MAIL.items() if event in spec.mail_events),
        }
        return [NativeOption(flag, str(value)) for flag, value in values.items() if value]

    def words(self, option: NativeOption) -> list[str]:
        return sge_syntax.words_of(option)

    def overridden(self, earlier: list[NativeOption], later: list[NativeOption]) -> list[NativeOption]:
        return sge_syntax.merged([earlier, later])

    def native_command(self, spec: JobSpec, program: Program, path: str, wait: bool) -> list[str] | None:
        if program.script is None and not (spec.has("-V") or Settled(spec.arguments).says_yes("-b")):
            return None  # the wrapper brings its environment, which -V would show to every user
        options, operands = spec.arguments, [path, *program.words]
        if Settled(options).says_yes("-b"):
            operands = program.words
        elif program.script is None:
            options = [*spec.directives, *options, NativeOption("-S", "/bin/sh"), NativeOption("-C", "")]
            operands = [path]
        if spec.name is None and job_name(program.name) != program.name:
            options = [*options, NativeOption("-N", job_name(program.name))]
        waiting = ["-sync", "y"] if wait and not spec.wait else []
        return ["qsub", *(word for option in options for word in self.words(option)), *waiting, *operands]

    def job_id(self, output: str) -> str | None:
        shapes = r"Your job(?:-array)? ([0-9]+)[-.:0-9]* \(.*\) has been submitted|([0-9]+)(?:\.[0-9]+-[0-9]+:[0-9]+)?"
        found = re.findall(rf"(?m)^(?:{shapes})\s*$", output)
        return "".join(found[-1]) if found else None

    def announce(self, native_id: str, spec: JobSpec, name: str) -> str:
        if spec.array:
            span = Settled(spec.directives, spec.arguments).read("-t", sge_meaning.parse_tasks)
            span = span or range(spec.array[0], spec.array[-1] + 1, step_of(spec.array))
            native_id += f".{span.start}-{span.stop - 1}:{span.step}"
        kind = "job-array" if spec.array else "job"
        return native_id if spec.terse else f'Your {kind} {native_id} ("{job_name(name)}") has been submitted'


def _parallel(spec: JobSpec, names: SiteNames) -> tuple[str, int]:
    """Return the parallel environment and its slots."""
    nodes = spec.nodes or 1
    slots = max(spec.cpus or 1, spec.tasks or 1, nodes)
    if nodes == 1:
        may_spread = spec.nodes is None and spec.tasks == slots
        return (may_spread and names.mpi_environment) or names.parallel_environment, slots
    if names.node_environment is None:
        raise Untranslatable("nodes", "a parallel environment decides the hosts; the site sets no node_environment")
    each = divided(slots, nodes)
    return names.node_environment.replace("{slots}", str(each)), each * nodes


DIALECT = Sge()
