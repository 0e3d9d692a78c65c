"""Slurm, by its commands.

A job's tag is the file name of its script, which leaves the job's name and comment to the user. Many jobs are
submitted as one array. In model ii a gate is a license, and a reservation withholds all but the allowed count.
"""

import contextlib
import math
import os
import pwd
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from samrm_bs import places
from samrm_bs.batch.commands import Commands, Phrases, new_id, runs_of
from samrm_bs.batch.interface import (
    Abilities,
    Adapter,
    Busy,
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
from samrm_bs.batch.programs import native_program
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.dialects.slurm import DIALECT
from samrm_bs.jobspec.dialects.slurm_meaning import settled
from samrm_bs.jobspec.dialects.slurm_syntax import quote_directive, word
from samrm_bs.jobspec.model import JobSpec, NativeOption

from .slurm_queue import FIELDS, parse_queue

CACHE_LICENSE, GATE_COUNT = "cache_gb", 100000
LARGEST_ARRAY = 1000  # within Slurm's default MaxArraySize
NICE_FOR_EACH_STEP = 100
PHRASES = Phrases(
    busy=r"MaxSubmit|GrpSubmit|MaxJobCount|queue full|temporarily|submissions disabled|inactive or drain",
    down=r"Unable to contact|connect(ion)? failure|standby mode|authentication error|Munge|configuration source",
    unclear=r"timed out|Zero Bytes|Unexpected message|(send|receive) failure|Connection reset",
    retrying=r"retrying",
)
# What these ask for is done for the project as a whole, or would stop us from reading the answer.
_NOT_FOR_EACH_JOB = {"--array", "--hold", "--wait", "--quiet", "--parsable", "--test-only"}
_NOT_FOR_EACH_JOB_VARIABLES = {"SBATCH_ARRAY_INX", "SBATCH_WAIT"}
_STREAMS, _STREAM_VARIABLES = {"--input", "--output", "--error"}, {"SBATCH_INPUT", "SBATCH_OUTPUT", "SBATCH_ERROR"}
_OF_ARRAYS = ["JOB_ID", *(f"TASK_{name}" for name in ("ID", "COUNT", "MIN", "MAX", "STEP"))]


class SlurmAdapter(Adapter, Gates):
    abilities = Abilities(
        dialect="slurm",
        models=("i", "ii"),
        commands=("sbatch", "squeue", "scontrol", "scancel"),
        connection_variables=("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"),
        appends_logs=True,
        lowers_priority=True,
        single_job_variables={f"SLURM_ARRAY_{name}": None for name in _OF_ARRAYS},
        hold_itself="scontrol requeuehold $SLURM_JOB_ID",
        list_hosts="scontrol show hostnames",
    )
    hooks = SiteHooks(
        "$SLURM_JOB_ID",
        "$SLURM_JOB_UID",
        "# Add to slurm.conf, or call them from the scripts that you have:\nProlog={prologue}\nEpilog={epilogue}",
    )

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._commands = Commands(PHRASES, settings.timeout, Context("/", env))
        self._gate_counts: dict[str, int] = {}

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        if env.get("SLURM_CONF") or env.get("SLURM_CONF_SERVER") or os.path.exists("/etc/slurm/slurm.conf"):
            return True
        if not native_program("sbatch", env):
            return False
        # The file may lie where Slurm was built to look, or the cluster may need none.
        try:
            Commands(PHRASES, 10, Context("/", env)).once(["scontrol", "ping"])
        except (Down, Refused) as error:
            return "configuration source" not in str(error)
        return True

    @classmethod
    def connection(cls, settings: BatchSettings, spec: JobSpec, env: Mapping[str, str]) -> dict[str, str]:
        clusters = settled(spec.directives, spec.arguments, env).get("--clusters")
        return super().connection(settings, spec, env) | ({"SLURM_CLUSTERS": clusters} if clusters else {})

    def review(self, spec: JobSpec) -> list[str]:
        named = self.env.get("SLURM_CONF")
        if named and not os.path.exists(named):  # Slurm's commands would wait a minute for it
            raise Down(f"Slurm cannot be reached: SLURM_CONF names {named}, which does not exist")
        return []

    def most_at_once(self, submission: Submission) -> int:
        spec = submission.spec
        names_arrays = re.search("%[0-9]*[Aab]", f"{spec.stdout}{spec.stderr}") and not submission.log_folder
        return 1 if names_arrays or spec.mail_events else LARGEST_ARRAY

    def submit(self, submission: Submission) -> list[str]:
        output = self._sbatch(submission, "--parsable")
        return task_ids(new_id(DIALECT.job_id(output), output), submission.count)

    def try_out(self, submission: Submission) -> None:
        # Slurm does not check a held job against its nodes. --test-only does, but also fails for jobs that
        # would merely wait, as on drained nodes. Then only a real submission gives Slurm's verdict and words.
        unheld = replace(submission, held=False)
        with contextlib.suppress(Busy):
            try:
                self._sbatch(unheld, "--test-only")
            except Refused:
                self.cancel(self.submit(unheld))

    def _sbatch(self, submission: Submission, mode: str) -> str:
        directives, arguments = job_options(submission)
        header = "".join(f"#SBATCH {quote_directive(word(option))}\n" for option in directives)
        places.write_whole(submission.script_path, job_script(submission, header))
        dropped = _NOT_FOR_EACH_JOB_VARIABLES | (_STREAM_VARIABLES if submission.log_folder else set())
        env = {name: value for name, value in submission.context.env.items() if name not in dropped}
        env |= {name: self.env[name] for name in ("SLURM_CLUSTERS",) if name in self.env}
        command = ["sbatch", mode, *map(word, arguments), submission.script_path]
        return self._commands.once(command, replace(submission.context, env=env))

    def poll(self) -> list[JobStatus]:
        options = ["--noheader", "--all", "--states=all", f"--user={os.getuid()}", f"--Format={FIELDS}"]
        return parse_queue(self._commands.repeatable(["squeue", "--array", *options]))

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
            self._commands.for_jobs([command[0], *where, *command[1:]], in_ranges(numbers))

    def _config(self) -> dict[str, str]:
        shown = self._commands.repeatable(["scontrol", "show", "config"])
        return dict(re.findall(r"(?m)^(\w+)\s*= (.*)$", shown))

    def examine(self) -> list[Finding]:
        config = self._config()
        weights = [value for key, value in config.items() if key.startswith("PriorityWeight")]
        priority = Finding("ok", "priority has an effect")
        if config.get("PriorityType") == "priority/multifactor" and set(weights) <= {"0", "(null)"}:
            text = "priority has no effect, since all its weights are 0; holds and releases give the order"
            priority = Finding("note", text, "# in slurm.conf\nPriorityWeightPartition=10000")
        return [Finding("ok", f"Slurm {config.get('SLURM_VERSION')}"), priority]

    def list_gates(self) -> GatePool:
        output = self._commands.repeatable(["scontrol", "--oneliner", "show", "licenses"])
        counts = {name: int(total) for name, total in re.findall(r"LicenseName=(\S+)\s+Total=([0-9]+)", output)}
        self._gate_counts = {
            n: c for n, c in counts.items() if re.fullmatch(f"{self.settings.gate_prefix}[0-9]+", n) and c
        }
        if not self._gate_counts:
            raise Refused(f"model ii needs gate licenses, one for each project at a time: {self._licenses(2, 1000)}")
        return GatePool(list(self._gate_counts), CACHE_LICENSE in counts)

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        where = "# in slurm.conf, beside any licenses that you have; then run: scontrol reconfigure"
        return f"{where}\n{self._licenses(gates, cache_gb)}"

    def _licenses(self, gates: int, cache_gb: int) -> str:
        names = (f"{self.settings.gate_prefix}{number}:{GATE_COUNT}" for number in range(gates))
        return f"Licenses={CACHE_LICENSE}:{cache_gb},{','.join(names)}"

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        if gate not in self._gate_counts:
            self.list_gates()
        withheld = max(0, self._gate_counts.get(gate, 0) - opening.jobs) if opening else 0
        name, licenses = f"ReservationName=samrm_{gate}", f"Licenses={gate}:{withheld}"
        try:
            self._commands.repeatable(["scontrol", *(["update", name, licenses] if withheld else ["delete", name])])
        except Refused as error:
            if "reservation is invalid" not in str(error).lower():
                raise
            if withheld:
                terms = ["StartTime=now", "Duration=infinite", "Flags=license_only"]
                owner = f"Users={pwd.getpwuid(os.getuid()).pw_name}"
                self._commands.once(["scontrol", "create", "reservation", name, *terms, owner, licenses])


def task_ids(native_id: str, count: int) -> list[str]:
    number, semicolon, cluster = native_id.partition(";")
    return [native_id] if count == 1 else [f"{number}_{task}{semicolon}{cluster}" for task in range(count)]


def in_ranges(ids: Sequence[str]) -> list[str]:
    """Name many tasks of one array at once, which Slurm then acts on in one request."""
    tasks = defaultdict(list)
    for number, _, task in (native_id.partition("_") for native_id in ids if "_" in native_id):
        tasks[number].append(int(task))
    ranges = (f"{number}_[{','.join(f'{a}-{b}' for a, b in runs_of(some))}]" for number, some in tasks.items())
    return [*(native_id for native_id in ids if "_" not in native_id), *ranges]


def job_script(submission: Submission, header: str = "") -> str:
    # A plain job inherits the index of an array job that submitted it.
    return submission.script("$SLURM_JOB_ID", "$SLURM_ARRAY_TASK_ID" if submission.count > 1 else "0", header)


def job_options(submission: Submission) -> tuple[list[NativeOption], list[NativeOption]]:
    """Return the job's directives and arguments: our defaults, the user's options, and what we must have."""
    spec = submission.spec
    dropped = _NOT_FOR_EACH_JOB | (_STREAMS if submission.log_folder else set())
    # Slurm forgets ended jobs, and may then refuse a dependency that was met long ago.
    dropped |= {"--begin", "--dependency"} if submission.project_has_run else set()
    dropped |= {"--job-name"} if submission.stands_in else set()

    def kept(options: list[NativeOption]) -> list[NativeOption]:
        keeps_singleton = not submission.stands_in
        return [o for o in options if o.flag not in dropped or (o.value == "singleton" and keeps_singleton)]

    requeue = NativeOption("--requeue" if submission.stands_in else "--no-requeue")
    defaults = [NativeOption("--job-name", submission.name.replace("\n", " ")), requeue]
    if submission.steps_down:
        defaults.append(NativeOption("--nice", str(submission.steps_down * NICE_FOR_EACH_STEP)))
    ours = [NativeOption("--hold")] if submission.held else []
    if submission.count > 1:
        defaults.append(NativeOption("--output", "slurm-%j.out"))
        ours.append(NativeOption("--array", f"0-{submission.count - 1}"))
    if submission.log_folder:
        ours.append(NativeOption("--output", os.path.join(submission.log_folder.replace("%", "%%"), "job-%j.log")))
    if submission.append_output:
        ours.append(NativeOption("--open-mode", "append"))
    if submission.gate:
        licenses = [settled(spec.directives, spec.arguments, {}).get("--licenses"), submission.gate]
        if submission.cache_bytes:
            licenses.append(f"{CACHE_LICENSE}:{math.ceil(submission.cache_bytes / 1e9)}")
        ours.append(NativeOption("--licenses", ",".join(filter(None, licenses))))
    return [*defaults, *kept(spec.directives)], [*kept(spec.arguments), *ours]
