"""What LSF does around a script: its directory, logs and variables."""

import os
import re

from samrm_bs.jobspec.dialects.base import Origin, Surroundings
from samrm_bs.jobspec.dialects.lsf_meaning import exported, in_force, values_of
from samrm_bs.jobspec.dialects.values import step_of
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.plan import Launch, literal

DEFAULT_LOG = "lsf-%J.out"  # LSF would mail the output of each job
_MOST_IN_LSB_HOSTS = 1024


def surroundings(spec: JobSpec, origin: Origin) -> Surroundings:
    values = values_of(in_force(spec.directives, spec.arguments))
    is_array = spec.array is not None
    in_files = {"J": "{array_job}", "I": "{index}"} if is_array else {"J": "{job}", "I": "0"}
    named = {"JG": values.get("-g", "").strip("/"), "P": spec.account or "default", "U": origin.user}
    in_folders = {symbol: literal(text) for symbol, text in (named | {"G": values.get("-G", "")}).items()}
    in_folders |= in_files | {"EJ": in_files["J"], "EI": in_files["I"], "H": "{host}"}

    def folder(pattern: str) -> str:
        return os.path.join(literal(origin.directory), _template(pattern, in_folders))

    directory = folder(spec.directory or "")

    def log(pattern: str, ending: str) -> str:
        pattern += f"%J{'.%I' * is_array}.{ending}" if pattern.endswith("/") else ""
        base = folder(values["-outdir"]) if "-outdir" in values else directory
        return os.path.join(base, _template(pattern, in_files))

    source = values.get("-i") or values.get("-is")
    asked = exported(values.get("-env", "all"))
    own = {name: origin.env.get(name) if value is None else value for name, value in asked.items()}
    launch = Launch(
        directory=directory,
        stdin=os.path.join(directory, _template(source, in_files)) if source else None,
        stdout=log(spec.stdout or ("lsf-%J.%I.out" if is_array else DEFAULT_LOG), "out"),
        stderr=None if spec.join_output else log(spec.stderr or "", "err"),
        append=not values.keys() & {"-oo", "-eo"},
        variables=_variables(spec, origin) | {name: literal(value) for name, value in own.items() if value is not None},
    )
    return Surroundings(launch=launch, exports_all="all" in asked, array_variables=_array_variables(spec, origin))


def _template(pattern: str, symbols: dict[str, str]) -> str:
    longest_first = "|".join(sorted(symbols, key=len, reverse=True))
    return re.sub(f"%({longest_first})", lambda match: symbols[match[1]], literal(pattern))


def _variables(spec: JobSpec, origin: Origin) -> dict[str, str]:
    slots = spec.tasks or spec.cpus or 1
    facts = {
        "LSB_JOBNAME": origin.name,
        "LSB_JOBINDEX": "0",
        "LSB_QUEUE": spec.queue,
        "LSB_PROJECT_NAME": spec.account,
        "LSB_OUTPUTFILE": spec.stdout,
        "LSB_ERRORFILE": spec.stderr,
        "LSB_DJOB_NUMPROC": slots,
        "LSB_MAX_NUM_PROCESSORS": slots,
        "LSB_SUB_HOST": origin.host,
        "LS_SUBCWD": origin.directory,
        "LSFUSER": origin.user,
    }
    variables = {name: literal(str(value)) for name, value in facts.items() if value}
    variables |= {"LSB_JOBID": "{job}", "LSB_BATCH_JID": "{job}", "LSB_DJOB_HOSTFILE": "{node_file}"}
    if (spec.nodes or 1) == 1 and slots <= _MOST_IN_LSB_HOSTS:
        variables |= {"LSB_HOSTS": " ".join(["{host}"] * slots), "LSB_MCPU_HOSTS": f"{{host}} {slots} "}
    return variables


def _array_variables(spec: JobSpec, origin: Origin) -> dict[str, str]:
    if spec.array is None:
        return {}
    return {
        "LSB_JOBID": "{array_job}",
        "LSB_BATCH_JID": "{array_job}[{index}]",
        "LSB_JOBNAME": literal(origin.name) + "[{index}]",
        "LSB_JOBINDEX": "{index}",
        "LSB_JOBINDEX_END": str(spec.array[-1]),
        "LSB_JOBINDEX_STEP": str(step_of(spec.array)),
    }
