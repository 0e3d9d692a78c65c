"""The dialect of Torque's qsub."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.dialects.pbs_family import PbsFamily
from samrm_bs.jobspec.dialects.pbs_surroundings import common_surroundings, is_folder, job_name, users_variables
from samrm_bs.jobspec.dialects.pbs_syntax import flags_of, split_directive
from samrm_bs.jobspec.dialects.values import divided, indexes_of, parsed
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program
from samrm_bs.plan import SCRIPT_FILE, literal

_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})|[^$]+|\$")


class Torque(PbsFamily):
    name = "torque"
    index_variable = "PBS_ARRAYID"
    flags = takes_value = flags_of("a:A:b:c:C:d:D:e:EfF:hi:Ij:J:k:K:l:L:m:M:nN:o:p:P:q:r:S:t:T:u:v:Vw:W:Xxz")
    portable: ClassVar[set[str]] = {"-b", "-d", "-E", "-F", "-n", "-t", "-w"}
    options_follow_script = True
    counts_days = True
    usually_ours = (
        r"#PBS\s.*(\b(nodes|procs|pmem|pvmem|gpus|feature|naccesspolicy|advres)=|\$\{?PBS_)"
        r"|\$\{?PBS_(NP|NUM_NODES|NUM_PPN|GPUFILE|VNODENUM)\b"
    )

    def complete(self, spec: JobSpec, values: Mapping[str, str]) -> None:
        spec.array, spec.array_limit = parsed("-t", values.get("-t"), parse_array) or (None, None)
        spec.exclusive |= "-n" in values or "-E" in values
        spec.directory = values.get("-d")
        parsed("-F", values.get("-F"), _arguments)

    def surroundings(self, spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
        values = self.settled(spec.directives, spec.arguments)
        base = os.path.normpath(os.path.join(origin.directory, values.get("-w") or spec.directory or ""))
        is_array = spec.array is not None
        own = users_variables((option for option in spec.options if option.flag == "-v"), origin)
        name, index = job_name(origin.name), "-{index}" * is_array
        known = {name: literal(value) for name, value in origin.env.items()} | own
        known |= {"PBS_JOBID": ("{array_job}[{index}]" if is_array else "{job}") + "{server}"}
        known |= {"PBS_JOBNAME": name + index}
        known |= {"PBS_ARRAYID": "{index}" * is_array, "PBS_O_WORKDIR": literal(base), "USER": literal(origin.user)}

        def log_path(stream: str, asked: str) -> str:
            expanded = _VARIABLE.sub(lambda match: known.get(match[1] or match[2], literal(match[0])), asked)
            path = os.path.join(literal(base), expanded)
            if is_folder(path):
                return os.path.join(path, f"{name}.{stream}{'{array_job}' if is_array else '{job}'}{index}")
            return path if path == os.devnull else path + index

        around = common_surroundings(spec, program, origin, values, log_path)
        launch, nodes = around.launch, spec.nodes or 1
        cpus = spec.cpus or nodes
        facts = {"NP": cpus, "NUM_NODES": nodes, "NUM_PPN": divided(cpus, nodes), "WALLTIME": spec.walltime_s}
        launch["variables"] |= {f"PBS_{fact}": str(value) for fact, value in facts.items() if value}
        launch["variables"] |= {"PBS_O_WORKDIR": literal(base), "PBS_VNODENUM": "0"} | own
        if spec.directory is not None:
            directory = literal(os.path.normpath(os.path.join(origin.directory, spec.directory)))
            launch["directory"] = launch["variables"]["PBS_O_INITDIR"] = directory
        if program.script and "-F" in values:
            shell = [literal(launch["interpreter"])] if "interpreter" in launch else []
            words = map(literal, [*_arguments(values["-F"]), *program.words])
            launch["command"] = [*shell, f"{{saved}}/{SCRIPT_FILE}", *words]
        if is_array:
            around.array_variables = {"PBS_ARRAYID": "{index}", "PBS_JOBNAME": literal(origin.name) + index}
        return around

    def write_resources(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        nodes = spec.nodes or (1 if spec.gpus else spec.tasks) or 1
        each = divided(spec.cpus or spec.tasks or 1, nodes)
        resources = []
        if nodes > 1 or each > 1 or spec.gpus or spec.cpus:
            resources.append(f"nodes={nodes}:ppn={each}" + (f":gpus={divided(spec.gpus, nodes)}" if spec.gpus else ""))
        if memory := spec.memory_mib:  # Torque heeds mem on one node only
            resources.append(f"mem={memory}mb" if nodes == 1 else f"pmem={divided(memory, nodes * each)}mb")
        return [NativeOption("-l", resource) for resource in resources] + [NativeOption("-n")] * spec.exclusive


def parse_array(text: str) -> tuple[list[int], int | None]:
    ranges, percent, limit = text.strip().partition("%")
    matches = [re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9}))?", part) for part in ranges.split(",")]
    spans = [range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0) for match in matches]
    if not all(spans) or (percent and not re.fullmatch("[0-9]{1,9}", limit)):
        raise ValueError("an array; write one like 1-100, 2,5,10-12 or 1-100%8")
    return indexes_of(spans), int(limit or 0) or None


def _arguments(text: str) -> list[str]:
    try:
        return split_directive(text, reads_comments=True)
    except SamError:
        raise ValueError("a list of arguments whose quotes are closed") from None


DIALECT = Torque()
