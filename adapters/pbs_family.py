"""What the adapters for PBS and Torque have in common. A job's tag is the file name of its script."""

import os
import pwd
import re
import shlex
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

from samrm_bs import places
from samrm_bs.batch.commands import IDS_PER_CALL, Commands, Phrases, Ran, new_id
from samrm_bs.batch.interface import Abilities, Adapter, Context, Gates, JobStatus, Refused, SiteHooks, Submission
from samrm_bs.batch.tags import number_in
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.dialects.pbs_family import DEPENDENCY, PbsFamily
from samrm_bs.jobspec.dialects.pbs_surroundings import job_name
from samrm_bs.jobspec.dialects.pbs_syntax import directive, without
from samrm_bs.jobspec.model import Dependency, JobSpec, NativeOption

from .pbs_queue import Codes, Record, has_ended, parse_text, statuses

PRIORITY_FOR_EACH_STEP, LOWEST_PRIORITY = 100, -1023
PHRASES = Phrases(
    busy=r"Maximum number of jobs|would exceed|Queue is not enabled|too busy",
    down=r"(?i)cannot connect|Couldn't connect|could not connect|No free connections|shutting down|d credential",
    unclear=r"(?i)end of file|protocol error|Premature end|Time out|Communication failure|Connection reset",
)
ABILITIES = Abilities(
    dialect=None,
    models=("i", "ii"),
    commands=("qsub", "qstat", "qhold", "qrls", "qdel"),
    connection_variables=("PBS_CONF_FILE", "PBS_DEFAULT", "PBS_SERVER", "KRB5CCNAME"),
    spools_logs=True,
    lowers_priority=True,
    list_hosts='cat "$PBS_NODEFILE"',
)
# What these ask for is done for the project as a whole or by the wrapper, or would hide the answer from us.
_NOT_FOR_EACH_JOB = {"-C", "-h", "-V", "-z"}
_STREAMS = {"-e", "-j", "-k", "-o", "-R"}


def mom_hooks(home: str) -> SiteHooks:
    lines = (f"install -o root -m 500 {{{name}}} {home}/mom_priv/{name}" for name in ("prologue", "epilogue"))
    advice = '# On each node. If you have these scripts already, call ours from them with "$@".'
    return SiteHooks("$1", "$2", "\n".join([advice, *lines]))


def user_name() -> str:
    return pwd.getpwuid(os.getuid()).pw_name


