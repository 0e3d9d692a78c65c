"""The dialect of bsub."""

import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from samrm_bs.jobspec.dialects import lsf_meaning, lsf_surroundings, lsf_syntax
from samrm_bs.jobspec.dialects.base import Dialect, Origin, Surroundings
from samrm_bs.jobspec.dialects.values import divided
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program, Script

_NEEDS_NO_YEAR_S = 360 * 86400


class Lsf(Dialect):
    name = "lsf"
    command = "bsub"
    flags = lsf_syntax.TAKES_VALUE
    option_for = lsf_meaning.OPTION_FOR
    index_variable = "LSB_JOBINDEX"
    refusal_exit_code = 255
    script_on_stdin = True
    command_defaults = (NativeOption("-o", lsf_surroundings.DEFAULT_LOG),)

    def evidence(self, script: Script) -> int:
        return 4 if any(self.directive_lines(script)) else 0

    def take_options(self, words: deque[str]) -> list[NativeOption]:
        return lsf_syntax.take_options(words)

    def directive_lines(self, script: Script) -> Iterator[tuple[int, str]]:
        return lsf_syntax.directive_lines(script)

    def read_directive(self, text: str) -> list[NativeOption]:
        return lsf_syntax.read_directive(text)

    def program(self, options: list[NativeOption], rest: list[str]) -> Program | None:
        return lsf_syntax.command_of(rest) if rest else None

    def describe(
        self, directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]
    ) -> JobSpec:
        return lsf_meaning.describe(directives, arguments, env)

    def surroundings(self, spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
        around = lsf_surroundings.surroundings(spec, origin)
        variables = around.launch["variables"] | around.array_variables
        around.in_arguments = {name: template for name, template in variables.items() if name.startswith("LSB_")}
        return around

    def write(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        """Units and scopes are explicit. The adapter converts them for an LSF that takes none."""
        hosts = spec.nodes or 1
        slots_per_host = divided(spec.cpus or hosts, hosts)
        slots = slots_per_host * hosts
        is_spread = bool(spec.tasks and spec.tasks > 1 and not spec.nodes and not spec.gpus)
        sections = []
        if not is_spread and (slots > 1 or spec.nodes):
            sections.append(f"span[ptile={slots_per_host}]" if hosts > 1 else "span[hosts=1]")
        memory = divided(spec.memory_mib or 0, hosts)
        if memory:
            share = f"{divided(memory, slots)}MB/task" if is_spread else f"{memory}MB/host"
            sections.append(f"rusage[mem={share}]")
        minutes = divided(spec.walltime_s or 0, 60)
        values = {
            "-q": spec.queue,
            "-P": spec.account,
            "-n": (spec.cpus or spec.nodes) and slots,
            "-R": " ".join(sections),
            "-M": memory and f"{memory}MB",
            "-W": minutes and f"{minutes // 60}:{minutes % 60:02}",
            "-gpu": spec.gpus and f"num={divided(spec.gpus, hosts)}",
            "-b": begin_time(spec.begin_at),
            "-w": " && ".join(f"{lsf_meaning.DEPENDENCY[d.after]}({d.number})" for d in spec.dependencies),
            "-u": spec.mail_to,
        }
        events = spec.mail_events
        switches = {"-x": spec.exclusive, "-B": "begin" in events, "-N": "end" in events}
        switches["-Ne"] = "fail" in events and "end" not in events
        options = [NativeOption(flag, str(value)) for flag, value in values.items() if value]
        return options + [NativeOption(flag) for flag, is_on in switches.items() if is_on]

    def words(self, option: NativeOption) -> list[str]:
        return lsf_meaning.words(option)

    def overridden(self, earlier: list[NativeOption], later: list[NativeOption]) -> list[NativeOption]:
        return lsf_meaning.overridden(earlier, later)

    def native_command(self, spec: JobSpec, program: Program, path: str, wait: bool) -> list[str] | None:
        if (program.script and program.words) or (wait and spec.array):  # bsub has no arguments for standard input
            return None
        if re.search(r"\$\{?LSB_", " ".join(program.words)):  # the job wrapper expands these
            return None
        defaults = [] if program.script else [NativeOption("-J", plain_job_name(program.name)), *spec.directives]
        options = self.overridden(self.overridden(defaults, spec.arguments), [NativeOption("-K")] * wait)
        return ["bsub", *(word for option in options for word in self.words(option))]

    def job_id(self, output: str) -> str | None:
        found: list[str] = re.findall(r"Job <([0-9]+)> is submitted", output)
        return found[-1] if found else None

    def announce(self, native_id: str, spec: JobSpec, name: str) -> str:
        queue = f"queue <{spec.queue.split()[0]}>" if spec.queue and spec.queue.strip() else "default queue <normal>"
        return f"Job <{native_id}> is submitted to {queue}."


def begin_time(moment: int | None) -> str | None:
    """A time that has passed is left out, since bsub would take it for next year's."""
    if moment is None or moment <= time.time():
        return None
    year = "%Y:" * (moment > time.time() + _NEEDS_NO_YEAR_S)
    return time.strftime(f"{year}%m:%d:%H:%M", time.localtime(divided(moment, 60) * 60))


def plain_job_name(name: str) -> str:
    """Brackets would make an array, and control characters would break bjobs' lines."""
    return re.sub(r"[\[\]\x00-\x1f\x7f]", "_", name)[:200] or "job"


DIALECT = Lsf()
