"""The __main__ of the zip file that takes the wrapper to a worker. It needs Python 3.9 and nothing else."""

from __future__ import annotations

import os
import shlex
import sys
import zipfile

from samrm_bs.plan import CLIENT_FILE, SCRIPT_FILE

from . import job


def main() -> None:
    luggage = os.path.abspath(sys.argv[0])
    scratch = os.path.dirname(luggage)
    spool = os.path.join(scratch, ".samrm")  # a folder, because the batch system takes new plain files home
    revision = os.path.join(spool, "revision")
    os.mkdir(spool, 0o700)
    with zipfile.ZipFile(luggage) as archive:
        archive.extractall(spool, [name for name in archive.namelist() if not name.startswith("samrm_bs/")])
    client = shlex.join([sys.executable, "-I", "-S", os.path.join(revision, "job_socket.py")])
    with open(os.path.join(revision, CLIENT_FILE), "w") as file:
        file.write(f'#!/bin/sh\nexec {client} "$@"\n')
    for name in {CLIENT_FILE, SCRIPT_FILE} & set(os.listdir(revision)):
        os.chmod(os.path.join(revision, name), 0o700)
    job.run(revision, int(sys.argv[1]), sys.argv[2], scratch)
