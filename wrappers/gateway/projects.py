"""The user's projects, as one gateway serves them."""

import os
import threading
from dataclasses import dataclass
from typing import Any

from samrm_bs.batch.choice import adapter_class, choose_batch
from samrm_bs.config import load_config
from samrm_bs.errors import SamError, StationDown
from samrm_bs.protocol import Joining
from samrm_bs.sam_protocol import SamStart

from ..runner import Run
from ..sam_process import Process, Refusal
from ..sam_project import Directory, Project
from ..signals import Signals
from .consumer import ENDED_WELL, Consumer, ConsumerFeed
from .definitions import Definitions, snapshot_name
from .link import Link, route

_ABANDONED = Run(1, False, 0.0, "its process had not ended, and still held a file, when the project was ended")


@dataclass
class Terms:
    """What all of a gateway's projects and consumers share."""

    link: Link
    signals: Signals
    folder: str
    done_at_release: bool
    attempts: int
    mode: str | None


class OpenProject(Project):
    def __init__(self, name: str, terms: Terms) -> None:
        super().__init__(name)
        self.consumers: list[tuple[Consumer, Process]] = []
        self._terms, self._link = terms, terms.link
        self._unanswered: list[str] = []  # nonces of consumers that the station may have made already

    def establish(self, fields: dict[str, str], limit: int) -> Process:
        try:
            nonce = self._unanswered.pop()
        except IndexError:
            nonce = os.urandom(8).hex()
        try:
            welcome = self._link.about(self.name, "POST", "/attach", Joining(nonce, "", os.uname().nodename, []))
        except StationDown:
            self._unanswered.append(nonce)
            raise
        if welcome["refusal"]:
            raise Refusal(410, "ProjectEnded", welcome["refusal"])
        feed = ConsumerFeed(self._link, self.name, welcome, self._terms.signals)
        consumer = Consumer(feed, self._terms.folder, self._terms.done_at_release)
        process = self.processes[str(feed.job)] = Process(feed.job, fields, limit, consumer)
        self.consumers.append((consumer, process))
        return process

    def end(self) -> None:
        """The command's exit code is not known yet, so a process that stopped in mid-file is taken to have crashed."""
        for consumer, process in list(self.consumers):
            consumer.close(process, _ABANDONED if process.status == "active" and process.in_hand else ENDED_WELL)
        self._link.about(self.name, "POST", "/end")

    def progress(self) -> dict[str, Any]:
        self.flush()
        progress: dict[str, Any] = self._link.about(self.name, "GET")
        return progress

    def flush(self) -> None:
        for consumer, _ in list(self.consumers):
            consumer.flush()

    def process_summaries(self) -> list[dict[str, Any]]:
        everywhere = {one["process_id"]: one for one in self._link.about(self.name, "GET", "/processes")}
        for own in super().process_summaries():
            everywhere[own["process_id"]] = {"node": os.uname().nodename} | own
        return list(everywhere.values())


class UserDirectory(Directory):
    def __init__(self, terms: Terms) -> None:
        super().__init__("")
        self.projects: dict[str, OpenProject] = {}
        self.definitions = Definitions(terms.link)
        self._terms, self._link = terms, terms.link
        self._starting = threading.Lock()

    def names(self) -> list[str]:
        names: list[str] = self._link.call("GET", "/v1/sam", None, "NotFound")["names"]
        return names

    def find(self, name: str) -> OpenProject:
        if name not in self.projects:
            known_as = self._link.about(name, "GET")["project_name"]
            self.projects[name] = self.projects.setdefault(known_as, OpenProject(known_as, self._terms))
        return self.projects[name]

    def start(self, name: str, fields: dict[str, str]) -> Project:
        if ("defname" in fields) == ("snapshot_id" in fields):
            raise Refusal(400, "BadRequest", "give either defname or snapshot_id")
        with self._starting:
            try:
                asked = SamStart(
                    dataset=fields.get("defname") or snapshot_name(fields["snapshot_id"]),
                    token_hash=self._link.token_hash(name),
                    attempts=self._terms.attempts,
                    needs_network=self._may_have_remote_consumers(),
                    group=fields.get("group"),
                    mode=self._terms.mode,
                )
            except SamError as error:
                raise Refusal(400, "BadRequest", str(error)) from None
        if refusal := self._link.call("PUT", route(name), asked, "DefinitionNotFound")["refusal"]:
            raise Refusal(409, "ProjectAlreadyExists", refusal)
        return self.find(name)

    def _may_have_remote_consumers(self) -> bool:
        _, settings = choose_batch(load_config(self._link.station.config_path), None, os.environ)
        return adapter_class(settings.adapter).abilities_with(settings).runs_elsewhere
