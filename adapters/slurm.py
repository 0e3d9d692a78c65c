"""Slurm, by its commands.

A job's tag is the file name of its script, which leaves the job's name and comment to the user.
In model ii a gate is a license, and a license-only reservation withholds all but the allowed count.
"""

import contextlib
import math
import os
import pwd
import re
import shlex
import shutil
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from samrm_bs import places
from samrm_bs.batch.commands import Commands, Phrases
from samrm_bs.batch.interface import (
    Abilities,
    Adapter,
    Busy,
    Context,
    Down,
    Gates,
    JobStatus,
    Refused,
    Submission,
    Unclear,
)
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.model import JobSpec, NativeOption
from samrm_bs.jobspec.request import Program
from samrm_bs.jobspec.slurm_meaning import parse_time, settled
from samrm_bs.jobspec.slurm_syntax import quote_directive

CACHE_LICENSE = "cache_gb"
PHRASES = Phrases(
    busy=r"MaxSubmit|GrpSubmit|MaxJobCount|queue full|temporarily|submissions disabled|inactive or drain",
    down=r"Unable to contact|connect(ion)? failure|standby mode|authentication error|Munge|configuration source",
    unclear=r"timed out|Zero Bytes|Unexpected message|(send|receive) failure|Connection reset",
    retrying=r"retrying",
)
# What these ask for is done for the project as a whole, or would stop us from reading the answer.
_NOT_FOR_EACH_JOB = {"--array", "--hold", "--wait", "--quiet", "--parsable", "--test-only", "--output", "--error"}
_NOT_FOR_EACH_JOB_VARIABLES = {"SBATCH_ARRAY_INX", "SBATCH_WAIT", "SBATCH_OUTPUT", "SBATCH_ERROR"}
_ENDED_BY_ITSELF = {"COMPLETED", "FAILED", "OUT_OF_MEMORY", "TIMEOUT", "DEADLINE"}
_ENDED = _ENDED_BY_ITSELF | {"CANCELLED", "NODE_FAIL", "BOOT_FAIL", "PREEMPTED"}
_FIELDS = "JobID:|,State:|,exit_code:|,TimeLimit:|,Reason:|,Command:"
_ROW = re.compile(r"([0-9]+)\|([A-Z_]+)\|([0-9]+)\|([^|]*)\|(.*?)\|/.*/(samrm-[0-9a-f]+-[0-9]+)")


def parse_job_id(output: str) -> str:
    """Return ID or ID;CLUSTER, whatever banner or wording a site's sbatch adds."""
    pattern = r"^(?:Submitted batch job )?([0-9]+)(?:(?:;| on cluster )(\S+))?\s*$"
    found = re.findall(pattern, output, re.MULTILINE)
    if not found:
        raise Unclear(f"sbatch printed no job id: {output.strip()[-200:]!r}")
    return ";".join(filter(None, found[-1]))


def parse_queue(output: str) -> list[JobStatus]:
    jobs, cluster = [], ""
    for line in output.split("\n"):
        if line.startswith("CLUSTER: "):
            cluster = ";" + line.split()[-1]
        elif row := _ROW.fullmatch(line.strip()):
            number, state, status, limit, reason, tag = row.groups()
            jobs.append(_status(tag, number + cluster, state, int(status), limit, reason))
    return jobs


def _status(tag: str, native_id: str, state: str, status: int, limit: str, reason: str) -> JobStatus:
    if reason == "DependencyNeverSatisfied" or (state == "CANCELLED" and reason == "Dependency"):
        return JobStatus(tag, native_id, "ended" if state in _ENDED else "queued", reason, can_never_start=True)
    if state in _ENDED:
        detail = f"Slurm reports {state}"
        if status:
            detail += f", signal {status & 127}" if status & 127 else f", exit code {status >> 8}"
        return JobStatus(tag, native_id, "ended", detail, failed_by_itself=state in _ENDED_BY_ITSELF)
    seconds = parse_time(limit) if re.fullmatch("([0-9]{1,9}-)?[0-9]{1,9}(:[0-9]{2}){1,2}", limit) else None
    if state != "PENDING":
        return JobStatus(tag, native_id, "running", "", seconds)
    is_held = reason == "JobHeldUser"
    return JobStatus(tag, native_id, "held" if is_held else "queued", "" if is_held else reason, seconds)


