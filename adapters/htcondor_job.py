"""Turn the macros of a user's submit description into those of a project's job."""

import contextlib
import math
import os
import re

from samrm_bs import places
from samrm_bs.batch.interface import Refused, Submission
from samrm_bs.batch.tags import number_of
from samrm_bs.jobspec.dialects.htcondor_keys import command_of, commands_in
from samrm_bs.jobspec.dialects.htcondor_syntax import plain, string
from samrm_bs.plan import RETURN_FILE

TAG, UID, GATE, READY, CACHE_LIMIT = "SamrmTag", "SamrmUid", "SamrmGate", "SamrmDataReady", "cache_gb"
# With these HTCondor would run a job again, keep it after its end, or let it go without its outputs.
OVERRULED = {
    "max_retries": "use --attempts",
    "retry_until": "use --attempts",
    "on_exit_remove": "use --attempts",
    "on_exit_hold": "failed files are listed by samrm status",
    "periodic_release": "a held job is replaced",
    "checkpoint_exit_code": "a job is never restarted",
    "when_to_transfer_output": "outputs always come home when a job exits",
    "stream_output": "with no shared file system, output comes home when a job exits",
    "stream_error": "with no shared file system, output comes home when a job exits",
}
# The wrapper sees to the first of these, and the project as a whole to the others.
_NOT_FOR_EACH_JOB = re.compile(
    "executable|shell|arguments|environment|getenv|input|output|error|transfer_(executable|input|output|error)"
    "|stream_input|copy_to_spool|hold|max_materialize|max_idle|success_exit_code|dagman_log|submit_event_notes"
)
# Whoever waits for the stand-in looks in these logs.
_FOR_THE_STAND_IN = re.compile(
    r"MY\..*|log|log_xml|initialdir|accounting_group.*|dagman_log|submit_event_notes|batch_name"
)
_NOT_STARTED = "(MY.NumJobStarts ?: 0) == 0"


class Description:
    """Macros, in which a command can be replaced under any of its spellings."""

    def __init__(self, macros: dict[str, str]) -> None:
        self.macros = {key: " ".join(value.split("\n")) for key, value in macros.items()}

    def get(self, command: str) -> str:
        return self.macros.get(commands_in(list(self.macros)).get(command, command), "")

    def drop(self, *commands: str) -> None:
        self.macros |= {key: "" for key in self.macros if command_of(key) in commands}

    def set(self, command: str, value: str) -> None:
        self.drop(command)
        self.macros = {key: text for key, text in self.macros.items() if key.lower() != command.lower()}
        self.macros[command] = value

    def add(self, command: str, value: str, form: str = "{}, {}") -> None:
        earlier = self.get(command).strip('"' if command.startswith("transfer_") else None)
        self.set(command, form.format(earlier, value) if earlier else value)

    def commands(self) -> list[str]:
        return list(commands_in(list(self.macros)))


def job_description(submission: Submission, macros: dict[str, str]) -> Description:
    job = Description(macros)
    _keep_the_users(job, submission)
    tag, folder = submission.tag, submission.log_folder
    job.macros["samrm_number"] = f"{number_of(tag)} + $(Process)"
    ours = {
        "executable": plain(script_path(submission)),
        "arguments": "$(Cluster) $(Process)",
        f"MY.{TAG}": f'"{tag.rstrip("0123456789")}$INT(samrm_number)"',
        f"MY.{UID}": str(os.getuid()),
        "hold": str(submission.held),
    }
    if folder:
        ours |= dict.fromkeys(("output", "error"), plain(folder) + "/job-$(Cluster).$(Process).log")
    if not job.get("batch_name"):
        ours["MY.JobBatchName"] = string(submission.name)
    if submission.steps_down and not job.get("priority"):
        ours["priority"] = str(-submission.steps_down)
    for command, value in ours.items():
        job.set(command, value)
    if submission.stands_in and submission.spec is not submission.stands_for:
        job.set("universe", "local")  # it needs no slot, and sees the user's folders
    elif submission.stands_in:
        job.set("should_transfer_files", "NO")
    elif submission.luggage:
        _carry(job, submission)
    # An evicted job returns to the queue. Its files have gone to another by the time that it could start.
    job.add("requirements", _NOT_STARTED, "({}) && {}")
    job.add("periodic_remove", f"(JobStatus == 1 && !({_NOT_STARTED}))", "({}) || {}")
    if submission.gate:
        job.set(f"MY.{GATE}", string(submission.gate))
        job.add("requirements", f"MY.{READY} =?= true", "{} && {}")
        if submission.cache_bytes and not job.get("concurrency_limits_expr"):
            job.add("concurrency_limits", f"{CACHE_LIMIT}:{math.ceil(submission.cache_bytes / 1e9)}")
    return job


