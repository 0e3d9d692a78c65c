"""Linked under a native command's name, sam-submit stays out of the way of calls that are not meant for it."""

import contextlib
import os
import sys

from samrm_bs.batch.programs import native_program
from samrm_bs.config import BatchSettings
from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.command_line import named_program
from samrm_bs.jobspec.model import Script
from samrm_bs.jobspec.options import ABOUT_US, OPTIONS, split_words
from samrm_bs.jobspec.script import OUR_LINE, content_of, read_script, recognised


def hand_over_untouched(command: str, site_dialect: str, site: BatchSettings) -> None:
    """Become the native command, unless we have an option, a #SAM line or a script to translate."""
    given, dialect, script = sys.argv[1:], dialects.named(site_dialect), None
    typed = {word.partition("=")[0] for word in given} & OPTIONS.keys() - {"--wait"}  # which sbatch has too
    reads_stdin = False
    with contextlib.suppress(SamError):  # the native command knows best what is wrong with the call
        words = split_words(given, dialect)
        typed = set(words.ours) - {"wait"}
        if not typed and not any(option.flag in ABOUT_US for option in words.native):
            reads_stdin = not words.is_command and words.rest in ([], ["-"])
            program = named_program(words, dialect)
            reads_stdin &= program is None or bool(program.script and program.script.from_stdin)
            script = program.script if program else read_script(None)
    if typed or (script and _needs_us(script, site_dialect)):
        return
    env = site.over(os.environ)
    native = native_program(command, env)
    if native is None:
        raise SamError(f"the batch system's own {command} is not on the PATH")
    if reads_stdin and sys.stdin and not sys.stdin.isatty():
        with open(os.memfd_create("script"), "w+b") as again:
            again.write(content_of(None) + sys.stdin.buffer.read())
            again.seek(0)
            os.dup2(again.fileno(), 0)
    os.execve(native, [native, *given], env)


def _needs_us(script: Script, site_dialect: str) -> bool:
    return bool(OUR_LINE.search(script.text)) or recognised(script, site_dialect)[:1] not in ([], [site_dialect])
