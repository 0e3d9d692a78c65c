"""What the commands of a submit description ask for."""

import math
import os
import re
from collections.abc import Callable
from itertools import accumulate, islice

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects import htcondor_syntax as syntax
from samrm_bs.jobspec.dialects.htcondor_keys import command_of
from samrm_bs.jobspec.dialects.htcondor_queue import Batch, evaluated, open_conditions, processes, read_batches
from samrm_bs.jobspec.dialects.values import parsed
from samrm_bs.jobspec.model import JobSpec, MailEvent, NativeOption

OPTION_FOR = {
    "account": ("accounting_group",),
    "cpus": ("request_cpus",),
    "memory_mib": ("request_memory",),
    "gpus": ("request_gpus",),
    "walltime_s": ("allowed_job_duration", "allowed_execute_duration", "MY.MaxRuntime"),
    "begin_at": ("deferral_time",),
    "mail_to": ("notify_user",),
    "mail_events": ("notification",),
}
# The job wrapper sees to these, so they may differ from process to process.
LAUNCH = ("arguments", "shell", "environment", "input", "output", "error", "initialdir")
_EVENTS: dict[str, list[MailEvent]] = {"never": [], "error": ["fail"], "start": ["begin"]}
_EVENTS |= {"complete": ["end", "fail"], "always": ["end", "fail"]}
_UNDERSTOOD = {*LAUNCH, "executable", "getenv", "batch_name", "max_materialize", "hold"}
_UNDERSTOOD |= {key for keys in OPTION_FOR.values() for key in keys}
# Where all hosts see the same files, these ask for nothing more.
_SHARED_FILES_GIVE = r"should_transfer_files|when_to_transfer_output|transfer_executable|stream_(input|output|error)"
_SHARED_FILES_GIVE += r"|preserve_relative_paths|skip_filechecks|copy_to_spool|deferral_(window|prep_time)"
_NO_EFFECT_ELSEWHERE = ("log", "log_xml", "request_disk", "max_idle", "description")
_GIVE_A_PROGRAM = ("executable", "shell", "docker_image", "container_image", "grid_resource", "vm_type")
_UNIVERSES = ("vanilla", "container", "docker", "local", "scheduler")
_OPTIONS_OF_ANY_SITE = ("-batch-name", "-queue", "-file", "-terse", "-unused", "-disable", "-single-cluster")
_OPTIONS_OF_PROJECTS = (*_OPTIONS_OF_ANY_SITE, "-name", "-pool", "-verbose", "-debug", "-factory", "-allow-crlf-script")
_MIB = {"K": 2**-10, "M": 1, "G": 2**10, "T": 2**20, "P": 2**30}


def describe(directives: list[NativeOption], arguments: list[NativeOption]) -> JobSpec:
    batches = read_batches(directives, arguments)
    size, first = sum(batch.size for batch in batches), next((batch for batch in batches if batch.size), batches[0])
    row = first.rows[0] if first.rows else (0, {})
    values = first.commands(0, 0, row)
    typed = {command: first.table.raw.get(key, "") for command, key in first.table.keys.items()}
    spec = _requests(values)
    spec.directives, spec.arguments = _with_variables(directives, row[1]), arguments
    spec.array = list(range(size)) if size > 1 or (size and first.has_items) else None
    spec.stdout, spec.stderr = typed.get("output") or None, typed.get("error") or None
    spec.join_output = "output" in values and values["output"] == values.get("error")
    spec.terse = spec.has("-terse")
    _require_program(spec, values)
    varying = _varying(batches, values)
    spec.directory = None if "initialdir" in varying else values.get("initialdir")

    def shown(command: str) -> str:
        return f"{command} = {typed.get(command) or values.get(command, '')}".strip()

    options = [(o.flag, f"{o.flag} {o.value or ''}".strip()) for o in arguments if not syntax.is_statement(o)]
    spec.not_for_projects = [
        *(text for flag, text in options if flag not in _OPTIONS_OF_PROJECTS),
        *(
            shown(key)
            for key, value in values.items()
            if _is_for_plain_jobs(key, value, values, spec.has(syntax.QUEUE))
        ),
        *(f"{shown(command)}, which differs by process," for command in varying if not _may_vary(command, values)),
        *["a queue statement that gives no job"] * (not size),
        *["a queue statement under `if`"] * _queues_under_condition(directives),
    ]
    spec.unportable = [
        *(text for flag, text in options if flag not in _OPTIONS_OF_ANY_SITE),
        *(shown(command) for command in values if not _is_portable(command, values, spec)),
    ]
    used = first.table.used | set(re.findall(r"\w+", " ".join(_outside_macros(spec)).lower()))
    unused = [key for key in first.table.raw if not command_of(key) and key.lower() not in used]
    spec.ignored_elsewhere = [shown(command) for command in _NO_EFFECT_ELSEWHERE if command in values]
    spec.ignored_elsewhere += [f"{key} = {first.table.raw[key]}" for key in unused if key not in row[1]]
    return spec


