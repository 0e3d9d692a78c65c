"""The keys that define a command adapter, checked."""

import re
from typing import Annotated, Literal

from msgspec import Meta

from samrm_bs.batch.commands import NEVER
from samrm_bs.batch.interface import OwnSettings
from samrm_bs.errors import suggestion

Words = Annotated[list[str | list[str]], Meta(min_length=1)]
State = Literal["held", "queued", "running", "stuck", "ended", "cancelled"]
PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")
OWN_LINES = "{directives}"
# For each field of the JobSpec, the placeholders that can carry it.
FOR_FIELD: dict[str, tuple[str, ...]] = {
    **{field: (field,) for field in ("queue", "account", "cpus", "tasks", "nodes", "gpus", "exclusive", "mail_to")},
    "memory_mib": ("memory_mib", "memory_mib_per_cpu"),
    "walltime_s": ("walltime_s", "walltime"),
    "begin_at": ("begin",),
    "mail_events": ("mail_events", "mail_to"),
}
_OF_JOBS = {
    *("user", "script", "tag", "name", "log", "held", "steps_down", "gate", "cache_gb", "directives"),
    *(f"after_{condition}" for condition in ("start", "end", "success", "failure")),
    *(name for names in FOR_FIELD.values() for name in names),
}


class CommandSettings(OwnSettings, kw_only=True):
    submit: Words
    header: tuple[str, ...] = ()
    directives: str | None = None
    submitted: str
    own_id: str
    status: Words
    row: str
    states: dict[State, str]
    release: Words
    hold: Words | None = None
    cancel: Words
    busy: str = NEVER
    down: str = NEVER
    unclear: str = NEVER
    variables: tuple[str, ...] = ()
    gates: Annotated[int, Meta(ge=1, le=10000)] = 8
    set_gate: Words | None = None
    free_gate: Words | None = None

    @property
    def placeholders(self) -> set[str]:
        return set(PLACEHOLDER.findall(str([self.submit, self.header])))

    def __post_init__(self) -> None:
        allowed = dict.fromkeys(("submit", "header"), _OF_JOBS) | {"status": {"user"}}
        allowed |= {key: {"user", "id"} for key in ("release", "hold", "cancel")}
        allowed |= {key: {"user", "gate", "jobs"} for key in ("set_gate", "free_gate")}
        for key, names in allowed.items():
            for name in set(PLACEHOLDER.findall(str(getattr(self, key)))) - names:
                raise ValueError(f"{key} has no placeholder {{{name}}}{suggestion(name, names)}")
        for key in ("directives", "submitted", "row", "busy", "down", "unclear"):
            _compiled(key, getattr(self, key) or "")
        for state, pattern in self.states.items():
            _compiled(f"states.{state}", pattern)
        needs = {
            "submitted needs a group in parentheses, for the job's id": re.compile(self.submitted).groups,
            "row needs the groups id, tag and state": {"id", "tag", "state"} <= re.compile(self.row).groupindex.keys(),
            "states needs a pattern for held": "held" in self.states,
            "submit or header needs {held}, or jobs would start without data": "held" in self.placeholders,
            "submit or header needs {gate}, to go with set_gate": "gate" in self.placeholders or not self.set_gate,
            f"header needs the line {OWN_LINES}, to go with directives": OWN_LINES in self.header
            or not self.directives,
        }
        for complaint in (complaint for complaint, is_met in needs.items() if not is_met):
            raise ValueError(complaint)


def _compiled(key: str, pattern: str) -> None:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{key} is not a regular expression: {error}") from None
