"""HTCondor, by its Python bindings.

A job's tag is an attribute of its ClassAd, and many jobs are submitted as one cluster. In model ii a job requires
an attribute of its own, which the station sets when it can feed that job.
"""

import getpass
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta

from samrm_bs import places
from samrm_bs.batch.commands import in_calls
from samrm_bs.batch.interface import (
    Abilities,
    Adapter,
    BatchError,
    Context,
    Down,
    Finding,
    GatePool,
    Gates,
    JobStatus,
    Opening,
    OwnSettings,
    Refused,
    SiteHooks,
    Submission,
)
from samrm_bs.batch.library import told
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.dialects.htcondor_keys import command_of
from samrm_bs.jobspec.dialects.htcondor_queue import statements_before
from samrm_bs.jobspec.dialects.htcondor_syntax import as_file
from samrm_bs.jobspec.model import JobSpec

from .htcondor_calls import bindings
from .htcondor_child import POOL_VARIABLE, SCHEDD_VARIABLE
from .htcondor_job import (
    CACHE_LIMIT,
    GATE,
    OVERRULED,
    READY,
    TAG,
    UID,
    Description,
    job_description,
    script,
    script_path,
)
from .htcondor_queue import ATTRIBUTES, IDLE, IS_OUR_HOLD, among, native_id, statuses

GATES, LARGEST_CLUSTER = 1000, 5000  # a gate is only a name
_CONFIGURATIONS = ("/etc/condor/condor_config", "/usr/local/etc/condor_config", "~condor/condor_config")
_CREDENTIALS = ("X509_USER_PROXY", "X509_CERT_DIR", "KRB5CCNAME", "BEARER_TOKEN_FILE", "XDG_RUNTIME_DIR")
_AS_WE_DO = ("false", "on_exit")  # values of overruled commands
Attribute = Annotated[str, Meta(pattern=r"\A[A-Za-z_][A-Za-z0-9_]*\Z")]


class HTCondorSettings(OwnSettings):
    worker_python: Annotated[str, Meta(min_length=1)] = "python3"
    queue_attribute: Attribute | None = None  # takes the queue of a translated job
    walltime_attribute: Attribute | None = None


