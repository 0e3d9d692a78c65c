"""What Grid Engine does around a script: its directory, logs, variables and interpreter."""

import os
import re

from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.dialects.sge_meaning import Settled, parse_tasks
from samrm_bs.jobspec.dialects.sge_syntax import default_requests, unquoted
from samrm_bs.jobspec.dialects.values import plain_name
from samrm_bs.jobspec.model import JobSpec, Program, Script
from samrm_bs.plan import Launch, literal

NO_TASK = {f"SGE_TASK_{name}": "undefined" for name in ("ID", "FIRST", "LAST", "STEPSIZE")}
_SYMBOL = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID)|[^$]+|\$")
_ASSIGNMENT = re.compile(r"""([^,=\s][^,=]*)(?:=("[^"]*"(?=,|$)|'[^']*'(?=,|$))|=([^,]*))?""")
_SHELL = re.compile(r"(ba|da|k|mk|z|t?c)?sh[0-9]*")


def job_name(name: str) -> str:
    """Return the name as it is, if the master takes it."""
    if re.fullmatch(r"(?![0-9])[!-~]{1,200}", name) and not re.search(r"[/:@\\*?]", name):
        return f"{name}_" if name.upper() in ("ALL", "NONE", "TEMPLATE") else name
    return plain_name(name, 200)


def surroundings(spec: JobSpec, program: Program, origin: Origin) -> Surroundings:
    job = Settled(default_requests(origin.directory, origin.env), spec.directives, spec.arguments)
    name, is_array = job.last("-N") or job_name(origin.name), spec.array is not None
    home = origin.env.get("HOME") or os.path.expanduser("~")
    fixed = {"HOME": home, "USER": origin.user, "JOB_NAME": name, "TASK_ID": "undefined"}
    facts = {symbol: literal(text) for symbol, text in fixed.items()} | {"JOB_ID": "{job}", "HOSTNAME": "{host}"}
    facts |= {"JOB_ID": "{array_job}", "TASK_ID": "{index}"} if is_array else {}

    def template(pattern: str, folder: str) -> str:
        pattern = os.path.expanduser(re.sub("^~(?=/|$)", "$HOME", pattern))
        return os.path.join(folder, _SYMBOL.sub(lambda match: facts.get(match[1]) or literal(match[0]), pattern))

    directory = template(job.last("-wd") or "$HOME", literal(origin.directory)).removesuffix("/.") or "/"

    def log(letter: str) -> str:
        path = template(job.path(f"-{letter}") or "", directory)
        if path.endswith("/") or os.path.isdir(path.replace("{{", "{").replace("}}", "}")):
            return os.path.join(path, f"{literal(name)}.{letter}{facts['JOB_ID']}{'.{index}' * is_array}")
        return path

    stdin = job.path("-i")
    launch = Launch(
        directory=directory,
        stdin=template(stdin, directory) if stdin else None,
        stdout=log("o"),
        stderr=None if job.says_yes("-j") else log("e"),
        append=True,
    )
    streams = {"IN": launch["stdin"] or os.devnull, "OUT": log("o"), "ERR": launch["stderr"] or log("o")}
    launch["variables"] = {
        **{key: literal(value) for key, value in _variables(spec, job, origin, name).items()},
        **{f"SGE_STD{stream}_PATH": path for stream, path in streams.items()},
        "JOB_ID": facts["JOB_ID"],
        "HOSTNAME": "{host}",
        "SGE_CWD_PATH": directory,
        **dict.fromkeys(("TMPDIR", "TMP"), "{scratch}"),
    }
    shell = job.path("-S")
    if Settled(spec.arguments).says_yes("-b"):
        if job.last("-shell") is None or job.says_yes("-shell"):
            launch["command"] = [literal(shell or "/bin/sh"), "-c", literal(" ".join(program.words))]
    elif shell and program.script and not _needs_its_own(program.script, shell):
        launch["interpreter"] = shell
    # Some versions cut a value at its first line end, so -V is never left to Grid Engine alone.
    return Surroundings(
        launch=launch,
        exports_all="-V" in job.all or not (program.script or job.says_yes("-b")),
        exports_natively=False,
        array_variables=_array_variables(job),
    )


def _needs_its_own(script: Script, shell: str) -> bool:
    """A script in another language with a shell for -S is meant for a queue that goes by the first line."""
    words = [os.path.basename(word) for word in script.text.partition("\n")[0][2:].split()]
    is_for_a_shell = not script.names_interpreter or any(map(_SHELL.fullmatch, words))
    return not is_for_a_shell and bool(_SHELL.fullmatch(os.path.basename(shell)))


def _variables(spec: JobSpec, job: Settled, origin: Origin, name: str) -> dict[str, str]:
    inherited = ("HOME", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ")
    variables = {f"SGE_O_{key}": origin.env[key] for key in inherited if key in origin.env} | NO_TASK
    variables |= {"SGE_O_WORKDIR": origin.directory, "SGE_O_HOST": origin.host, "SGE_ACCOUNT": spec.account or "sge"}
    variables |= {"JOB_NAME": name, "REQUEST": name, "ENVIRONMENT": "BATCH", "RESTARTED": "0"}
    variables |= {"NSLOTS": str(spec.cpus or 1), "NHOSTS": "1", "NQUEUES": "1"}
    variables |= {"QUEUE": spec.queue} if spec.queue else {}
    variables |= {"PE": environment.partition(" ")[0]} if (environment := job.last("-pe")) else {}
    for match in (match for text in job.all["-v"] for match in _ASSIGNMENT.finditer(text)):
        value = unquoted(match[2]) if match[2] else match[3]
        variables[match[1]] = origin.env.get(match[1], "") if value is None else value
    return variables


def _array_variables(job: Settled) -> dict[str, str]:
    span = job.read("-t", parse_tasks) or range(1, 2)
    facts = {"ID": "{index}", "FIRST": span.start, "LAST": span[-1], "STEPSIZE": span.step}
    return {"JOB_ID": "{array_job}"} | {f"SGE_TASK_{name}": str(value) for name, value in facts.items()}
