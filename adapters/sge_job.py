"""The options and the script of a Grid Engine job, be it submitted by qsub or through DRMAA."""

import math
import os
import re
import shlex

from samrm_bs.batch.interface import Submission
from samrm_bs.jobspec.dialects.sge_meaning import Settled
from samrm_bs.jobspec.dialects.sge_surroundings import job_name
from samrm_bs.jobspec.dialects.sge_syntax import default_requests, merged
from samrm_bs.jobspec.model import NativeOption

TAG_VARIABLE, CACHE_RESOURCE = "samrm", "cache_gb"
LARGEST_ARRAY = 10000  # within the default max_aj_tasks
LOWEST_PRIORITY, PRIORITY_FOR_EACH_STEP = -1023, 100
# What these ask for is done for the project as a whole, or by the job wrapper.
_NOT_FOR_EACH_JOB = {"-t", "-tc", "-h", "-sync", "-terse", "-verify", "-b", "-shell", "-now", "-C"}
_BOURNE_SHELL = re.compile(r"/[^,:]*/(ba|da|k)?sh")


def job_options(submission: Submission) -> list[NativeOption]:
    """Return our defaults, the user's options, and what we must have. Tasks and the hold are left to the caller."""
    spec, context = submission.spec, submission.context
    dropped = _NOT_FOR_EACH_JOB | ({"-i", "-o", "-e", "-j"} if submission.log_folder else set())
    dropped |= {"-a", "-hold_jid"} if submission.project_has_run else set()
    dropped |= {"-N"} if submission.stands_in else set()

    def is_kept(option: NativeOption) -> bool:
        return option.flag not in dropped and not (option.flag == "-w" and option.value in ("v", "p"))

    requests, layers = default_requests(context.directory, context.env), [spec.directives, spec.arguments]
    if not all(map(is_kept, requests)):  # no later option undoes a -h or a -t in an sge_request file
        layers.insert(0, [NativeOption("-clear"), *requests])
    options = list(filter(is_kept, merged(layers)))
    given = Settled(requests, options)
    lowered = max(LOWEST_PRIORITY, -submission.steps_down * PRIORITY_FOR_EACH_STEP)
    defaults = {"-N": job_name(submission.name), "-r": "n", "-p": str(lowered) if lowered else ""}
    ours = {flag: value for flag, value in defaults.items() if flag not in given.all}
    if lowered and "-p" not in Settled(*layers[-2:]).all and re.fullmatch("-?[0-9]{1,4}", given.last("-p") or ""):
        ours["-p"] = str(max(LOWEST_PRIORITY, int(given.last("-p") or 0) + lowered))  # from the site's own default
    # The user's shell is kept if it can run our script, since it reads their login files.
    shell = given.last("-S") or ""
    ours |= {"-S": shell if _BOURNE_SHELL.fullmatch(shell) else "/bin/sh", "-ac": f"{TAG_VARIABLE}={submission.tag}"}
    if submission.log_folder:
        log = os.path.join(submission.log_folder, f"job-$JOB_ID{'.$TASK_ID' * (submission.count > 1)}.log")
        ours |= {"-o": f":{log}" if _can_name(submission.log_folder) else os.devnull, "-j": "y"}
    if submission.gate:  # -w e would refuse a job whose gate is shut
        cache = f",{CACHE_RESOURCE}={math.ceil(submission.cache_bytes / 1e9)}" if submission.cache_bytes else ""
        ours |= {"-l": f"{submission.gate}=1{cache}", "-w": "n"}
    replaced = {flag for flag in ("-S", "-w", "-p") if ours.get(flag)}
    return [o for o in options if o.flag not in replaced] + [NativeOption(f, v) for f, v in ours.items() if v]


def job_script(submission: Submission) -> str:
    is_array = submission.count > 1
    job_id, header = "$JOB_ID.$SGE_TASK_ID" if is_array else "$JOB_ID", ""
    if submission.log_folder and not _can_name(submission.log_folder):
        header = f'exec >>{shlex.quote(submission.log_folder)}/"job-{job_id}.log" 2>&1\n'
    return submission.script(job_id, "$SGE_TASK_ID - 1" if is_array else "0", header)


def most_in_array(submission: Submission) -> int:
    """Tasks share their job's id, which parallel start-up needs as it is, and which logs and mail may name."""
    spec, context = submission.spec, submission.context
    job = Settled(default_requests(context.directory, context.env), spec.directives, spec.arguments)
    names_id = re.search(r"\$(JOB|TASK)_ID", f"{job.last('-o')}{job.last('-e')}") and not submission.log_folder
    return 1 if names_id or "-pe" in job.all or spec.mail_events else LARGEST_ARRAY


def _can_name(folder: str) -> bool:
    """A path has no way to escape the comma of a list or the dollar of a variable."""
    return not re.search("""[,$\n"']""", folder)
