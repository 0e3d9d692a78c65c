"""DRMAA cannot list jobs, so each submission leaves files, named by its first tag, in one folder.

TAG.sh      its script, which some libraries read only when the job starts
TAG.ids     its jobs' ids; locked while it is under way, and empty if the answer was lost
TAG.seen    the id of one job, noted by the job itself because that file was empty
TAG.end     how one job ended, which a library tells only once
"""

import contextlib
import glob
import json
import os
import shlex
import time
from collections.abc import Collection

from samrm_bs import places
from samrm_bs.batch import tags
from samrm_bs.batch.interface import Down, JobStatus

KEEP_SECONDS = 600  # after a submission's last job was seen alive


class Register:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def path(self, tag: str, kind: str) -> str:
        return os.path.join(self.folder, f"{tag}.{kind}")

    def self_report(self, first: str) -> str:
        """Return the line of /bin/sh with which a job makes itself known."""
        stem = shlex.quote(os.path.join(self.folder, first.rstrip("0123456789")))
        return f'[ -s {shlex.quote(self.path(first, "ids"))} ] || echo "$samrm_id" > {stem}"$samrm_job.seen"\n'

    def submissions(self) -> dict[str, dict[str, str]]:
        """Return, for each file of ids, the id of each tag. A list would be incomplete while one is under way."""
        found = {}
        for path in (*self._files("seen"), *self._files("ids")):
            with contextlib.suppress(FileNotFoundError), open(path) as file:
                if not (ids := file.read().split()):
                    lock = places.try_lock(path)
                    if lock is None:
                        raise Down("the DRMAA library has not yet answered a submission")
                    lock.close()
                    ids = file.read().split()
                found[path] = {tags.following(_tag_of(path), place): each for place, each in enumerate(ids)}
        return found

    def endings(self) -> dict[str, JobStatus]:
        found = {}
        for path in self._files("end"):
            with contextlib.suppress(FileNotFoundError, ValueError), open(path) as file:
                native_id, detail, by_itself = json.load(file)
                found[_tag_of(path)] = JobStatus(_tag_of(path), native_id, "ended", detail, by_itself=by_itself)
        return found

    def note_end(self, status: JobStatus) -> None:
        with open(self.path(status.tag, "end"), "w") as file:
            json.dump([status.native_id, status.detail, status.by_itself], file)

    def tidy(self, submissions: dict[str, dict[str, str]], live: Collection[str]) -> None:
        for path, ids in submissions.items():
            with contextlib.suppress(FileNotFoundError):
                age = time.time() - os.stat(path).st_mtime
                if any(tag in live for tag in ids):
                    if age > KEEP_SECONDS / 10:
                        os.utime(path)
                elif age > KEEP_SECONDS:
                    _remove(self.path(_tag_of(path), "sh"), *(self.path(tag, "end") for tag in ids), path)

    def forget(self, tag_list: Collection[str]) -> None:
        _remove(*(self.path(tag, kind) for tag in tag_list for kind in ("sh", "ids", "seen", "end")))

    def _files(self, kind: str) -> list[str]:
        return glob.glob(os.path.join(glob.escape(self.folder), f"samrm-*.{kind}"))


def _tag_of(path: str) -> str:
    return os.path.basename(path).partition(".")[0]


def _remove(*paths: str) -> None:
    for path in paths:
        with contextlib.suppress(FileNotFoundError):
            os.remove(path)
