"""The prologue and epilogue that a site installs in its batch system."""

from __future__ import annotations

import json
import os
import pwd
import sys
from typing import TYPE_CHECKING

from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.errors import SamError, cause

if TYPE_CHECKING:  # each job of the site pays for these imports
    from samrm_bs.batch.interface import SiteHooks


def write_hooks(hooks: SiteHooks, state_dir: str, folder: str) -> str:
    """Write both scripts, with the station's address and hook token beside them. Return how to install them."""
    import shlex
    from importlib.resources import files

    from samrm_bs.launch import library_line, python_command

    folder, paths = os.path.abspath(folder), {}
    template = files("samrm_bs.wrappers").joinpath("site_hook.sh").read_text()
    try:
        os.makedirs(folder, exist_ok=True)
        for name in (places.HOOK_TOKEN, places.ADDRESS):
            with open(os.path.join(state_dir, name)) as file:
                places.write_whole(os.path.join(folder, name), file.read(), 0o644 if hooks.runs_as_user else 0o600)
        for event in ("prologue", "epilogue"):
            call = (
                f'{shlex.join([*python_command(__name__), event, state_dir, folder])} "{hooks.job_id}" "{hooks.user}"'
            )
            paths[event] = os.path.join(folder, f"samrm-{event}.sh")
            script = template.replace("@DETACHED@", "" if hooks.epilogue_waits and event == "epilogue" else " &")
            script = script.replace("@LIBRARIES@\n", library_line()).replace("@CALL@", call)
            places.write_whole(paths[event], script, 0o755)
    except OSError as error:
        raise SamError(f"cannot write the hooks: {cause(error)}; run this as the station's user or root") from None
    return hooks.instructions.format(**paths)


def main() -> None:
    event, state_dir, folder, native_id, user = sys.argv[1:]
    uid = int(user) if user.isdigit() else pwd.getpwnam(user).pw_uid
    with open(os.path.join(folder, places.HOOK_TOKEN)) as token:
        connection = Connection([os.path.join(where, places.ADDRESS) for where in (state_dir, folder)], token.read())
    connection.call("POST", "/v1/hooks", json.dumps({"event": event, "native_id": native_id, "uid": uid}))
