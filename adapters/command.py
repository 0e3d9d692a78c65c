"""Any other batch system, by commands and patterns that the site file gives. docs/other-systems.md has the keys."""

import os
import pwd
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from samrm_bs import places
from samrm_bs.batch import tags
from samrm_bs.batch.commands import Commands, Phrases, new_id
from samrm_bs.batch.interface import (
    Abilities,
    Adapter,
    Context,
    GatePool,
    Gates,
    JobStatus,
    Opening,
    Refused,
    Submission,
)
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.dialects.values import clock_time, divided, plain_name
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.jobspec.translation import refusal, typed_for

from .command_settings import FOR_FIELD, OWN_LINES, PLACEHOLDER, CommandSettings, State, Words

_PLAIN = re.compile(r"[\w.,:@/+=%-]*")


class CommandAdapter(Adapter, Gates):
    abilities = Abilities(dialect=None)
    Settings = CommandSettings

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._own = own = settings.own_as(CommandSettings)
        self._commands = Commands(Phrases(own.busy, own.down, own.unclear), settings.timeout, Context("/", env))
        self._always = {"user": pwd.getpwuid(os.getuid()).pw_name}

    @classmethod
    def abilities_with(cls, settings: BatchSettings) -> Abilities:
        if not settings.own:
            raise Refused("the command adapter is defined by a [batch.NAME] section, and there is none")
        own = settings.own_as(CommandSettings)
        commands = (own.submit, own.status, own.release, own.cancel)
        return replace(
            cls.abilities,
            models=("i", "ii") if own.set_gate else ("i",),
            commands=tuple(dict.fromkeys(str(command[0]) for command in commands)),
            connection_variables=own.variables,
            lowers_priority="steps_down" in own.placeholders and "priority" in re.compile(own.row).groupindex,
            holds_again=own.hold is not None,
            tells_endings="ended" in own.states,
            own_lines=own.directives,
        )

    def review(self, spec: JobSpec) -> list[str]:
        if spec.unportable:
            raise refusal(spec, "this batch system", spec.unportable)
        needed = {field: names for field, names in FOR_FIELD.items() if getattr(spec, field)}
        lacking = [field for field, names in needed.items() if not self._own.placeholders & set(names)]
        lacking += ["dependencies" for d in spec.dependencies if f"after_{d.after}" not in self._own.placeholders]
        for field in lacking:
            raise refusal(spec, "this batch system", typed_for(spec, field), "its section has no placeholder for that")
        return []

    def submit(self, submission: Submission) -> list[str]:
        own, values, lines = self._own, self._always | _values(submission), []
        for line in own.header:
            lines += submission.spec.own_lines if line == OWN_LINES else _filled([line], values, is_code=True)
        if submission.log_folder:
            lines.append(f'exec >> {shlex.quote(submission.log_folder)}/"job-{own.own_id}.log" 2>&1')
        script = submission.script(own.own_id, header="".join(f"{line}\n" for line in lines))
        places.write_whole(submission.script_path, script, 0o700)
        output = self._commands.once(_command(own.submit, values), submission.context, script)
        found = [match[1] for match in re.finditer(own.submitted, output, re.MULTILINE)]
        return [new_id(found[-1] if found else None, output)]

    def poll(self) -> list[JobStatus]:
        output = self._commands.repeatable(_command(self._own.status, self._always))
        rows = (match.groupdict() for match in re.finditer(self._own.row, output, re.MULTILINE))
        return [self._status(row) for row in rows if tags.is_tag(row["tag"] or "")]

    def _status(self, row: dict[str, Any]) -> JobStatus:
        # A state that the section does not know must never pass for an end.
        state: State = next(
            (name for name, words in self._own.states.items() if re.fullmatch(words, row["state"])), "running"
        )
        code = f"exit code {row['exit_code']}" if row.get("exit_code") and state == "ended" else None
        detail = (
            "" if state in ("held", "running") else ", ".join(filter(None, [row["state"], row.get("detail"), code]))
        )
        priority = int(row["priority"]) if re.fullmatch("-?[0-9]{1,18}", row.get("priority") or "") else None
        if state == "cancelled":
            return JobStatus(row["tag"], row["id"], "ended", detail)
        return JobStatus(row["tag"], row["id"], state, detail, by_itself=state == "ended", priority=priority)

    def release(self, native_ids: Sequence[str]) -> None:
        self._for_jobs(self._own.release, native_ids)

    def hold(self, native_ids: Sequence[str]) -> None:
        if self._own.hold:
            self._for_jobs(self._own.hold, native_ids)

    def cancel(self, native_ids: Sequence[str]) -> None:
        self._for_jobs(self._own.cancel, native_ids)

    def _for_jobs(self, command: Words, native_ids: Sequence[str]) -> None:
        if "{id}" not in str(command):
            self._commands.for_jobs(_command(command, self._always), native_ids)
            return
        for native_id in native_ids:
            *words, last = _command(command, self._always | {"id": native_id})
            self._commands.for_jobs(words, [last])

    def list_gates(self) -> GatePool:
        return GatePool(
            [f"{self.settings.gate_prefix}{n}" for n in range(self._own.gates)], "cache_gb" in self._own.placeholders
        )

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        command = (None if opening else self._own.free_gate) or self._own.set_gate or []
        self._commands.repeatable(
            _command(command, self._always | {"gate": gate, "jobs": opening.jobs if opening else 0})
        )

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        return (
            f"# define counted resources {', '.join(self.list_gates().gates)}, whose counts the command set_gate sets"
        )


