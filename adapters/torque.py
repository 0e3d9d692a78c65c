"""Torque, by its commands, under pbs_sched, Maui or Moab.

Many jobs are submitted as one array. In model ii a job depends on one gate job that does not exist (depend=on:1),
so that the server itself holds it and nothing can vanish. The station strikes that dependency from admitted jobs.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from samrm_bs.batch.commands import IDS_PER_CALL, Commands
from samrm_bs.batch.interface import BatchError, Context, Finding, GatePool, Opening, Refused, Submission
from samrm_bs.batch.programs import native_program
from samrm_bs.jobspec.dialects.torque import DIALECT
from samrm_bs.jobspec.model import JobSpec, NativeOption

from .pbs_family import ABILITIES, PHRASES, PbsFamilyAdapter, mom_hooks, user_name
from .pbs_queue import Codes, Record, arguments_of, is_waiting, parse_xml, tag_of

GATES, LARGEST_ARRAY = 1000, 1000  # a gate is only a name
_SHUT, _OPEN = "on:1", "on"
_LIMITS = {-10: "memory", -11: "walltime", -12: "cput"}


class TorqueAdapter(PbsFamilyAdapter):
    abilities = replace(ABILITIES, dialect="torque", bulk_shares_id=True, single_job_variables={"PBS_ARRAYID": None})
    hooks = mom_hooks("/var/spool/torque")
    names_jobs = True
    dialect = DIALECT
    codes = Codes(
        "Torque",
        dict.fromkeys((-1, -2, -8, -9), "that it could not be started")
        | {status: f"that it exceeded its {limit}" for status, limit in _LIMITS.items()},
    )
    not_for_each_job: ClassVar[set[str]] = {"-b", "-F", "-t"}
    list_live = ("-f", "-x", "-c", "-t", "-u")
    list_named = ("-f", "-x")
    list_server = ("-B", "-f", "-1")

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        home = _home(env) if native_program("pbsnodes", env) else None
        return home is not None and (bool(env.get("PBS_DEFAULT")) or os.path.exists(f"{home}/server_name"))

    def review(self, spec: JobSpec) -> list[str]:
        depend = DIALECT.settled(spec.directives, spec.arguments).get("-W depend", "")
        if self.settings.model == "ii" and re.search(r"(^|,)on\b", depend):
            raise Refused(f"-W depend={depend} cannot be used in model ii, whose gates are such dependencies")
        return []

    def parse(self, output: str) -> list[Record]:
        return parse_xml(output)

    def most_at_once(self, submission: Submission) -> int:
        spec = submission.spec
        waits = submission.gate or (spec.is_dependent and not submission.project_has_run)
        return 1 if waits or spec.mail_events or not submission.log_folder else LARGEST_ARRAY

    def job_facts(self, submission: Submission) -> tuple[str, str]:
        if submission.count == 1:
            return super().job_facts(submission)
        return "${PBS_JOBID%%[[]*}_$PBS_ARRAYID", "$PBS_ARRAYID"

    def unused_output(self, submission: Submission) -> str:
        # Each job of an array gets its index added to the name, even to that of /dev/null.
        return os.devnull if submission.count == 1 else f"{submission.script_path}.out"

    def own_options(self, submission: Submission, depend: str) -> list[NativeOption]:
        options = [NativeOption("-t", f"0-{submission.count - 1}")] * (submission.count > 1)
        if depend := ",".join(filter(None, [submission.gate and _SHUT, depend])):
            options.append(NativeOption("-W", f"depend={depend}"))
        return options + [NativeOption("-v", f"SAMRM_GATE={submission.gate}")] * bool(submission.gate)

    def examine(self) -> list[Finding]:
        server = self.server()
        text = "priority has an effect only if the scheduler is told so; holds and releases give the order"
        remedy = (
            "# for pbs_sched, in sched_priv/sched_config; then restart it\nsort_by: high_priority_first ALL\n"
            "# for Maui or Moab, in its configuration file\nUSERPRIOWEIGHT 1"
        )
        findings = [Finding("ok", f"Torque {server.get('pbs_version')}"), Finding("note", text, remedy)]
        if server.get("keep_completed") == "0":
            text = "Torque forgets ended jobs at once, so one that is killed outright is missed for 30 s"
            findings.append(Finding("note", text, 'qmgr -c "set server keep_completed = 300"'))
        return findings

    def list_gates(self) -> GatePool:
        server = self.server()
        entitled = f"{server.get('managers', '')},{server.get('operators', '')}".split(",")
        if user_name() not in (entry.partition("@")[0] for entry in entitled):
            raise Refused(f"model ii needs an operator's rights: {self.operator_line()}")
        return GatePool([f"{self.settings.gate_prefix}{number}" for number in range(GATES)], counts_cache=False)

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        return f"# as a Torque manager\n{self.operator_line()}"

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        everyones = parse_xml(self.commands.repeatable(["qstat", "-f", "-x", "-c"]))
        changes: dict[str, list[str]] = {_SHUT: [], _OPEN: []}
        for job in everyones:
            if is_waiting(job) and f" -v SAMRM_GATE={gate} " in arguments_of(job):
                depend = job.get("depend", "")
                # A server that restarts drops every dependency of an opened job, so the user's must be met first.
                may_start = opening is not None and tag_of(job) in opening.tags and "after" not in depend
                if may_start == (_SHUT in depend.split(",")):
                    changes[_OPEN if may_start else _SHUT].append(job["job_id"])
        for change, ids in changes.items():
            for first in range(0, len(ids), IDS_PER_CALL):
                ran = self.commands.lenient(["qalter", "-W", f"depend={change}", *ids[first : first + IDS_PER_CALL]])
                if "Unauthorized" in ran.errors:  # any other failure is of a job that has started or ended
                    raise Refused(f"Torque does not let us alter jobs; run: {self.operator_line()}")


def _home(env: Mapping[str, str]) -> str | None:
    """Only Torque's qstat knows this option. It asks no server."""
    try:
        about = Commands(PHRASES, 10, Context("/", env)).lenient(["qstat", "--about"])
    except BatchError:
        return None
    return next(iter(re.findall(r"HomeDir:\s+(\S+)", about.output + about.errors)), None)
