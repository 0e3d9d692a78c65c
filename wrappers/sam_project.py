"""What SAM's calls act on, and how that looks from inside a job of sam-submit."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from typing import Any

from samrm_bs.errors import shown

from .feed import Feed
from .hands import Hands
from .sam_process import Dispenser, Process, Refusal
from .setting import Setting

IDS_PER_JOB = 100_000  # scripts name their outputs by process id, so no two jobs share one
_NO_START = (
    "a job can start no project but its own, on $SAM_DATASET; "
    "start one with `sam-submit --dataset NAME SCRIPT`, or run the script with `samrm sam`"
)


class NotServed(Exception):
    """A call of SAM's that has no counterpart here."""


class Project(ABC):
    def __init__(self, name: str) -> None:
        self.name = name
        self.processes: dict[str, Process] = {}  # those that were established at this port

    @abstractmethod
    def establish(self, fields: dict[str, str], limit: int) -> Process: ...

    @abstractmethod
    def end(self) -> None: ...

    @abstractmethod
    def progress(self) -> dict[str, Any]:
        """Return the project's state, and the counts of all its files."""

    def process_summaries(self) -> list[dict[str, Any]]:
        return [process.dispenser.summary(process) for process in list(self.processes.values())]

    def process(self, number: str) -> Process:
        if number not in self.processes:
            raise Refusal(404, "ProcessNotFound", f"no process {shown(number)} was established at this port")
        return self.processes[number]

    def described(self, description: str) -> Process:
        found = [each for each in list(self.processes.values()) if each.fields.get("description") == description]
        if len(found) != 1:
            code, kind = (409, "Conflict") if found else (404, "ProcessNotFound")
            raise Refusal(code, kind, f"this port has {len(found)} processes described as {shown(description)}")
        return found[0]


class Directory(ABC):
    """The projects that one port serves."""

    def __init__(self, base: str) -> None:
        self.base = base
        self.refused: set[str] = set()  # calls that were answered with 501

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def find(self, name: str) -> Project: ...

    @abstractmethod
    def start(self, name: str, fields: dict[str, str]) -> Project: ...


class JobProject(Project):
    """One job's part in its project."""

    def __init__(self, hands: Hands, feed: Feed, setting: Setting) -> None:
        super().__init__(setting.project)
        self._feed, self._dispenser = feed, Dispenser(hands, feed, setting.folder)
        self._numbering = threading.Lock()

    def establish(self, fields: dict[str, str], limit: int) -> Process:
        with self._numbering:
            if self._dispenser.has_ended:
                raise Refusal(410, "ProjectEnded", f"this job has ended its part of project {self.name}")
            if len(self.processes) + 1 >= IDS_PER_JOB:
                raise Refusal(409, "Conflict", f"one job can have no more than {IDS_PER_JOB - 1:,} processes")
            process = Process(self._feed.job * IDS_PER_JOB + len(self.processes) + 1, fields, limit, self._dispenser)
            self.processes[str(process.number)] = process
            return process

    def end(self) -> None:
        self._dispenser.has_ended = True

    def progress(self) -> dict[str, Any]:
        self._feed.flush()
        progress: dict[str, Any] = self._feed.call_aside(f"/v1/jobs/{self._feed.job}/summary", {})
        return progress

    def complaint(self) -> str | None:
        for process in list(self.processes.values()):
            if process.status == "bad" and process.counts["consumed"]:
                return f"the program set the status of its process {process.number} to bad"
        return None


class JobDirectory(Directory):
    def __init__(self, base: str, project: JobProject, dataset: str | None) -> None:
        super().__init__(base)
        self.project, self._dataset = project, dataset
        self._names = {project.name}  # and those that the program has started it under

    def names(self) -> list[str]:
        return [self.project.name]

    def find(self, name: str) -> Project:
        if name not in self._names:
            message = f"this job knows no project {shown(name)}; its own is $SAM_PROJECT, {self.project.name}"
            raise Refusal(404, "ProjectNotFound", message)
        return self.project

    def start(self, name: str, fields: dict[str, str]) -> Project:
        """A script that starts a project on the job's own dataset is given the one that is running."""
        if self._dataset is None or fields.get("defname") != self._dataset:
            raise NotServed(_NO_START)
        self._names.add(name)
        return self.project
