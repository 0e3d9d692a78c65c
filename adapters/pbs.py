"""OpenPBS and PBS Professional, by their commands.

In model ii a gate is a resource of which each job takes one, and the server's run limit on it is the count. A limit
always binds, whereas resources_available is ignored for a resource that the scheduler's own file does not list.
"""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

from samrm_bs.batch.interface import Down, Finding, GatePool, Opening, OwnSettings, Refused, Submission
from samrm_bs.jobspec.dialects.pbs import DIALECT, GPU_RESOURCE
from samrm_bs.jobspec.model import JobSpec, NativeOption

from .pbs_family import ABILITIES, PbsFamilyAdapter, mom_hooks
from .pbs_queue import Codes, Record, parse_text

CACHE_RESOURCE = "cache_gb"
_LIMITS = {-24: "ncpus", -25: "ncpus", -26: "vmem", -27: "mem", -28: "cput", -29: "walltime"}


class PbsSettings(OwnSettings):
    gpu_resource: str = GPU_RESOURCE


class PbsAdapter(PbsFamilyAdapter):
    abilities = replace(ABILITIES, dialect="pbs", forgets_cancelled=True)
    hooks = mom_hooks("$PBS_HOME")
    Settings = PbsSettings
    dialect = DIALECT
    codes = Codes(
        "PBS",
        dict.fromkeys((-1, -2, -10, -13, -17, -21, -23), "that it could not be started")
        | {status: f"that it exceeded its {limit}" for status, limit in _LIMITS.items()},
    )
    not_for_each_job: ClassVar[set[str]] = {"-J", "-W block", "-W max_run_subjobs"}
    # Not JSON, which a variable valued nan makes invalid, and which some versions cut short after one job.
    list_live = ("-f", "-w", "-u")
    list_named = ("-x", "-f", "-w")
    list_server = ("-B", "-f", "-w")

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        return bool(env.get("PBS_CONF_FILE")) or os.path.exists("/etc/pbs.conf")

    def review(self, spec: JobSpec) -> list[str]:
        if self.settings.model == "ii" and re.fullmatch("[MRS][0-9]+", (spec.queue or "").partition("@")[0]):
            raise Refused(f"-q {spec.queue} is a reservation, in which the gates of model ii do not bind")
        return []

    def parse(self, output: str) -> list[Record]:
        records = parse_text(output)
        if not records and re.search(r"(?m)^Job ID +Username", output):
            raise Down("this qstat answers -f -w -u with a table, which does not tell our jobs from others")
        return records

    def own_options(self, submission: Submission, depend: str) -> list[NativeOption]:
        options = [NativeOption("-f")]  # or qsub leaves a process behind, through which later calls go
        options += [NativeOption("-W", f"depend={depend}")] * bool(depend)
        if submission.gate:
            options.append(NativeOption("-l", f"{submission.gate}=1"))
            if submission.cache_bytes:
                options.append(NativeOption("-l", f"{CACHE_RESOURCE}={math.ceil(submission.cache_bytes / 1e9)}"))
        return options

    def examine(self) -> list[Finding]:
        server = self.server()
        findings = [Finding("ok", f"PBS {server.get('pbs_version')}")]
        if "job_priority" in server.get("job_sort_formula", ""):
            findings.append(Finding("ok", "priority has an effect"))
        else:
            text = "priority has no effect, unless sched_config sorts by it; holds and releases give the order"
            formula = " + ".join(filter(None, [server.get("job_sort_formula"), "job_priority"]))
            findings.append(Finding("note", text, f"""qmgr -c 'set server job_sort_formula = "{formula}"'"""))
        if server.get("job_history_enable") != "True":
            text = "PBS keeps no history, so a job that is killed outright is missed for 30 s, and no cause is known"
            findings.append(Finding("note", text, 'qmgr -c "set server job_history_enable = True"'))
        return findings

    def list_gates(self) -> GatePool:
        limited = [
            name.removeprefix("max_run_res.")
            for name, limits in self.server().items()
            if name.startswith("max_run_res.") and "[o:PBS_ALL=" in limits
        ]
        prefix = self.settings.gate_prefix
        gates = [prefix + name[len(prefix) :] for name in limited if re.fullmatch(f"{prefix.lower()}[0-9]+", name)]
        if not gates:
            raise Refused(f"model ii needs gates, one for each project at a time:\n{self.gate_setup(2, 1000)}")
        return GatePool(gates, CACHE_RESOURCE in limited)

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        limits = {CACHE_RESOURCE: cache_gb} | {f"{self.settings.gate_prefix}{number}": 0 for number in range(gates)}
        lines = (
            f"qmgr -c 'create resource {name} type=long'\nqmgr -c '{_limit(name, limits[name])}'" for name in limits
        )
        return "\n".join(["# as a PBS manager", *lines, self.operator_line()])

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        jobs = opening.jobs if opening else 0  # a gate with no limit would be wide open
        # A new limit starts no scheduling cycle. Asking for one must not undo an administrator's stop.
        kick = ",scheduling=True" if jobs and self.server().get("scheduling") == "True" else ""
        try:
            self.commands.repeatable(["qmgr", "-c", _limit(gate, jobs) + kick])
        except Refused as error:
            raise Refused(f"{error}; run: {self.operator_line()}" if "Unauthorized" in str(error) else error) from None


def _limit(resource: str, amount: int) -> str:
    return f'set server max_run_res.{resource}="[o:PBS_ALL={amount}]"'
