"""The prologue and epilogue that a site installs in its batch system."""

import json
import os
import sys

from samrm_bs import places
from samrm_bs.client.transport import Connection
from samrm_bs.errors import SamError, cause


def write_slurm_hooks(state_dir: str, folder: str) -> list[str]:
    """Write both scripts, with the station's address and hook token beside them. Return lines for slurm.conf."""
    import shlex
    from importlib.resources import files

    from samrm_bs.launch import library_line, python_command

    folder, lines = os.path.abspath(folder), []
    template = files("samrm_bs.wrappers").joinpath("slurm_hook.sh").read_text()
    try:
        os.makedirs(folder, exist_ok=True)
        for name in (places.HOOK_TOKEN, places.ADDRESS):
            with open(os.path.join(state_dir, name)) as file:
                places.write_whole(os.path.join(folder, name), file.read())
        for event, key in (("prologue", "Prolog"), ("epilogue", "Epilog")):
            call = shlex.join([*python_command(__name__), event, state_dir, folder])
            path = os.path.join(folder, f"samrm-{event}.sh")
            places.write_whole(path, template.replace("@LIBRARIES@\n", library_line()).replace("@CALL@", call), 0o755)
            lines.append(f"{key}={path}")
    except OSError as error:
        raise SamError(f"cannot write the hooks: {cause(error)}; run this as the station's user or root") from None
    return lines


def main() -> None:
    event, state_dir, folder, native_id, uid = sys.argv[1:]
    with open(os.path.join(folder, places.HOOK_TOKEN)) as token:
        connection = Connection([os.path.join(where, places.ADDRESS) for where in (state_dir, folder)], token.read())
    connection.call("POST", "/v1/hooks", json.dumps({"event": event, "native_id": native_id, "uid": int(uid)}))
