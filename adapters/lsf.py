"""IBM LSF and volclava, by their commands.

A job's tag is the file name of the script that its command runs, which leaves its name and description to the user.
Many jobs are submitted as one array.
"""

import contextlib
import os
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from samrm_bs import places
from samrm_bs.batch.commands import IDS_PER_CALL, Commands, Phrases, new_id, runs_of
from samrm_bs.batch.interface import (
    Abilities,
    Adapter,
    Context,
    Down,
    Finding,
    GatePool,
    Gates,
    JobStatus,
    Opening,
    Refused,
    SiteHooks,
    Submission,
)
from samrm_bs.config import BatchSettings
from samrm_bs.errors import one_line
from samrm_bs.jobspec.dialects.lsf import DIALECT
from samrm_bs.jobspec.dialects.lsf_resources import conf_path
from samrm_bs.jobspec.model import JobSpec

from .lsf_gates import ElimGates
from .lsf_listing import Record, job_status, parse_history, records
from .lsf_site import LsfSettings, Site
from .lsf_submission import ONE_TRY, bsub_call, unchecked_for

LARGEST_ARRAY = 1000  # LSF's default MAX_JOB_ARRAY_SIZE
PHRASES = Phrases(
    busy=r"[Pp]ending job.* threshold|Queue has been closed|reached its job limit|cannot fork",
    down=(
        r"Connection refused by server|Timeout on connect|Server is not connected|LIM is down|LSF is down"
        r"|Cannot connect to LSF|not responding|Cannot locate master|try later|Unable to open file lsf\.conf"
    ),
    unclear=r"Communication time ?out|XDR|LSF library call: (?!LIM is down|Cannot locate)|Internal library",
)
_NOTHING_TO_LIST = r"No (\w+ )*job found|is not found"


