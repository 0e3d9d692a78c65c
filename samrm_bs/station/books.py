"""The station's working memory: live projects and jobs, and the events that the policy has yet to hear."""

from __future__ import annotations

import asyncio
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass, field

from samrm_bs.config import Config
from samrm_bs.errors import Forbidden, NotFound, shown
from samrm_bs.policy.messages import Event
from samrm_bs.station.copies import Copies
from samrm_bs.station.ledger import Ledger
from samrm_bs.station.quotes import Quotes
from samrm_bs.station.records import JobRecord, ProjectRecord, StationRecord, UnitRecord
from samrm_bs.station.signals import Signal


@dataclass(eq=False)
class Job:
    record: JobRecord
    project: Project
    leased: dict[int, UnitRecord] = field(default_factory=dict)
    finished: dict[int, UnitRecord] = field(default_factory=dict)  # done once the job ends well
    heard: float = field(default_factory=time.monotonic)
    asked: int = 0  # the newest lease that it has asked for
    answered: Signal = field(default_factory=Signal)
    failed_on_a_file: bool = False
    watched: bool = False
    sends_outputs: bool = False  # it has exited, so it is silent while the batch system brings them home
    joined_as: str = ""  # its id as the job itself sees it
    detail: str = ""  # the batch system's reason for its waiting

    @property
    def is_queued(self) -> bool:
        return self.record.state in ("held", "admitted") and not self.record.cancelling


@dataclass(eq=False)
class Project:
    record: ProjectRecord
    units: dict[int, UnitRecord] = field(default_factory=dict)  # neither done nor failed
    jobs: dict[int, Job] = field(default_factory=dict)  # not ended
    in_policy: bool = False
    allowed: int = 0
    gate_is_set: bool = False
    lacks_gate: bool = False  # all are lent; it is looked at again when one is given back
    failing: set[int] = field(default_factory=set)  # units that have failed since the last success
    has_succeeded: bool = False  # with the present program
    most_jobs: int = 0
    turned_away: int = 0  # jobs in a row that started though they were not admitted
    attended: float = field(default_factory=time.monotonic)  # when a consumer of SAM's was last at work
    is_unattended: bool = False
    fruitless_jobs: int = 0
    jobs_failing_at_exit: int = 0
    full_disks: list[int] = field(default_factory=list)  # units whose runs met one since the last success
    paused_it_alone: int | None = None  # such a unit is to blame if it meets one again
    look: asyncio.Task[None] | None = None  # at whether its files are still online
    looked_at: float = 0.0
    stand_in_trouble: str = ""  # why it is not submitted yet
    trouble: str = ""  # with the batch system, and probably passing

    def jobs_in(self, state: str) -> list[Job]:
        return [job for job in self.jobs.values() if job.record.state == state]


@dataclass
class AgentLink:
    version: int = 0
    changed: Signal = field(default_factory=Signal)
    listening: int = 0
    last_seen: float = float("-inf")

    @property
    def is_alive(self) -> bool:
        return self.listening > 0 or time.monotonic() - self.last_seen < 1


class Books:
    def __init__(self, config: Config, ledger: Ledger) -> None:
        self.config = config
        self.ledger = ledger
        (self.station,) = ledger.load("stations", StationRecord) or [StationRecord(secrets.token_hex(4))]
        self.save_station()
        self.copies = Copies(config, ledger, self.station.id)
        self.records = {record.id: record for record in ledger.load("projects", ProjectRecord)}
        self.projects: dict[int, Project] = {}  # those that are not over
        self.pinning: dict[Project, None] = {}  # those of them that only pin
        self.jobs: dict[int, Job] = {}
        self.agents: dict[int, AgentLink] = defaultdict(AgentLink)
        self.refusals: dict[str, tuple[int, str]] = {}  # by project name: its user, and the cause
        self.quotes = Quotes()
        self.events: list[Event] = []
        self.lost: set[str] = set()  # keys whose copies were found to be gone
        self.leaking_gates: set[str] = set()  # batch systems that start jobs behind shut gates
        self.unsettled: dict[Project, None] = {}
        self.project_changed = Signal()

    def find(self, name: str, uid: int, is_administrator: bool) -> ProjectRecord:
        """Return the caller's project with this name or number."""
        number = name.rpartition("-")[2]
        record = self.records.get(int(number)) if number.isdecimal() and len(number) < 19 else None
        if record is None or name not in (record.name, number) or record.state == "refused":
            record = next((r for r in self.records.values() if (r.sam_name, r.uid) == (name, uid)), None)
        if record is None:
            raise NotFound(f"there is no project {shown(name)}; samrm status lists yours")
        if record.uid != uid and not is_administrator:
            raise Forbidden(f"project {shown(name)} belongs to another user")
        return record

    def tell(self, event: Event) -> None:
        self.events.append(event)

    def save_station(self) -> None:
        self.ledger.put("stations", (0,), self.station)

    def save_project(self, project: Project) -> None:
        self.ledger.put("projects", (project.record.id,), project.record)
        self.unsettled[project] = None

    def save_unit(self, project: Project, unit: UnitRecord) -> None:
        self.ledger.put("units", (project.record.id, unit.index), unit)

    def save_job(self, job: Job) -> None:
        self.ledger.put("jobs", (job.record.project, job.record.id), job.record)
        self.unsettled[job.project] = None
        self.orders_changed(job.project)

    def add_job(self, project: Project, record: JobRecord) -> Job:
        job = self.jobs[record.id] = project.jobs[record.id] = Job(record, project)
        return job

    def orders_changed(self, project: Project) -> None:
        link = self.agents[project.record.uid]
        link.version += 1
        link.changed.fire()