def _values(submission: Submission) -> dict[str, Any]:
    """A placeholder with no value takes its line, or its group of words, with it."""
    spec, is_first = submission.spec, not submission.project_has_run
    values: dict[str, Any] = {field: getattr(spec, field) for field, names in FOR_FIELD.items() if field in names}
    values |= {
        "script": submission.script_path,
        "tag": submission.tag,
        "name": plain_name(submission.name, 60),
        "log": submission.log_folder and os.path.join(submission.log_folder, f"{submission.tag}.log"),
        "walltime": spec.walltime_s and clock_time(spec.walltime_s),
        "memory_mib_per_cpu": spec.memory_mib and divided(spec.memory_mib, spec.cpus or 1),
        "begin": is_first and spec.begin_at and f"{datetime.fromtimestamp(spec.begin_at):%Y-%m-%dT%H:%M:%S}",
        "mail_events": ",".join(spec.mail_events),
        "steps_down": submission.steps_down,
        "gate": submission.gate,
        "cache_gb": divided(submission.cache_bytes, 10**9),
        "held": submission.held,
    }
    for after in {dependency.after for dependency in spec.dependencies} if is_first else ():
        values[f"after_{after}"] = ":".join(d.job for d in spec.dependencies if d.after == after)
    return {name: "" if value is True else value for name, value in values.items() if value}


def _command(words: Words, values: Mapping[str, Any]) -> list[str]:
    return [word for part in words for word in _filled([part] if isinstance(part, str) else part, values)]


def _filled(words: list[str], values: Mapping[str, Any], is_code: bool = False) -> list[str]:
    """In a directive, or a word that may be shell code, a value must be plain. We cannot know how to quote it there."""

    def text(match: re.Match[str]) -> str:
        value = str(values[match[1]])
        if (is_code or " " in match.string or value.startswith("-")) and (
            not _PLAIN.fullmatch(value) or value[:1] == "-"
        ):
            raise Refused(f"the {match[1]} {value!r} has characters that cannot be passed to this batch system")
        return value

    is_complete = all(name in values for word in words for name in PLACEHOLDER.findall(word))
    return [PLACEHOLDER.sub(text, word) for word in words] if is_complete else []