class LsfAdapter(Adapter, Gates):
    abilities = Abilities(
        dialect="lsf",
        models=("i", "ii"),
        commands=("bsub", "bjobs", "bstop", "bresume", "bkill", "bhist", "bparams", "lsid"),
        connection_variables=("LSF_ENVDIR", "LSF_SERVERDIR", "LSF_BINDIR", "LSF_LIBDIR", "LSF_UNIT_FOR_LIMITS"),
        spools_logs=True,
        lowers_priority=True,
        bulk_shares_id=True,
        single_job_variables={"LSB_JOBINDEX": "0", "LSB_JOBINDEX_END": None, "LSB_JOBINDEX_STEP": None},
        list_hosts="printf '%s %s\\n' $LSB_MCPU_HOSTS | cut -d ' ' -f 1",
    )
    hooks = SiteHooks(
        "$LSB_JOBID",
        "${LSFUSER:-$(id -u)}",
        "# Add to each queue in lsb.queues, or call them from the scripts that you have; then run: badmin reconfig\n"
        "PRE_EXEC = {prologue}\nPOST_EXEC = {epilogue}",
        runs_as_user=True,
    )
    Settings = LsfSettings

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._own = settings.own_as(LsfSettings)
        self._commands = Commands(PHRASES, settings.timeout, Context("/", {**env, **ONE_TRY}))
        self._site = Site(self._own, env, self._commands)
        folder = self._own.gate_dir or os.path.join(os.path.dirname(conf_path(env)), "samrm-gates")
        self._gates = ElimGates(folder, settings.gate_prefix, self._commands)
        self._just_stopped: set[str] = set()

    @classmethod
    def abilities_with(cls, settings: BatchSettings) -> Abilities:
        return replace(cls.abilities, reserved_exit_codes=settings.own_as(LsfSettings).requeue_exit_values)

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        return bool(env.get("LSF_ENVDIR")) or os.path.exists(conf_path(env))

    def review(self, spec: JobSpec) -> list[str]:
        return ["-Zs has no effect: the script is saved when it is submitted"] * spec.has("-Zs")

    def try_out(self, submission: Submission) -> None:
        """bsub checks a held job as it does any other."""

    def most_at_once(self, submission: Submission) -> int:
        spec = submission.spec
        names_jobs = (o.flag in ("-cwd", "-outdir", "-i", "-is", "-f") and "%" in (o.value or "") for o in spec.options)
        return 1 if spec.mail_events or any(names_jobs) else LARGEST_ARRAY

    def submit(self, submission: Submission) -> list[str]:
        command, context, script = bsub_call(submission, self._site)
        places.write_whole(submission.script_path, script)
        output = self._commands.once(command, context)
        number = new_id(DIALECT.job_id(output), output)
        if submission.held and (seconds := unchecked_for(submission, self._site)):
            time.sleep(seconds)
            with contextlib.suppress(Down):  # the next poll shows that it is not held
                self._commands.for_jobs(["bstop"], [number])
        return [f"{number}[{index + 1}]" for index in range(submission.count)] if submission.count > 1 else [number]

    def poll(self) -> list[JobStatus]:
        listed = self._listed("-a")
        self._thaw(listed)
        return [job_status(record.tag, record) for record in listed if record.tag]

    def _listed(self, *options: str) -> list[Record]:
        ran = self._commands.lenient(["bjobs", "-UF", *options])
        if ran.code and not re.search(_NOTHING_TO_LIST, ran.errors + ran.output):
            raise Down(one_line(ran.errors) or f"bjobs exited with {ran.code}")
        return list(records(ran.output))

    def history(self, missing: Mapping[str, str], since: float) -> list[JobStatus]:
        ids = list(missing)[:IDS_PER_CALL]
        output = self._commands.lenient(["bhist", "-l", "-n", "2", *in_ranges(ids)]).output if ids else ""
        return [status for status in parse_history(output) if missing.get(status.native_id) == status.tag]

    def release(self, native_ids: Sequence[str]) -> None:
        self._commands.for_jobs(["bresume"], in_ranges(native_ids))

    def hold(self, native_ids: Sequence[str]) -> None:
        """bstop freezes a job that runs. One that starts between these two calls is thawed by the next poll."""
        listed = self._listed("-p") if native_ids else []
        waiting = {record.native_id for record in listed if record.state == "PEND"}.intersection(native_ids)
        self._just_stopped |= waiting
        self._commands.for_jobs(["bstop"], in_ranges(sorted(waiting)))

    def _thaw(self, listed: list[Record]) -> None:
        states = {record.native_id: record.state for record in listed if record.native_id in self._just_stopped}
        self.release([native_id for native_id, state in states.items() if state == "USUSP"])
        self._just_stopped -= {native_id for native_id, state in states.items() if state not in ("PEND", "RUN")}

    def cancel(self, native_ids: Sequence[str]) -> None:
        self._commands.for_jobs(["bkill"], in_ranges(native_ids))

    def examine(self) -> list[Finding]:
        site = self._site
        findings = [Finding("ok", site.product), Finding("ok", "priority has an effect")]
        if site.default_priority is None:
            text = "users have no priorities; holds and releases give the order"
            findings[1] = Finding("note", text, "# in lsb.params; then run: badmin reconfig\nMAX_USER_PRIORITY = 100")
        try:
            site.requirement("rusage[mem=1GB/host]", JobSpec(dialect="lsf", cpus=2))
        except Refused as error:
            findings.append(Finding("fault", str(error), '# in [batch.NAME]\nmemory_unit = "MB"\nreserve_per = "host"'))
        listed = " ".join(re.findall("REQUEUE_EXIT_VALUES:(.*)", self._commands.repeatable(["bqueues", "-l"])))
        codes = {int(code) for code in re.findall(r"(?<![~0-9])[0-9]+", listed)}
        if codes - set(self._own.requeue_exit_values):
            remedy = f"# in [batch.NAME]\nrequeue_exit_values = {sorted(codes.union(self._own.requeue_exit_values))}"
            findings.append(Finding("note", "some queues run a job again for its exit code", remedy))
        return findings

    def list_gates(self) -> GatePool:
        return self._gates.pool()

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        self._gates.set(gate, opening)

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        return self._gates.setup(gates, cache_gb)


def in_ranges(ids: Sequence[str]) -> list[str]:
    """Name each run of an array's elements at once."""
    indexes = defaultdict(list)
    for number, _, index in (native_id.rstrip("]").partition("[") for native_id in ids if "[" in native_id):
        indexes[number].append(int(index))
    runs = (f"{number}[{first}-{last}]" for number, some in indexes.items() for first, last in runs_of(some))
    return [*(native_id for native_id in ids if "[" not in native_id), *runs]