def _requests(values: dict[str, str]) -> JobSpec:
    def amount(key: str, parse: Callable[[str], int | None] = _number) -> int | None:
        return parsed(key, values.get(key), parse) or None

    parsed("arguments", values.get("arguments"), syntax.split_arguments)
    parsed("environment", values.get("environment"), syntax.split_environment)
    limits = [amount(key) for key in values if key.lower() in map(str.lower, OPTION_FOR["walltime_s"])]
    return JobSpec(
        dialect="htcondor",
        name=values.get("batch_name", "").strip('"') or None,
        account=values.get("accounting_group"),
        cpus=amount("request_cpus"),
        memory_mib=amount("request_memory", _memory),
        gpus=amount("request_gpus"),
        walltime_s=min(filter(None, limits), default=None),
        array_limit=amount("max_materialize"),
        hold=bool(parsed("hold", values.get("hold"), truth)),
        begin_at=amount("deferral_time"),
        mail_to=values.get("notify_user"),
        mail_events=parsed("notification", values.get("notification"), _mail_events) or [],
    )


def truth(text: str) -> bool:
    word = text.lower()
    value = word[0] in "ty" if word in ("true", "false", "yes", "no", "t", "f", "y", "n") else evaluated(text)
    if not isinstance(value, int | float):
        raise ValueError("true or false")
    return bool(value)


def _number(text: str) -> int | None:
    value = int(text) if re.fullmatch("[0-9]{1,18}", text) else None if "$$(" in text else evaluated(text)
    if isinstance(value, int | float) and not 0 <= value < 1e19:
        raise ValueError("an amount")
    return math.ceil(value) if isinstance(value, int | float) else None


def _memory(text: str) -> int | None:
    found = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)\s*(?:([KMGTP])(?:I?B)?)?", text.upper())
    return math.ceil(float(found[1]) * _MIB[found[2] or "M"]) if found else _number(text)


def _mail_events(text: str) -> list[MailEvent]:
    if text.lower() not in _EVENTS:
        raise ValueError("one of Never, Error, Complete and Always")
    return list(_EVENTS[text.lower()])


def _with_variables(directives: list[NativeOption], variables: dict[str, str]) -> list[NativeOption]:
    """Keep the first item's variables, so that later jobs are submitted without reading the list again."""
    end = next((place for place, option in enumerate(directives) if option.flag == syntax.QUEUE), len(directives))
    return [*directives[:end], *(NativeOption(*variable) for variable in variables.items()), *directives[end:]]


def _require_program(spec: JobSpec, values: dict[str, str]) -> None:
    if spec.has("-interactive"):
        return
    if spec.has(syntax.QUEUE) and values.keys().isdisjoint(_GIVE_A_PROGRAM):
        raise SamError("the submit file has no executable")
    if any(option.flag == "executable" for option in spec.directives) and not spec.has(syntax.QUEUE, "-queue"):
        raise SamError("the submit file has no queue statement")


def _varying(batches: list[Batch], first: dict[str, str]) -> list[str]:
    varying: set[str] = set()
    for values in islice(processes(batches), 2 if len(batches) == 1 and batches[0].is_regular else None):
        varying.update(command for command, _ in values.items() ^ first.items())
    return sorted(varying)


def _transfers(values: dict[str, str]) -> bool:
    return values.get("should_transfer_files", "").upper() in ("YES", "TRUE")


def _may_vary(command: str, values: dict[str, str]) -> bool:
    if command == "initialdir":  # one job runs many processes, and its outputs go home to one directory
        return not _transfers(values)
    return command in (*LAUNCH, "log", "batch_name")


def _is_for_plain_jobs(command: str, value: str, values: dict[str, str], is_described: bool) -> bool:
    if command in LAUNCH:
        return "$$(" in value  # filled in from the machine that is matched
    if command in ("docker_image", "container_image"):
        return is_described and not values.keys() & {"executable", "shell"}
    if command in ("universe", "success_exit_code"):
        return value.lower() not in (*_UNIVERSES, "0")
    return command in ("output_destination", "output_directory", "noop_job", "skip_if_dataflow") or "cron_" in command


def _queues_under_condition(directives: list[NativeOption]) -> bool:
    depths = accumulate(open_conditions([option]) for option in directives)
    return any(option.flag == syntax.QUEUE and depth for option, depth in zip(directives, depths, strict=True))


def _is_portable(command: str, values: dict[str, str], spec: JobSpec) -> bool:
    value = values[command]
    if command in ("transfer_input_files", "transfer_output_files"):
        # A transfer puts files side by side, wherever they came from.
        keeps_paths = values.get("preserve_relative_paths", "").lower() == "true"
        names = [os.path.normpath(name.strip()) + "/" * name.strip().endswith("/") for name in value.split(",")]
        moved = [name for name in names if "/" in name and not (keeps_paths and name[0] not in "/.")]
        return "://" not in value and not (moved and _transfers(values))
    for field in ("cpus", "memory_mib", "gpus", "walltime_s", "begin_at"):
        if command.lower() in map(str.lower, OPTION_FOR[field]):
            return getattr(spec, field) is not None or value == "0"
    if command == "universe":
        return value.lower() == "vanilla"
    return command in (*_UNDERSTOOD, *_NO_EFFECT_ELSEWHERE) or bool(re.fullmatch(_SHARED_FILES_GIVE, command))


def _outside_macros(spec: JobSpec) -> list[str]:
    return [option.value or "" for option in spec.options if option.flag in (syntax.CONTROL, syntax.QUEUE, "-queue")]