def _keep_the_users(job: Description, submission: Submission) -> None:
    spec = submission.stands_for or submission.spec
    if submission.stands_in:
        kept = _FOR_THE_STAND_IN.fullmatch
        asked = [command_of(option.flag) for option in submission.spec.arguments if submission.spec is not spec]
        job.drop(*(command for command in job.commands() if not kept(command) and command not in asked))
        job.drop("allowed_job_duration")
    else:
        job.drop(*filter(_NOT_FOR_EACH_JOB.fullmatch, job.commands()), *OVERRULED)
    if submission.project_has_run:
        job.drop("deferral_time")
    if job.get("initialdir") and spec.directory is None:  # each process has its own, which the wrapper enters
        job.drop("initialdir")
        job.set("should_transfer_files", "NO")
    directory = os.path.join(submission.context.directory, spec.directory or "")
    if spec.directory and not job.get("initialdir") and os.path.isdir(directory):  # as another dialect asked
        job.set("initialdir", plain(directory))
    if "$" not in (log_folder := os.path.dirname(job.get("log"))):
        with contextlib.suppress(OSError):
            os.makedirs(os.path.join(directory, log_folder), exist_ok=True)


def _carry(job: Description, submission: Submission) -> None:
    """HTCondor transfers these only to a worker that is in another file system domain, unless it is told to always."""
    in_container = job.get("container_image") or job.get("docker_image")
    when = job.get("should_transfer_files") or ("YES" if in_container else job.get("samrm_transfers"))
    if when.upper() in ("NO", "FALSE") or job.get("universe").lower() in ("local", "scheduler"):
        return
    folder = os.path.dirname(submission.script_path)
    if re.search(r'[,;="\\]', folder):
        raise Refused(f"HTCondor cannot transfer files from {folder!r}; set SAMRM_HOME to a folder with a plain name")
    if odd := [os.path.basename(path) for path in submission.luggage if "," in path]:
        raise Refused(f"HTCondor cannot transfer {odd[0]!r}, which has a comma in its name")
    job.set("should_transfer_files", when)
    job.set("when_to_transfer_output", "ON_EXIT")
    job.set("MY.WantIOProxy", "true")
    job.add("transfer_input_files", ", ".join(map(plain, submission.luggage)))
    if job.get("transfer_output_files"):  # else all new files go home
        job.add("transfer_output_files", RETURN_FILE)
    job.add(
        "transfer_output_remaps", f"{RETURN_FILE} = {places.returned(plain(folder), '$INT(samrm_number)')}", "{}; {}"
    )
    job.set("transfer_output_remaps", f'"{job.get("transfer_output_remaps")}"')


def script_path(submission: Submission) -> str:
    """HTCondor reads a script when its job starts, and the first job's is deleted when that job ends."""
    return submission.script_path + ".kept" * (submission.count > 1)


def script(submission: Submission) -> str:
    job_id = "$1.$2" if submission.count > 1 else "$1"
    return submission.script(job_id, "$2", 'samrm_luggage="$_CONDOR_SCRATCH_DIR"\n')
