"""Any batch system that has a DRMAA 1 library, by the drmaa package.

DRMAA can neither list jobs nor advertise resources. For Grid Engine its own adapter does both, where the commands
exist. Otherwise we keep a register of our jobs, and ask the library after each.
"""

import hashlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from samrm_bs import places
from samrm_bs.batch.commands import NEVER, Phrases, in_calls
from samrm_bs.batch.interface import (
    Abilities,
    Adapter,
    Busy,
    Finding,
    GatePool,
    Gates,
    JobStatus,
    Opening,
    Refused,
    Submission,
)
from samrm_bs.batch.library import told
from samrm_bs.batch.programs import native_program
from samrm_bs.config import BatchSettings
from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects.sge import SiteNames
from samrm_bs.jobspec.dialects.sge_syntax import DEBIAN_ROOT
from samrm_bs.jobspec.dialects.values import clock_time
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.jobspec.translation import typed_for

from . import drmaa_job, sge
from .drmaa_register import Register
from .drmaa_session import Session, grid_engine_library

IDS_PER_REQUEST = 100  # so that a release need not wait for the end of a long poll
_OF_SGE = sge.SgeAdapter.abilities
_CONNECTION = (
    *_OF_SGE.connection_variables,
    *("DRMAA_LIBRARY_PATH", "LD_PRELOAD", "GLIBC_TUNABLES", "SLURM_CONF", "CONDOR_CONFIG", "LSF_ENVDIR"),
    *("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER"),
)
_WAITING: dict[str, Literal["held", "queued"]] = {
    "user_on_hold": "held",
    "user_system_on_hold": "held",
    "system_on_hold": "queued",
    "queued_active": "queued",
}


class DrmaaSettings(SiteNames, kw_only=True):
    dialect: Literal["sge", "slurm", "pbs", "torque", "lsf"] | None = None  # of the native specification
    library: str | None = None
    native_specification: str = ""  # before each job's own


