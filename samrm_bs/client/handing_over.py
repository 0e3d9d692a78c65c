"""A job with no dataset, in the site's own dialect, goes to the native command as it is."""

import os
import shlex
import subprocess
import sys
import tempfile
from typing import NamedTuple

from samrm_bs import places
from samrm_bs.batch.interface import Adapter
from samrm_bs.batch.programs import native_program
from samrm_bs.jobspec.request import Request


class HandedOver(NamedTuple):
    job: str | None
    exit_code: int


def hand_over(request: Request, adapter: Adapter) -> HandedOver | None:
    """Return None if it must run as a project instead. The command's own words reach the user."""
    dialect, script = request.dialect, request.program.script
    env = adapter.settings.over(os.environ)
    program = native_program(dialect.command, env)
    if adapter.abilities_with(adapter.settings).dialect != dialect.name or request.written or program is None:
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = script.path if script and script.path else os.path.join(folder, request.program.name)
        text = script.text if script else f"#!/bin/sh\nexec {shlex.join(request.program.words)}\n"
        if script is None or script.path is None:
            places.write_whole(path, text, 0o700)
        command = dialect.native_command(request.spec, request.program, path, request.options.wait)
        if command is None:
            return None
        given = os.fsencode(text) if dialect.script_on_stdin else b""
        output = subprocess.PIPE if request.options.json else None
        sys.stdout.flush()
        ran = subprocess.run([program, *command[1:]], env=env, input=given, stdout=output, check=False)
    return HandedOver(dialect.job_id(os.fsdecode(ran.stdout or b"")), ran.returncode)
