"""Pack the wrapper for workers that share no file system with the submit host."""

import io
import os
import shlex
import zipfile
from importlib.resources import files

from samrm_bs import places
from samrm_bs.plan import OUTWARD_FILE, PARTS_FILE, RETURN_FILE, TOKEN_FILE

# These use the standard library alone, and run on Python 3.9.
TRAVELLING = {
    "samrm_bs": "__init__ errors places plan",
    "samrm_bs.client": "__init__ iterator job_socket transport",
    "samrm_bs.wrappers": (
        "__init__ arrival chirp feed hands job journey launching loop parts per_unit runner sam_http sam_port "
        "sam_process sam_project setting signals"
    ),
}
_ON_EVERY_WORKER = ("/bin/", "/sbin/", "/usr/bin/", "/usr/sbin/", "/cvmfs/")


def pack(revision: str, program: str | None) -> list[str]:
    """Return the files that are to go with each job. `program` is the path of the command, if it has one."""
    spool, parcel = os.path.dirname(revision), io.BytesIO()
    with zipfile.ZipFile(parcel, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as archive:
        archive.writestr("__main__.py", "from samrm_bs.wrappers.arrival import main\nmain()\n")
        for package, modules in TRAVELLING.items():
            for name in (f"{module}.py" for module in modules.split()):
                archive.writestr(f"{package.replace('.', '/')}/{name}", files(package).joinpath(name).read_bytes())
        for name in os.listdir(revision):
            archive.write(os.path.join(revision, name), f"revision/{name}")
        for name in {TOKEN_FILE, PARTS_FILE} & set(os.listdir(spool)):
            archive.write(os.path.join(spool, name), name)
    luggage = [os.path.join(revision, OUTWARD_FILE), os.path.join(os.path.dirname(spool), places.ADDRESS)]
    places.write_whole(luggage[0], parcel.getvalue())
    if program and os.path.isfile(program) and not program.startswith(_ON_EVERY_WORKER):
        # A link, since HTCondor cannot be given every folder's name. The program arrives under its own name.
        luggage.append(os.path.join(revision, "program", os.path.basename(program)))
        os.mkdir(os.path.dirname(luggage[-1]))
        os.symlink(program, luggage[-1])
    return luggage


def arrival_lines(python: str) -> str:
    """Return the lines of /bin/sh that start the wrapper from its luggage, if the adapter's $samrm_luggage holds it."""
    start = f'{shlex.quote(python)} -I "$samrm_luggage/{OUTWARD_FILE}" "$samrm_job" "$samrm_id"'
    return f'if [ -e "$samrm_luggage/{OUTWARD_FILE}" ]; then\n: > "$samrm_luggage/{RETURN_FILE}"\nexec {start}\nfi\n'
