"""Carry a job from one dialect to another, or refuse it and name the option."""

from collections.abc import Mapping
from typing import Any

import msgspec

from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Untranslatable
from samrm_bs.jobspec.model import JobSpec


def translated(spec: JobSpec, target: str, site: Mapping[str, Any]) -> JobSpec:
    """Return the same job, with the target's options in place of its own."""
    if spec.dialect == target:
        return spec
    if spec.unportable:
        is_typed = {dialects.named(spec.dialect).shown(option) for option in spec.arguments} & set(spec.unportable)
        raise refusal(spec, target, spec.unportable, "typed options are read in the script's dialect" * bool(is_typed))
    try:
        options = dialects.named(target).write(spec, site)
    except Untranslatable as error:
        raise refusal(spec, target, typed_for(spec, error.field), str(error)) from None
    return msgspec.structs.replace(spec, dialect=target, directives=[], arguments=options)


def left_out(spec: JobSpec, target: str | None) -> list[str]:
    """Return a notice of the options that have no effect on the target's system."""
    if spec.dialect == target or not spec.ignored_elsewhere:
        return []
    return [f"no effect outside {spec.dialect}: {', '.join(map(repr, spec.ignored_elsewhere))}"]


def typed_for(spec: JobSpec, field: str) -> list[str]:
    """Return the options, as typed, that gave a field its value."""
    dialect = dialects.named(spec.dialect)
    flags = dialect.option_for.get(field, ())
    return [dialect.shown(option) for option in spec.options if option.flag in flags] or list(flags) or [field]


def refusal(spec: JobSpec, target: str, options: list[str], reason: str = "") -> SamError:
    named = ", ".join(map(repr, dict.fromkeys(options)))
    return SamError(f"{named} cannot be translated from {spec.dialect} to {target}{': ' * bool(reason)}{reason}")
