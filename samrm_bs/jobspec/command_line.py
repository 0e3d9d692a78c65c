"""Read sam-submit's command line. Its dialect depends on the script, and finding the script on the dialect."""

import contextlib
import math
import os
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Dialect
from samrm_bs.jobspec.model import Program
from samrm_bs.jobspec.options import ABOUT_US, Words, split_words
from samrm_bs.jobspec.request import Request, combine
from samrm_bs.jobspec.script import our_directives, read_script, recognised

WITHOUT_BATCH_SYSTEM = "slurm"
_NO_SENSE = math.inf


class AboutUs(Exception):
    """The user asks for help or the version, and for no job."""


class Site(NamedTuple):
    """The batch system that a job would go to."""

    dialect: str | None = None
    own: Mapping[str, Any] = MappingProxyType({})  # its adapter's own settings


class _Reading(NamedTuple):
    dialect: Dialect
    words: Words


def read_request(
    given: list[str], called_as: str, site_for: Callable[[str | None], Site], env: Mapping[str, str]
) -> Request:
    """`site_for` is given the value of --adapter."""
    linked = [name for name, (command, _) in dialects.KNOWN.items() if command == called_as]
    asked = _peek(given, "--dialect").lower()
    if asked in dialects.KNOWN:
        first, others = asked, []
    else:
        others = linked or list(dialects.KNOWN)
        site = site_for(_peek(given, "--adapter") or None).dialect
        first = site if site in others else min(linked or others[:1], key=lambda name: _misfit(given, name, env))
    reading = _find_script(given, first, others, env)
    if about := [option.flag for option in reading.words.native if option.flag in ABOUT_US]:
        raise AboutUs(about[0])
    program = named_program(reading.words, reading.dialect) or Program(read_script(None), [])
    notices: list[str] = []
    ours = (our_directives(program.script, notices) if program.script else {}) | reading.words.ours
    chosen = ours.get("dialect")
    unread: list[str] = []
    if chosen is None:
        site = site_for(ours.get("adapter")).dialect
        default = reading.dialect.name if linked or reading.dialect.name != first else site or WITHOUT_BATCH_SYSTEM
        default = site if site and site in linked else default
        chosen, *unread = (recognised(program.script, site or default) if program.script else []) or [default]
        if chosen != site and reading.words.native:  # the typed options may tell PBS from Torque
            kin = [name for name, marks in dialects.KNOWN.items() if marks == dialects.KNOWN[chosen]]
            chosen = min([chosen, *kin], key=lambda name: _misfit(given, name, env))
    elif program.script:
        unread = [name for name in recognised(program.script, chosen) if dialects.KNOWN[name] != dialects.KNOWN[chosen]]
    notices += [f"{program.name} is read as a script for {chosen}; its lines for {name} are not" for name in unread]
    if not linked or chosen in linked:
        reading = _read_again(given, reading, dialects.named(chosen), env)
    target = Site() if chosen == reading.dialect.name else site_for(ours.get("adapter"))
    own = target.own if target.dialect == reading.dialect.name else None
    request = combine(program, reading.words.ours, reading.words.native, reading.dialect, chosen, env, own)
    request.notices[:] = dict.fromkeys([*notices, *request.notices])
    return request


def named_program(words: Words, dialect: Dialect) -> Program | None:
    if words.is_command and not any(words.rest[:1]):
        raise SamError("no command follows --")
    special = dialect.program(words.native, words.rest)
    if words.is_command:
        return Program(None, words.rest)
    if special or not words.rest:
        return special
    return Program(read_script(None if words.rest[0] == "-" else words.rest[0]), words.rest[1:])


def _peek(given: list[str], flag: str) -> str:
    """Find an option's value before the native options can be told from theirs."""
    for word, following in zip(given, [*given[1:], ""], strict=False):
        if word == "--":
            break
        if word.partition("=")[0] == flag:
            is_before_script = not any(map(_looks_like_script, given[: given.index(word)]))
            return (word.partition("=")[2] or following) if is_before_script else ""
    return ""


def _looks_like_script(word: str) -> bool:
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(word):
            with open(word, "rb") as file:
                return file.read(2) == b"#!"
    return False


def _misfit(given: list[str], name: str, env: Mapping[str, str]) -> float:
    """Return how many of the typed options only this dialect's own system could take, if they make sense in it."""
    dialect = dialects.named(name)
    with contextlib.suppress(SamError):
        words = split_words(given, dialect)
        is_known = dialect.flags is None or all(option.flag in dialect.flags for option in words.native)
        is_found = words.is_command or not words.rest or os.path.exists(words.rest[0])
        if is_known and (is_found or dialect.program(words.native, words.rest)):
            return len(dialect.describe([], words.native, env).unportable)
    return _NO_SENSE


def _find_script(given: list[str], first: str, others: list[str], env: Mapping[str, str]) -> _Reading:
    """Split by the first dialect, unless that finds no program and another finds a script of its own."""
    failure = None
    try:
        reading = _Reading(dialects.named(first), split_words(given, dialects.named(first)))
        words = reading.words
        if len(words.rest) > 1 and not words.is_command and (found := _submit_file_among(given, others)):
            return found
        if words.is_command or not words.native:
            return reading
        if words.rest and os.path.exists(words.rest[0]):
            reading.dialect.describe([], words.native, env)
            return reading
        if not words.rest and not os.path.isfile(given[-1]):
            return reading
    except SamError as error:
        failure = error
    for name in others:
        with contextlib.suppress(SamError):
            other = split_words(given, dialects.named(name))
            has_other_program = failure or reading.words.rest or other.rest
            if name == first or not has_other_program or other.is_command:
                continue
            if _has_own_script(other, name, given) or (_has_plain_script(other) and not _misfit(given, name, env)):
                return _Reading(dialects.named(name), other)
    if failure:
        raise failure
    return reading


def _submit_file_among(given: list[str], others: list[str]) -> _Reading | None:
    """What other dialects take for a script and its arguments may be condor_submit's words around a submit file."""
    with contextlib.suppress(SamError):
        if "htcondor" in others and not any(map(_looks_like_script, given)):
            words = split_words(given, dialects.named("htcondor"))
            if len(words.rest) == 1 and _has_own_script(words, "htcondor", given):
                return _Reading(dialects.named("htcondor"), words)
    return None


def _has_own_script(words: Words, name: str, given: list[str]) -> bool:
    if not words.rest and _looks_like_script(given[-1]):
        return False
    return name in recognised(read_script(words.rest[0] if words.rest else None), name)


def _has_plain_script(words: Words) -> bool:
    return bool(words.rest) and not recognised(read_script(words.rest[0]), None)


def _read_again(given: list[str], reading: _Reading, dialect: Dialect, env: Mapping[str, str]) -> _Reading:
    """Prefer the script's dialect for the typed options, if they make sense in it and name the same program."""
    if dialect is reading.dialect or not reading.words.native:
        return _Reading(dialect, reading.words)
    if (
        _misfit(given, dialect.name, env) == _NO_SENSE
        or (words := split_words(given, dialect)).rest != reading.words.rest
    ):
        return reading
    return _Reading(dialect, words)