class SlurmAdapter(Adapter, Gates):
    abilities = Abilities(default_jobs=100, models=("i", "ii"), job_id_variable="SLURM_JOB_ID")

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._commands = Commands(PHRASES, settings.timeout, Context("/", env))

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        if env.get("SLURM_CONF") or env.get("SLURM_CONF_SERVER") or os.path.exists("/etc/slurm/slurm.conf"):
            return True
        if not shutil.which("sbatch", path=env.get("PATH")):
            return False
        # The file may lie where Slurm was built to look, or the cluster may need none.
        try:
            Commands(PHRASES, 10, Context("/", env)).once(["scontrol", "ping"])
        except (Down, Refused) as error:
            return "configuration source" not in str(error)
        return True

    @classmethod
    def connection(cls, spec: JobSpec, env: Mapping[str, str]) -> dict[str, str]:
        # The user's SQUEUE_ and SCANCEL_ settings would hide jobs from us, so they are left out.
        names = ("PATH", "LD_LIBRARY_PATH", "HOME", "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
        kept = {name: env[name] for name in names if name in env}
        if clusters := settled(spec.directives, spec.arguments, env).get("--clusters"):
            kept["SLURM_CLUSTERS"] = clusters
        return kept

    def review(self, spec: JobSpec) -> list[str]:
        named = self.env.get("SLURM_CONF")
        if named and not os.path.exists(named):  # Slurm's commands would wait a minute for it
            raise Down(f"Slurm cannot be reached: SLURM_CONF names {named}, which does not exist")
        return []

    def submit(self, submission: Submission) -> str:
        return parse_job_id(self._sbatch(submission, "--parsable"))

    def try_out(self, submission: Submission) -> None:
        # Slurm does not check a held job against its nodes. --test-only does, but also fails for jobs that
        # would merely wait, as on drained nodes. Then only a real submission gives Slurm's verdict and words.
        unheld = replace(submission, held=False)
        with contextlib.suppress(Busy):
            try:
                self._sbatch(unheld, "--test-only")
            except Refused:
                self.cancel([self.submit(unheld)])

    def _sbatch(self, submission: Submission, mode: str) -> str:
        spec, context = submission.spec, submission.context
        defaults = [NativeOption("--job-name", submission.name.replace("\n", " ")), NativeOption("--no-requeue")]
        directives = [*defaults, *_for_this_job(spec.directives, submission)]
        header = "".join(f"#SBATCH {quote_directive(str(option))}\n" for option in directives)
        places.write_whole(submission.script_path, f"#!/bin/sh\n{header}{submission.body}")
        arguments = [*_for_this_job(spec.arguments, submission), *_our_options(submission)]
        env = {name: value for name, value in context.env.items() if name not in _NOT_FOR_EACH_JOB_VARIABLES}
        command = ["sbatch", mode, *map(str, arguments), submission.script_path]
        return self._commands.once(command, Context(context.directory, env, context.umask, context.limits))

    def submit_as_is(self, program: Program, spec: JobSpec, wait: bool) -> tuple[str, int]:
        options = [str(option) for option in spec.arguments if option.flag not in ("--quiet", "--wait")]
        with tempfile.TemporaryDirectory() as folder:
            script = program.script
            path = script.path if script and script.path else os.path.join(folder, program.name)
            if script is None or script.path is None:
                places.write_whole(path, script.text if script else f"#!/bin/sh\nexec {shlex.join(program.words)}\n")
            arguments = program.words if script else []
            command = ["sbatch", "--parsable", *options, *(["--wait"] if wait else []), path, *arguments]
            ran = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
        if ran.returncode and not ran.stdout.strip():
            raise PHRASES.error(ran.stderr)
        return parse_job_id(ran.stdout), ran.returncode

    def poll(self) -> list[JobStatus]:
        command = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", f"--Format={_FIELDS}"]
        return parse_queue(self._commands.repeatable(command))

    def release(self, native_ids: Sequence[str]) -> None:
        self._for_jobs(["scontrol", "release"], native_ids)

    def hold(self, native_ids: Sequence[str]) -> None:
        self._for_jobs(["scontrol", "uhold"], native_ids)

    def cancel(self, native_ids: Sequence[str]) -> None:
        self._for_jobs(["scancel"], native_ids)

    def _for_jobs(self, command: list[str], ids: Sequence[str]) -> None:
        by_cluster = defaultdict(list)
        for native_id in ids:
            number, _, cluster = native_id.partition(";")
            by_cluster[cluster].append(number)
        for cluster, numbers in by_cluster.items():
            where = [f"--clusters={cluster}"] if cluster else []
            self._commands.for_jobs([command[0], *where, *command[1:]], numbers)

    def list_gates(self) -> tuple[dict[str, int], bool]:
        output = self._commands.repeatable(["scontrol", "--oneliner", "show", "licenses"])
        totals = {name: int(total) for name, total in re.findall(r"LicenseName=(\S+)\s+Total=([0-9]+)", output)}
        prefix = self.settings.gate_prefix
        gates = {name: total for name, total in totals.items() if re.fullmatch(f"{prefix}[0-9]+", name) and total}
        if not gates:
            example = f"Licenses={CACHE_LICENSE}:1000,{prefix}0:100000,{prefix}1:100000"
            raise Refused(f"model ii needs gate licenses in slurm.conf, one for each project at a time: {example}")
        return gates, CACHE_LICENSE in totals

    def set_gate(self, gate: str, total: int, jobs: int) -> None:
        name, withheld = f"ReservationName=samrm_{gate}", f"Licenses={gate}:{total - jobs}"
        try:
            self._commands.repeatable(["scontrol", *(["update", name, withheld] if jobs < total else ["delete", name])])
        except Refused as error:
            if "reservation is invalid" not in str(error).lower():
                raise
            if jobs < total:
                terms = ["StartTime=now", "Duration=infinite", "Flags=license_only"]
                owner = f"Users={pwd.getpwuid(os.getuid()).pw_name}"
                self._commands.once(["scontrol", "create", "reservation", name, *terms, owner, withheld])


def _for_this_job(options: list[NativeOption], submission: Submission) -> list[NativeOption]:
    dropped = set(_NOT_FOR_EACH_JOB)
    if submission.project_has_run:
        dropped.add("--begin")
    return [
        option
        for option in options
        if option.flag not in dropped
        # Slurm forgets ended jobs, and may then refuse a dependency that was met long ago.
        and not (submission.project_has_run and option.flag == "--dependency" and option.value != "singleton")
    ]


def _our_options(submission: Submission) -> list[NativeOption]:
    options = [NativeOption("--hold")] if submission.held else []
    streams = (("--output", submission.stdout), ("--error", submission.stderr))
    options += [NativeOption(flag, pattern) for flag, pattern in streams if pattern]
    if submission.append_output:
        options.append(NativeOption("--open-mode", "append"))
    if submission.gate:
        spec = submission.spec
        licenses = [settled(spec.directives, spec.arguments, {}).get("--licenses"), submission.gate]
        if submission.cache_bytes:
            licenses.append(f"{CACHE_LICENSE}:{math.ceil(submission.cache_bytes / 1e9)}")
        options.append(NativeOption("--licenses", ",".join(filter(None, licenses))))
    return options
