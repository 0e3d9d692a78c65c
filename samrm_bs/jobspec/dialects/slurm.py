"""The dialect of sbatch."""

import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects import slurm_meaning, slurm_surroundings, slurm_syntax
from samrm_bs.jobspec.dialects.base import Dialect, Origin, Surroundings, header_lines
from samrm_bs.jobspec.dialects.values import clock_time, divided
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program, Script
from samrm_bs.jobspec.options import directive_options

_MEMORY = {"--mem", "--mem-per-cpu", "--mem-per-gpu"}


class Slurm(Dialect):
    name = "slurm"
    command = "sbatch"
    flags = slurm_syntax.TAKES_VALUE
    option_for = slurm_meaning.OPTION_FOR
    index_variable = "SLURM_ARRAY_TASK_ID"
    stdin_name = "sbatch"

    def dashes(self, name: str) -> str:
        return "-" if len(name) == 1 or name[:1].isupper() else "--"

    def take_options(self, words: deque[str]) -> list[NativeOption]:
        return slurm_syntax.take_options(words)

    def directive_lines(self, script: Script) -> Iterator[tuple[int, str]]:
        return ((number, line[7:]) for number, line in header_lines(script) if line.startswith("#SBATCH"))

    def read_directive(self, text: str) -> list[NativeOption]:
        words = slurm_syntax.split_directive(text)
        if words and words[0].lower() in ("hetjob", "packjob"):
            return [NativeOption("hetjob")]
        return directive_options(words, self)

    def program(self, options: list[NativeOption], rest: list[str]) -> Program | None:
        wrapped = [option.value or "" for option in options if option.flag == "--wrap"]
        if wrapped and rest:
            raise SamError("--wrap cannot be given together with a script or a command")
        return Program(Script("wrap", f"#!/bin/sh\n{wrapped[-1]}\n"), []) if wrapped else None

    def describe(
        self, directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]
    ) -> JobSpec:
        return slurm_meaning.describe(directives, [option for option in arguments if option.flag != "--wrap"], env)

    def surroundings(self, spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
        return slurm_surroundings.surroundings(spec, origin)

    def write(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        # Where a dialect does not say how its CPUs are spread, they are kept on one node.
        nodes = spec.nodes or 1
        tasks = max(spec.tasks or 1, nodes)
        values = {
            "--partition": spec.queue,
            "--account": spec.account,
            "--nodes": spec.nodes or (spec.cpus and not spec.tasks and 1),
            "--ntasks": spec.cpus and tasks,
            "--cpus-per-task": spec.cpus and divided(spec.cpus, tasks),
            "--mem": spec.memory_mib and f"{divided(spec.memory_mib, nodes)}M",
            "--time": spec.walltime_s and clock_time(spec.walltime_s),
            "--gres": spec.gpus and f"gpu:{divided(spec.gpus, nodes)}",
            "--begin": spec.begin_at and time.strftime("%Y-%m-%dT%H:%M:%S", time.localtime(spec.begin_at)),
            "--dependency": ",".join(f"{slurm_meaning.DEPENDENCY[d.after]}:{d.number}" for d in spec.dependencies),
            "--mail-user": spec.mail_to,
            "--mail-type": ",".join(spec.mail_events).upper(),
        }
        if spec.tasks and not spec.nodes and spec.cpus and spec.memory_mib:  # --mem would count for each node
            values |= {"--mem": None, "--mem-per-cpu": f"{divided(spec.memory_mib, spec.cpus)}M"}
        options = [NativeOption(flag, str(value)) for flag, value in values.items() if value]
        return options + [NativeOption("--exclusive")] * spec.exclusive

    def words(self, option: NativeOption) -> list[str]:
        return [slurm_syntax.word(option)]

    def overridden(self, earlier: list[NativeOption], later: list[NativeOption]) -> list[NativeOption]:
        if any(option.flag in _MEMORY for option in later):  # sbatch refuses two kinds at once
            earlier = [option for option in earlier if option.flag not in _MEMORY]
        return [*earlier, *later]

    def native_command(self, spec: JobSpec, program: Program, path: str, wait: bool) -> list[str]:
        arguments = program.words if program.script else []
        return ["sbatch", *map(slurm_syntax.word, spec.arguments), *["--wait"] * wait, path, *arguments]

    def job_id(self, output: str) -> str | None:
        """Return ID or ID;CLUSTER."""
        found = re.findall(r"(?m)^(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )(\S+))?\s*$", output)
        return ";".join(filter(None, found[-1])) if found else None

    def announce(self, native_id: str, spec: JobSpec, name: str) -> str:
        return native_id if spec.terse else f"Submitted batch job {native_id.replace(';', ' on cluster ')}"


DIALECT = Slurm()
