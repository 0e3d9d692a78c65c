"""The script and the attributes of a DRMAA job template."""

import os
import re
import shlex
import time
from typing import Any, NamedTuple

from samrm_bs.batch.interface import Refused, Submission
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.values import plain_name
from samrm_bs.jobspec.model import NativeOption

from . import sge_job

# The fields of a JobSpec for which DRMAA 1 has no attribute, beside more than one CPU or node.
NEED_A_DIALECT = ("queue", "account", "memory_mib", "gpus", "exclusive", "dependencies", "mail_events")
_ID_VARIABLES = {
    "slurm": "SLURM_JOB_ID",
    "sge": "JOB_ID",
    "pbs": "PBS_JOBID",
    "torque": "PBS_JOBID",
    "lsf": "LSB_JOBID",
}


class Template(NamedTuple):
    script: str
    attributes: dict[str, Any]
    words: list[str]  # of the native specification


def for_grid_engine(submission: Submission) -> Template:
    """The same job as qsub would submit. The library's own defaults are -b y and -w e, and it takes no -cwd."""
    cwd = NativeOption("-wd", submission.context.directory)
    options = [cwd if option.flag == "-cwd" else option for option in sge_job.job_options(submission)]
    options += [NativeOption("-w", "n")] * all(option.flag != "-w" for option in options)
    words = [word for option in options for word in dialects.named("sge").words(option)]
    script = sge_job.job_script(submission)
    if "\n#$" in script:  # the library reads such lines as directives, whatever -C says
        script = "#!/bin/sh\neval " + shlex.quote(script).replace("\n#$", "\n''#$") + "\n"
    return Template(script, {}, [*words, "-b", "n", "-shell", "y"])


def for_any_system(submission: Submission, dialect: str | None) -> Template:
    spec, job_id = submission.spec, submission.tag
    for variable in dict.fromkeys([_ID_VARIABLES[dialect]] if dialect in _ID_VARIABLES else _ID_VARIABLES.values()):
        job_id = f"${{{variable}:-{job_id}}}"
    attributes: dict[str, Any] = {}
    header = ""
    if dialect is None or spec.name is None or submission.stands_in:
        attributes["jobName"] = plain_name(submission.name, 200)
    if dialect is None or spec.directory is None:
        attributes["workingDirectory"] = submission.context.directory
    if submission.log_folder:  # a path in a template cannot name the job's id
        attributes |= {"outputPath": f":{os.devnull}", "joinFiles": True}
        header = f'exec >>{shlex.quote(submission.log_folder)}/"job-{job_id}.log" 2>&1\n'
    if dialect is None and spec.begin_at and not submission.project_has_run:
        attributes["startTime"] = time.strftime("%Y/%m/%d %H:%M:%S +00:00", time.gmtime(spec.begin_at))
    words = _words_for_each_job(submission, dialect) if dialect else []
    return Template(submission.script(job_id, header=header), attributes, words)


def _words_for_each_job(submission: Submission, name: str) -> list[str]:
    """Leave out what applies to the project as a whole. The dialect tells what each option means."""
    dialect, spec = dialects.named(name), submission.spec
    fields = ["array", "array_limit", "hold", "wait", "terse", "quiet", "test_only"]
    fields += ["stdout", "stderr"] * bool(submission.log_folder) + ["name"] * submission.stands_in
    fields += ["is_dependent", "begin_at"] * submission.project_has_run
    words = []
    for option in dialect.overridden(spec.directives, spec.arguments):
        meaning = dialect.describe([], [option], {})
        if not any(getattr(meaning, field) for field in fields):
            words += dialect.words(option)
    return words


def native_specification(words: list[str]) -> str:
    """Libraries split this at spaces outside quotes, and know no escapes."""

    def quoted(word: str) -> str:
        if re.fullmatch(r"""[^\s"']+""", word):
            return word
        if "\n" in word or ('"' in word and "'" in word):
            raise Refused(f"DRMAA cannot pass on {word!r}, which has a line end or both kinds of quotes")
        return f"'{word}'" if '"' in word else f'"{word}"'

    return " ".join(map(quoted, words))
