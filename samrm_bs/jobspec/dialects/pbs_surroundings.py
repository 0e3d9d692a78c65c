"""What PBS and Torque both do around a script: its shell, logs and variables."""

import contextlib
import os
import pwd
import re
from collections.abc import Callable, Iterable, Mapping

from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.dialects.pbs_syntax import items_of, name_and_value
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program
from samrm_bs.plan import Launch, literal

LogPath = Callable[[str, str], str]  # the template for "o" or "e", given the path that was asked for, or ""
_OF_THE_SUBMISSION = ("HOME", "LANG", "LOGNAME", "MAIL", "PATH", "SHELL", "TZ")


def job_name(name: str) -> str:
    """Return the nearest name that both servers take."""
    return re.sub(r"[^A-Za-z0-9_.+-]|^[.+-]", "_", name)[:200] or "_"


def home_of(origin: Origin) -> str:
    return origin.env.get("HOME") or os.path.expanduser("~")


def common_surroundings(
    spec: JobSpec, program: Program, origin: Origin, values: Mapping[str, str], log_path: LogPath
) -> Surroundings:
    def log(stream: str) -> str:
        kept = values.get("-k", "")
        if stream in kept and "d" not in kept:  # it stays where the job's home is
            return log_path(stream, os.path.join(home_of(origin), ""))
        return log_path(stream, re.sub(r"^[\w.-]+:", "", values.get(f"-{stream}", "")))

    facts = {f"O_{name}": origin.env.get(name) for name in _OF_THE_SUBMISSION} | {
        "O_WORKDIR": origin.directory,
        "O_HOST": origin.host,
        "O_QUEUE": spec.queue,
        "QUEUE": spec.queue,
        "JOBNAME": origin.name,
        "ENVIRONMENT": "PBS_BATCH",
    }
    variables = {f"PBS_{name}": literal(value) for name, value in facts.items() if value}
    variables |= {"PBS_JOBID": "{job}", "PBS_NODEFILE": "{node_file}", "PBS_NODENUM": "0", "PBS_TASKNUM": "1"}
    launch = Launch(
        directory=literal(home_of(origin)),
        stdout=log("e" if values.get("-j") == "eo" else "o"),
        stderr=None if spec.join_output else log("e"),
        variables=variables,
    )
    if program.script:
        launch["login_shell"] = _shell(values.get("-S", ""))
        if not program.script.names_interpreter:
            launch["interpreter"] = launch["login_shell"]
    # OpenPBS 23.06 exports nothing for -V, and Torque garbles some values, so the wrapper sees to it.
    return Surroundings(launch=launch, exports_all="-V" in values or program.script is None, exports_natively=False)


def users_variables(options: Iterable[NativeOption], origin: Origin) -> dict[str, str]:
    pairs = (name_and_value(item) for option in options for item in items_of(option))
    given = {name: origin.env.get(name) if value is None else value for name, value in pairs if name}
    return {name: literal(value) for name, value in given.items() if value is not None}


def is_folder(path: str) -> bool:
    return path.endswith("/") or os.path.isdir(path)


def _shell(listed: str) -> str:
    """Of PATH[@HOST],... the one for any host; otherwise the login shell."""
    if listed:
        return min(listed.split(","), key=lambda entry: "@" in entry).partition("@")[0]
    with contextlib.suppress(KeyError):
        if (shell := pwd.getpwuid(os.getuid()).pw_shell).endswith("sh"):
            return shell
    return "/bin/sh"
