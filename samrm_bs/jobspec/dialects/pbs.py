"""The dialect of qsub in OpenPBS and PBS Professional."""

import os
import re
from collections.abc import Mapping
from typing import Any, ClassVar

from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.dialects.pbs_family import PbsFamily
from samrm_bs.jobspec.dialects.pbs_resources import amounts_of, count
from samrm_bs.jobspec.dialects.pbs_surroundings import common_surroundings, is_folder, job_name, users_variables
from samrm_bs.jobspec.dialects.pbs_syntax import flags_of
from samrm_bs.jobspec.dialects.values import divided, indexes_of, parsed
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program
from samrm_bs.plan import literal

GPU_RESOURCE = "ngpus"


class Pbs(PbsFamily):
    name = "pbs"
    index_variable = "PBS_ARRAY_INDEX"
    flags = takes_value = flags_of("a:A:c:C:e:fGhIj:J:k:l:m:M:N:o:p:P:q:r:R:S:u:v:VW:Xz")
    portable: ClassVar[set[str]] = {"-f", "-J", "-W block", "-W max_run_subjobs"}
    first_resource_stands = True
    usually_ours = r"#PBS\s.*(\bn[cg]pus=|-P\s)|\$\{?(NCPUS|PBS_JOBDIR)\b"

    def complete(self, spec: JobSpec, values: Mapping[str, str]) -> None:
        spec.array, limit = parsed("-J", values.get("-J"), parse_array) or (None, None)
        spec.array_limit = limit or parsed("-W max_run_subjobs", values.get("-W max_run_subjobs"), count) or None
        spec.wait = values.get("-W block", "").lower() == "true"

    def surroundings(self, spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
        values = self.settled(spec.directives, spec.arguments)

        def log_path(stream: str, asked: str) -> str:
            path, is_array = os.path.join(origin.directory, asked), spec.array is not None
            if not asked or (stream in values.get("-k", "") and "d" not in values["-k"]):
                ending = "{array_job}.{index}" if is_array else "{job}"
                return os.path.join(literal(path), f"{job_name(origin.name)}.{stream}{ending}")
            if is_folder(path):
                job = "{array_job}[{index}]" if is_array else "{job}"
                return os.path.join(literal(path), f"{job}{{server}}.{'OU' if stream == 'o' else 'ER'}")
            return literal(path).replace("^array_index^", "{index}") if is_array else literal(path)

        around = common_surroundings(spec, program, origin, values, log_path)
        threads = str(amounts_of(values).threads or divided(spec.cpus or 1, spec.tasks or spec.nodes or 1))
        variables = {"NCPUS": threads, "OMP_NUM_THREADS": threads, "TMPDIR": "{scratch}"}
        variables["PBS_JOBDIR"] = around.launch["directory"]
        last_list = [option for option in spec.options if option.flag == "-v"][-1:]
        around.launch["variables"] |= variables | users_variables(last_list, origin)
        if spec.array is not None:
            around.array_variables = {"PBS_ARRAY_INDEX": "{index}", "PBS_ARRAY_ID": "{array_job}[]"}
        return around

    def write_resources(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        chunks = spec.nodes or (1 if spec.gpus else spec.tasks) or 1
        totals = {
            "ncpus": spec.cpus or spec.tasks,
            "mpiprocs": spec.tasks,
            "mem": spec.memory_mib,
            site.get("gpu_resource", GPU_RESOURCE): spec.gpus,
        }
        each = [f":{name}={divided(n, chunks)}{'mb' * (name == 'mem')}" for name, n in totals.items() if n]
        place = ["scatter"] * ((spec.nodes or 1) > 1) + ["excl"] * spec.exclusive
        select = [NativeOption("-l", f"select={chunks}{''.join(each)}")] * bool(each or chunks > 1)
        return select + [NativeOption("-l", f"place={':'.join(place)}")] * bool(place)

    def native_command(self, spec: JobSpec, program: Program, path: str, wait: bool) -> list[str] | None:
        command = super().native_command(spec, program, path, False)
        return [*command[:-1], "-W", "block=true", path] if command and wait and not spec.wait else command


def parse_array(text: str) -> tuple[list[int], int | None]:
    match = re.fullmatch(r"([0-9]{1,9})-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?(?:%([0-9]{1,9}))?", text.strip())
    span = range(int(match[1]), int(match[2]) + 1, int(match[3] or 1)) if match else None
    if not match or not span:
        raise ValueError("an array; write one like 1-100, 0-20:5 or 1-100%8")
    return indexes_of([span]), int(match[4] or 0) or None


DIALECT = Pbs()
