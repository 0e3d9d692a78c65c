"""The dialect of condor_submit."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects import htcondor_meaning, htcondor_surroundings
from samrm_bs.jobspec.dialects import htcondor_syntax as syntax
from samrm_bs.jobspec.dialects.base import Dialect, Origin, Surroundings, Untranslatable
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program, Script
from samrm_bs.jobspec.script import content_of, read_script

_NEVER_TOO_LATE = 10 * 365 * 86400  # a job that misses its deferral_time by more than the window is held


class HTCondor(Dialect):
    name = "htcondor"
    command = "condor_submit"
    option_for = htcondor_meaning.OPTION_FOR
    index_variable = None

    def evidence(self, script: Script) -> int:
        return 4 * syntax.is_submit_file(script)

    def options_follow(self, script: str) -> bool:
        with contextlib.suppress(SamError):
            return script == "-" or syntax.is_submit_file(read_script(script))
        return False

    def is_option(self, word: str) -> bool:
        return super().is_option(word) or bool(syntax.ASSIGNMENT.match(word) and not os.path.isfile(word))

    def take_options(self, words: deque[str]) -> list[NativeOption]:
        return [syntax.take_option(words)]

    def directive_lines(self, script: Script) -> Iterator[tuple[int, str]]:
        return syntax.statements(script) if syntax.is_submit_file(script) else iter(())

    def read_directive(self, text: str) -> list[NativeOption]:
        return [syntax.statement(text)]

    def program(self, options: list[NativeOption], rest: list[str]) -> Program | None:
        typed = {option.flag: option.value for option in options}
        if "-file" in typed:
            return Program(read_script(None if typed["-file"] == "-" else typed["-file"]), rest)
        if not rest and typed.keys() & {"-queue", "-interactive"}:  # the command line is the whole description
            return Program(Script("condor_submit", "universe = $(universe:vanilla)\n"), [])
        return None

    def describe(
        self, directives: list[NativeOption], arguments: list[NativeOption], env: Mapping[str, str]
    ) -> JobSpec:
        return htcondor_meaning.describe(directives, arguments)

    def surroundings(self, spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
        return htcondor_surroundings.surroundings(spec, program, origin)

    def code(self, spec: JobSpec, program: Program) -> str:
        executable, words = htcondor_surroundings.executable_of(spec)
        with contextlib.suppress(OSError):
            words += "\n" + os.fsdecode(content_of(executable)) if executable and os.path.isfile(executable) else ""
        return f"{super().code(spec, program)}\n{words}"

    def write(self, spec: JobSpec, site: Mapping[str, Any]) -> list[NativeOption]:
        queue_attribute, time_attribute = site.get("queue_attribute"), site.get("walltime_attribute")
        obstacles = {
            "queue": (spec.queue and not queue_attribute, "HTCondor has no queues, and queue_attribute is not set"),
            "nodes": ((spec.nodes or 1) > 1, "a job of the vanilla universe has one host"),
            "exclusive": (spec.exclusive, "each pool has its own way to ask for a whole host"),
            "dependencies": (spec.dependencies or spec.is_dependent, "HTCondor orders jobs only in a DAG"),
        }
        for field, (is_met, reason) in obstacles.items():
            if is_met:
                raise Untranslatable(field, reason)
        events = spec.mail_events
        values = {
            f"MY.{queue_attribute}": spec.queue and syntax.string(spec.queue),
            "accounting_group": spec.account and syntax.plain(spec.account),
            "request_cpus": spec.cpus,
            "request_memory": spec.memory_mib and f"{spec.memory_mib}MB",
            "request_gpus": spec.gpus,
            "allowed_job_duration": spec.walltime_s,
            f"MY.{time_attribute}": time_attribute and spec.walltime_s,
            "deferral_time": spec.begin_at,
            "deferral_window": spec.begin_at and _NEVER_TOO_LATE,
            "notify_user": spec.mail_to and syntax.plain(spec.mail_to),
            "notification": events and ("Always" if "begin" in events else "Complete" if "end" in events else "Error"),
        }
        return [NativeOption(key, str(value)) for key, value in values.items() if value]

    def words(self, option: NativeOption) -> list[str]:
        if not syntax.is_statement(option):
            return [option.flag] if option.value is None else [option.flag, option.value]
        return [f"{option.flag}{option.value}"] if option.flag.endswith("=") else ["-append", syntax.line(option)]

    def shown(self, option: NativeOption) -> str:
        return syntax.line(option) if syntax.is_statement(option) else super().shown(option)

    def native_command(self, spec: JobSpec, program: Program, path: str, wait: bool) -> list[str] | None:
        # HTCondor reads an executable only when its job starts, so a script or a command must be saved till then.
        if wait or program.script is None or not syntax.is_submit_file(program.script):
            return None
        if any(o.flag.endswith(syntax.QUEUE) and re.search(r"\s-$", o.value or "") for o in spec.options):
            return None  # its items were on standard input, and have been read
        options = (word for option in spec.arguments if option.flag != "-file" for word in self.words(option))
        return [self.command, "-file", path, *program.words, *options]

    def job_id(self, output: str) -> str | None:
        found = re.findall(r"(?m)(?:submitted to cluster |^\*\* Proc |^(?=[0-9.]+ - [0-9.]+$))([0-9]+)\.", output)
        return found[-1] if found else None

    def announce(self, native_id: str, spec: JobSpec, name: str) -> str:
        cluster = native_id.partition(".")[0]
        if spec.terse:
            return f"{cluster}.0 - {cluster}.0"
        return f"Submitting job(s).\n1 job(s) submitted to cluster {cluster}."


DIALECT = HTCondor()