class PbsFamilyAdapter(Adapter, Gates):
    dialect: ClassVar[PbsFamily]
    codes: ClassVar[Codes]
    not_for_each_job: ClassVar[set[str]]
    # qstat's options for the live jobs of a user, whose name follows; for jobs by id, ended or not; for the server.
    list_live: ClassVar[tuple[str, ...]]
    list_named: ClassVar[tuple[str, ...]]
    list_server: ClassVar[tuple[str, ...]]

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self.commands = Commands(PHRASES, settings.timeout, Context("/", env))

    @abstractmethod
    def parse(self, output: str) -> list[Record]: ...

    @abstractmethod
    def own_options(self, submission: Submission, depend: str) -> list[NativeOption]:
        """Return the options for the job's gate, its dependencies and whatever else only this system needs."""

    @classmethod
    def connection(cls, settings: BatchSettings, spec: JobSpec, env: Mapping[str, str]) -> dict[str, str]:
        server = (spec.queue or "").partition("@")[2]
        return super().connection(settings, spec, env) | ({"PBS_DEFAULT": server} if server else {})

    def submit(self, submission: Submission) -> list[str]:
        depend = self._dependencies(submission)
        try:
            return self._qsub(submission, depend)
        except Refused:
            if (now := self._dependencies(submission)) == depend:
                raise
            return self._qsub(submission, now)  # a job that it waits for has just ended

    def _qsub(self, submission: Submission, depend: str) -> list[str]:
        directives, arguments = self._options(submission)
        script = _redirected(submission).script(*self.job_facts(submission), "".join(map(directive, directives)))
        places.write_whole(submission.script_path, script)
        words = [w for option in arguments + self.own_options(submission, depend) for w in self.dialect.words(option)]
        env = {name: value for name, value in submission.context.env.items() if name != "PBS_DPREFIX"}
        output = self.commands.once(["qsub", *words, submission.script_path], replace(submission.context, env=env))
        native_id = new_id(self.dialect.job_id(output), output)
        return [native_id.replace("[]", f"[{index}]") for index in range(submission.count)]

    def job_facts(self, submission: Submission) -> tuple[str, str]:
        """Return shell code for the job's id, and for its place in a bulk submission."""
        return "${PBS_JOBID%%.*}", "0"

    def _options(self, submission: Submission) -> tuple[list[NativeOption], list[NativeOption]]:
        """Return the job's directives and arguments: our defaults, the user's options, and what we must have."""
        spec = submission.spec
        dropped = {*_NOT_FOR_EACH_JOB, *self.not_for_each_job, "-W depend"}
        dropped |= _STREAMS if submission.log_folder else set()
        dropped |= {"-a"} if submission.project_has_run else set()
        dropped |= {"-N"} if submission.stands_in else set()
        defaults = [NativeOption("-N", job_name(submission.name)), NativeOption("-r", "n")]
        if submission.steps_down:
            priority = max(LOWEST_PRIORITY, -submission.steps_down * PRIORITY_FOR_EACH_STEP)
            defaults.append(NativeOption("-p", str(priority)))
        ours = [NativeOption("-h")] * submission.held
        if submission.log_folder:
            ours += [NativeOption("-j", "oe"), NativeOption("-o", self.unused_output(submission))]
        if "j" in (mail := self.dialect.settled(spec.directives, spec.arguments).get("-m", "")):
            ours.append(NativeOption("-m", mail.replace("j", "") or "a"))  # j is taken for arrays only
            dropped.add("-m")
        return [*defaults, *without(spec.directives, dropped)], [*without(spec.arguments, dropped), *ours]

    def unused_output(self, submission: Submission) -> str:
        return os.devnull

    def _dependencies(self, submission: Submission) -> str:
        """Return the value of -W depend. We judge those on ended jobs, which Torque refuses or never releases."""
        spec = submission.spec
        typed = self.dialect.settled(spec.directives, spec.arguments).get("-W depend", "")
        if submission.project_has_run:
            return ""
        if not spec.dependencies or "[" in typed:
            return typed
        ran = self._look_up(list(dict.fromkeys(dependency.job for dependency in spec.dependencies)))
        parents = {number_in(record["job_id"]): record for record in self.parse(ran.output)}
        forgotten = re.findall("Unknown Job Id (?:Error )?([0-9]+)", ran.errors)
        if forgotten and not self._has_live_sibling(submission):
            raise Refused(f"job {forgotten[0]}, which it depends on, is unknown to {self.codes.system}")
        kept = (d for d in spec.dependencies if number_in(d.job) not in forgotten)
        unmet = (d for d in kept if not _is_met(d, parents.get(number_in(d.job))))
        return ",".join(f"{DEPENDENCY[dependency.after]}:{dependency.job}" for dependency in unmet)

    def _has_live_sibling(self, submission: Submission) -> bool:
        """A job of the same project that has outlived its dependency shows that this was met."""
        folder = os.path.dirname(submission.script_path)
        working = (status.tag for status in self.poll() if status.state != "ended" and "-p" not in status.tag)
        return any(os.path.exists(os.path.join(folder, tag)) for tag in working)

    def _look_up(self, native_ids: Sequence[str]) -> Ran:
        return self.commands.lenient(["qstat", *self.list_named, *native_ids])

    def poll(self) -> list[JobStatus]:
        return statuses(self.parse(self.commands.repeatable(["qstat", *self.list_live, user_name()])), self.codes)

    def history(self, missing: Mapping[str, str], since: float) -> list[JobStatus]:
        ids = list(missing)
        answers = (self._look_up(ids[first : first + IDS_PER_CALL]) for first in range(0, len(ids), IDS_PER_CALL))
        return statuses([job for ran in answers for job in self.parse(ran.output) if has_ended(job)], self.codes)

    def release(self, native_ids: Sequence[str]) -> None:
        self.commands.for_jobs(["qrls"], native_ids)

    def hold(self, native_ids: Sequence[str]) -> None:
        self.commands.for_jobs(["qhold"], native_ids)

    def cancel(self, native_ids: Sequence[str]) -> None:
        self.commands.for_jobs(["qdel"], native_ids)

    def server(self) -> Record:
        return next(iter(parse_text(self.commands.repeatable(["qstat", *self.list_server]))), {})

    def operator_line(self) -> str:
        return f'qmgr -c "set server operators += {user_name()}@{os.uname().nodename}"'


def _is_met(dependency: Dependency, parent: Record | None) -> bool:
    if parent is None or not has_ended(parent):
        return False
    if dependency.after == ("failure" if parent.get("exit_status") == "0" else "success"):
        outcome = "succeeded" if dependency.after == "failure" else "failed"
        raise Refused(f"it could never start, since job {dependency.job} has {outcome}")
    return True


def _redirected(submission: Submission) -> Submission:
    """Neither server can put an id into a file's name, and both would deliver the file only at the job's end."""
    if submission.log_folder is None:
        return submission
    line = f'exec >>{shlex.quote(submission.log_folder)}/"job-$samrm_id.log" 2>&1\n'
    return replace(submission, body=line + submission.body)