class DrmaaAdapter(Adapter, Gates):
    abilities = Abilities(dialect=None, connection_variables=_CONNECTION)
    Settings = DrmaaSettings

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._own = settings.own_as(DrmaaSettings)
        self._is_sge = self._own.dialect == "sge"
        self._sge = sge.SgeAdapter(settings, env, state_dir)
        self._borrows = self._is_sge and all(native_program(command, env) for command in ("qstat", "qacct"))
        self._defaults = {"SGE_ROOT": DEBIAN_ROOT} if self._sge.is_configured(env) else {}
        library = self._own.library or env.get("DRMAA_LIBRARY_PATH")
        if not library and self._own.dialect in ("sge", None):
            library = grid_engine_library(env) if self._is_sge or self._defaults else None
        cluster = hashlib.sha256(repr([library, *map(env.get, _CONNECTION)]).encode()).hexdigest()[:12]
        self._register = Register(os.path.join(state_dir, f"drmaa-{cluster}"))
        self._session = Session(
            {**self._defaults, **env, **({"DRMAA_LIBRARY_PATH": library} if library else {})},
            settings.timeout,
            self._register.path("session", "contact"),
            sge.PHRASES if self._is_sge else Phrases(NEVER, NEVER, NEVER),
        )

    @classmethod
    def abilities_with(cls, settings: BatchSettings) -> Abilities:
        dialect = settings.own_as(DrmaaSettings).dialect
        like = _OF_SGE if dialect == "sge" else cls.abilities
        return replace(like, dialect=dialect, commands=(), connection_variables=_CONNECTION)

    def review(self, spec: JobSpec) -> list[str]:
        if self._own.dialect is None:
            fields = [field for field in drmaa_job.NEED_A_DIALECT if getattr(spec, field)]
            fields += [field for field in ("cpus", "nodes") if (getattr(spec, field) or 1) > 1]
            fields += ["walltime_s"] if spec.walltime_s and not self._session.call("limits_time") else []
            if asked := [*(option for field in fields for option in typed_for(spec, field)), *spec.unportable]:
                raise SamError(f"DRMAA has no attribute for {asked[0]!r}; it needs a dialect in the [batch] section")
        return []

    def most_at_once(self, submission: Submission) -> int:
        return self._sge.most_at_once(submission) if self._is_sge else 1  # DRMAA tells no task its index

    def try_out(self, submission: Submission) -> None:
        super().try_out(replace(submission, held=True))
        self._register.forget(submission.tags)

    def submit(self, submission: Submission) -> list[str]:
        tag, register = submission.tag, self._register
        known = replace(submission, body=register.self_report(tag) + submission.body)
        template = (
            drmaa_job.for_grid_engine(known) if self._is_sge else drmaa_job.for_any_system(known, self._own.dialect)
        )
        specification = f"{self._own.native_specification} {drmaa_job.native_specification(template.words)}".strip()
        attributes = template.attributes | ({"nativeSpecification": specification} if specification else {})
        if self._own.dialect is None and submission.spec.walltime_s and self._session.call("limits_time"):
            attributes["hardWallclockTimeLimit"] = clock_time(submission.spec.walltime_s)
        attributes["jobSubmissionState"] = "drmaa_hold" if submission.held else "drmaa_active"
        attributes["remoteCommand"] = register.path(tag, "sh")
        os.makedirs(register.folder, 0o700, exist_ok=True)
        register.forget(submission.tags)
        places.write_whole(attributes["remoteCommand"], template.script, 0o700)
        context = replace(submission.context, env={**self._defaults, **submission.context.env})
        where = {"ids_path": register.path(tag, "ids"), "context": told(context)}
        try:
            return list(self._session.call("submit", attributes=attributes, count=submission.count, **where))
        except (Refused, Busy):
            register.forget([tag])
            raise

    def poll(self) -> list[JobStatus]:
        submissions = self._register.submissions()
        known = {tag: native_id for ids in submissions.values() for tag, native_id in ids.items()}
        statuses = self._sge.poll() if self._borrows else self._ask_after(known)
        self._register.tidy(submissions, {status.tag for status in statuses if status.state != "ended"})
        return statuses

    def _ask_after(self, known: dict[str, str]) -> list[JobStatus]:
        statuses = self._register.endings()
        # Where an id was used again, the later job has it.
        live = {known[tag]: tag for tag in sorted(known.keys() - statuses.keys(), key=lambda tag: (len(tag), tag))}
        for ids in in_calls(list(live), IDS_PER_REQUEST):
            for native_id, (state, how, by_itself) in self._session.call("states", ids=ids).items():
                tag = live[native_id]
                if state == "ended":
                    statuses[tag] = JobStatus(tag, native_id, "ended", f"DRMAA reports {how}", by_itself=by_itself)
                    self._register.note_end(statuses[tag])
                else:  # which includes a state that the library cannot determine
                    statuses[tag] = JobStatus(tag, native_id, _WAITING.get(state, "running"))
        return list(statuses.values())

    def history(self, missing: Mapping[str, str], since: float) -> list[JobStatus]:
        if not self._borrows:
            return []
        # Grid Engine drops a DRMAA job that it cannot start, and its accounting finds jobs by their start.
        found = self._sge.history(missing, since)
        wanted = set(missing.items()) - {(status.native_id, status.tag) for status in found}
        ours = [ids.items() for ids in self._register.submissions().values()]
        left = {tag: native_id for ids in ours for tag, native_id in ids if (native_id, tag) in wanted}
        return found + [status for status in self._ask_after(left) if status.tag in left and status.state == "ended"]

    def release(self, native_ids: Sequence[str]) -> None:
        self._control("release", native_ids)
        self._sge.note_released(native_ids if self._borrows else ())

    def hold(self, native_ids: Sequence[str]) -> None:
        self._control("hold", native_ids)

    def cancel(self, native_ids: Sequence[str]) -> None:
        self._control("terminate", native_ids)

    def _control(self, action: str, native_ids: Sequence[str]) -> None:
        for ids in in_calls(native_ids, IDS_PER_REQUEST):
            self._session.call("control", action=action, ids=ids)

    def examine(self) -> list[Finding]:
        library = Finding("ok", f"a DRMAA library for {self._session.system()}")
        if self._borrows:
            return [library, *self._sge.examine()[1:]]
        return [library, Finding("note", "each poll asks after every job, since DRMAA cannot list them")]

    def list_gates(self) -> GatePool:
        return self._sge.list_gates()

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        self._sge.set_gate(gate, opening)

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        return self._sge.gate_setup(gates, cache_gb)