class HTCondorAdapter(Adapter, Gates):
    abilities = Abilities(
        dialect="htcondor",
        models=("i", "ii"),
        connection_variables=("CONDOR_CONFIG", SCHEDD_VARIABLE, POOL_VARIABLE, *_CREDENTIALS),
        lowers_priority=True,
        bulk_shares_id=True,
        worker_python="python3",
    )
    hooks = SiteHooks(
        "$(sed -n 's/^ClusterId *= *//p')",  # the job's ClassAd is on standard input
        "$(id -u)",
        "# Add to the workers' configuration, and run condor_reconfig:\nSTARTER_DEFAULT_JOB_HOOK_KEYWORD = SAMRM\n"
        "SAMRM_HOOK_PREPARE_JOB = {prologue}\nSAMRM_HOOK_JOB_EXIT = {epilogue}",
        runs_as_user=True,
        epilogue_waits=True,
    )
    Settings = HTCondorSettings
    names_jobs = True

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._bindings = bindings(env, settings.timeout)
        self._has_tried_gate = False

    @classmethod
    def abilities_with(cls, settings: BatchSettings) -> Abilities:
        return replace(cls.abilities, worker_python=settings.own_as(HTCondorSettings).worker_python)

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        if named := env.get("CONDOR_CONFIG"):
            return named != os.devnull  # as programs leave it that have imported the bindings with no pool
        return any(os.path.isfile(os.path.expanduser(path)) for path in _CONFIGURATIONS)

    @classmethod
    def connection(cls, settings: BatchSettings, spec: JobSpec, env: Mapping[str, str]) -> dict[str, str]:
        knobs = {name: value for name, value in env.items() if name.upper().startswith("_CONDOR_")}
        variables = {"-name": SCHEDD_VARIABLE, "-pool": POOL_VARIABLE}
        named = {variables[o.flag]: o.value for o in spec.arguments if o.flag in variables and o.value}
        return knobs | super().connection(settings, spec, env) | named

    def review(self, spec: JobSpec) -> list[str]:
        if self.settings.model == "ii" and spec.has("-name", "-pool"):
            raise Refused("-name and -pool cannot be used in model ii, where the station sets gates in its own schedd")
        given = {command_of(o.flag.rstrip("=")): (o.value or "").lower() for o in spec.options}
        overruled = [key for key in OVERRULED if key in given and given[key] not in _AS_WE_DO]
        notices = [f"{key} has no effect in a project: {OVERRULED[key]}" for key in overruled]
        return notices + ["HTCondor sends no mail when a job begins"] * ("begin" in spec.mail_events)

    def most_at_once(self, submission: Submission) -> int:
        return LARGEST_CLUSTER

    def submit(self, submission: Submission) -> list[str]:
        job = self._described(submission)
        places.write_whole(script_path(submission), script(submission), 0o700)
        cluster = self._submit(job, submission)
        return [f"{cluster}.{process}" for process in range(submission.count)]

    def try_out(self, submission: Submission) -> None:
        self._probe(submission)

    def _probe(self, submission: Submission) -> dict[str, Any]:
        """Return a job as the schedd takes it. It is held, has no tag and writes to no log."""
        job = self._described(replace(submission, held=True, count=1))
        job.drop("log", f"MY.{TAG}", f"MY.{GATE}", "notification")
        job.set("executable", "/bin/sh")
        job.set("periodic_remove", "time() - QDate > 600")  # should we not live to remove it
        constraint = f"ClusterId == {self._submit(job, submission)}"
        ads = self._bindings.repeatable("query", constraint=constraint, attributes=["Requirements"], mine=True)
        self._bindings.repeatable("act", action="Remove", constraint=constraint)
        return dict(ads[0]) if ads else {}

    def _described(self, submission: Submission) -> Description:
        specs = (spec for spec in (submission.stands_for, submission.spec) if spec)
        text = "".join(dict.fromkeys(as_file(statements_before(spec.directives, spec.arguments)) for spec in specs))
        try:
            macros = self._bindings.repeatable("read", text=text, context=told(submission.context))
        except Down as error:
            raise Down(str(error)) from None  # nothing has been sent, so nothing is unclear
        return job_description(submission, macros)

    def _submit(self, job: Description, submission: Submission) -> int:
        macros = {key: value for key, value in job.macros.items() if value}
        return int(
            self._bindings.once("submit", macros=macros, count=submission.count, context=told(submission.context))
        )

    def poll(self) -> list[JobStatus]:
        # A queue super user is shown everybody's jobs.
        ads = self._bindings.repeatable("query", constraint=_mine(), attributes=ATTRIBUTES, mine=True)
        return statuses(ads, in_queue=True)

    def history(self, missing: Mapping[str, str], since: float) -> list[JobStatus]:
        until, found = f"EnteredCurrentStatus < {int(since)} && JobStatus == 4", []
        for some in in_calls(list(missing)):
            constraint = f"{_mine()} && {among(some)}"
            found += self._bindings.repeatable(
                "history", constraint=constraint, attributes=ATTRIBUTES, most=len(some), until=until
            )
        return statuses(found, in_queue=False)

    def release(self, native_ids: Sequence[str]) -> None:
        self._act("Release", native_ids, IS_OUR_HOLD)

    def hold(self, native_ids: Sequence[str]) -> None:
        self._act("Hold", native_ids, f"JobStatus == {IDLE}")

    def cancel(self, native_ids: Sequence[str]) -> None:
        self._act("Remove", native_ids, "JobStatus != 3")

    def _act(self, action: str, native_ids: Sequence[str], condition: str) -> None:
        for some in in_calls(native_ids):
            constraint = f"{_mine()} && {condition} && {among(some)}"
            if denied := self._bindings.repeatable("act", action=action, constraint=constraint):
                raise Refused(f"HTCondor denies this user the right to {action.lower()} {denied} jobs")

    def examine(self) -> list[Finding]:
        schedd, own = self._bindings.repeatable("version")
        findings = [
            Finding("ok", f"HTCondor {schedd}, by bindings {own}"),
            Finding("note", "priority orders one user's jobs only; holds and gates give the order between users"),
        ]
        if self.settings.model == "ii":
            user, listed = getpass.getuser(), self._setting("Schedd", "QUEUE_SUPER_USERS") or ""
            if user not in [name.partition("@")[0] for name in listed.replace(",", " ").split()]:
                text = f"{user} is no queue super user, so a station of theirs can open gates for their own jobs only"
                findings.append(Finding("note", text, _rights()))
        return findings

    def _setting(self, daemon: str, name: str) -> str | None:
        try:
            value: str | None = self._bindings.once("setting", daemon=daemon, name=name)
        except BatchError:  # not every pool lets it be read
            return None
        return value

    def list_gates(self) -> GatePool:
        gates = [f"{self.settings.gate_prefix}{number}" for number in range(GATES)]
        if not self._has_tried_gate:
            # This also gives the station its user record, without which a schedd refuses even a queue super user.
            spec, context = JobSpec(dialect="htcondor"), Context("/", self.env)
            trial = Submission(script_path="samrm-0-0", body="", name="samrm", spec=spec, context=context, held=True)
            if READY not in str(self._probe(replace(trial, gate=gates[-1])).get("Requirements")):
                keep = "SET Requirements ($(MY.Requirements)) && (...)"
                raise Refused(f"a job transform takes {READY} out of Requirements; make it add to them: {keep}")
            self._has_tried_gate = True
        return GatePool(gates, self._setting("Negotiator", f"{CACHE_LIMIT.upper()}_LIMIT") is not None)

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        return (
            f"{_rights()}\nPROTECTED_JOB_ATTRS = $(PROTECTED_JOB_ATTRS) {READY}\n"
            f"# on the central manager, if cache space is to be counted\n{CACHE_LIMIT.upper()}_LIMIT = {cache_gb}"
        )

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        wanted, refusal = set(opening.tags if opening else ()), None
        for _ in range(3):  # an edit fails also when its jobs have just started or gone, so its effect is checked
            constraint = f'{GATE} =?= "{gate}" && (JobStatus == {IDLE} || {IS_OUR_HOLD})'
            ads = self._bindings.repeatable("query", constraint=constraint, attributes=ATTRIBUTES, mine=False)
            wrong = [ad for ad in ads if (ad.get(READY) is True) != (ad.get(TAG) in wanted)]
            if not wrong:
                return
            for is_ready in (False, True):
                for some in in_calls([native_id(ad) for ad in wrong if (ad.get(TAG) in wanted) == is_ready]):
                    try:
                        self._bindings.once("edit", constraint=among(some), attribute=READY, value=str(is_ready))
                    except Refused as error:
                        refusal = error
        raise Refused(f"cannot set {READY} on waiting jobs ({refusal}); add {_rights().partition(chr(10))[2]}")


def _rights() -> str:
    where = "# in the schedd's configuration, with the name of the station's user; then run: condor_reconfig"
    return f"{where}\nQUEUE_SUPER_USERS = $(QUEUE_SUPER_USERS) STATION_USER"


def _mine() -> str:
    return f"{UID} =?= {os.getuid()}"
