"""Check a site from end to end, and say what to add."""

import contextlib
import os
import time
from collections.abc import Iterator

import msgspec

from samrm_bs.batch.interface import BatchError, Down, Finding, Gates, Opening
from samrm_bs.batch.programs import native_program
from samrm_bs.client import waiting
from samrm_bs.client.station import StationClient, project_path
from samrm_bs.client.submitting import submit
from samrm_bs.config import Config
from samrm_bs.contract.trial import Broken, Job, Site, Trial, expect
from samrm_bs.errors import SamError, one_line
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.model import JobSpec, Program
from samrm_bs.jobspec.request import combine

GATES_SUGGESTED = 16
_NO_CACHE, _TRAVELS = 71, 72
_PROBE = f'case $SAMRM in */.samrm/*) exit {_TRAVELS};; esac; [ -z "$1" ] || [ -d "$1" ] || exit {_NO_CACHE}'


def examine(name: str, site: Site, config: Config) -> Iterator[Finding]:
    """A step that finds a fault ends the examination, since the later ones rest on it."""
    with contextlib.closing(Trial(site)) as trial, contextlib.chdir(trial.folder):
        examination = _Examination(name, trial, config)
        for step in (examination.commands, examination.rights, examination.gates, examination.reach):
            try:
                findings = list(step())
            except Down as error:
                findings = [Finding("fault", f"the batch system does not answer: {error}")]
            except SamError as error:
                findings = [Finding("fault", str(error))]
            yield from findings
            if any(finding.verdict == "fault" for finding in findings):
                return


def gate_setup(gates: Gates, config: Config) -> str:
    return gates.gate_setup(GATES_SUGGESTED, max(1, config.cache.size // 10**9) if config.cache.size else 1000)


class _Examination:
    def __init__(self, name: str, trial: Trial, config: Config) -> None:
        self._name = name
        self._trial = trial
        self._adapter = trial.adapter
        self._config = config
        self._station = StationClient()

    def commands(self) -> Iterator[Finding]:
        commands = self._trial.abilities.commands
        if missing := [command for command in commands if not native_program(command, self._adapter.env)]:
            remedy = f'# in [batch.{self._name}]\nenv.PATH = "/the/folder/of/{missing[0]}"'
            yield Finding("fault", f"not on the PATH: {', '.join(missing)}", remedy)
            return
        if commands:
            yield Finding("ok", f"found {', '.join(commands)}")
        self._adapter.review(JobSpec(dialect=self._trial.abilities.dialect or "slurm"))
        self._adapter.poll()
        yield from self._adapter.examine()

    def rights(self) -> Iterator[Finding]:
        try:
            job = self._trial.one(held=True)
        except Down:
            raise
        except BatchError as error:
            yield Finding("fault", f"a job is refused: {error}", "# if jobs need them here, give --queue and --account")
            return
        self._trial.reaches(job, "held")
        self._adapter.release([job.native_id])
        if (status := self._trial.listed().get(job.tag)) and status.state == "held":
            time.sleep(self._trial.site.still_s)
            status = self._trial.listed().get(job.tag)
            expect(not status or status.state != "held", f"job {job.native_id} is still held after its release")
        self._adapter.cancel([job.native_id])
        self._trial.leaves(job)
        yield Finding("ok", "you may submit, hold, release and cancel jobs")

    def gates(self) -> Iterator[Finding]:
        gates = self._adapter
        if self._trial.site.settings.model != "ii" or not isinstance(gates, Gates):
            return
        try:
            pool = gates.list_gates()
        except Down:
            raise
        except BatchError as error:
            yield Finding("fault", str(error), gate_setup(gates, self._config))
            return
        yield Finding(
            "ok", f"{len(pool.gates)} gates exist, and cache space is {'' if pool.counts_cache else 'not '}counted"
        )
        lent: set[str] = set()
        with contextlib.suppress(SamError):
            if os.getuid() not in (0, self._station.identify()["uid"]):
                yield Finding("note", "only the station's own user can try whether a shut gate holds")
                return
            lent = {project["gate"] for project in self._station.call("GET", "/v1/projects")["projects"]}
        if free := [gate for gate in pool.gates if gate not in lent]:
            yield self._try_gate(gates, free[-1])

    def _try_gate(self, gates: Gates, gate: str) -> Finding:
        """Only polls are relied on, since the workers may not see our folder."""
        trial = self._trial
        try:
            gates.set_gate(gate, Opening(0))
        except BatchError as error:
            return Finding("fault", f"the station's user may not set gates: {error}", '# or use:\nmodel = "i"')
        jobs: list[Job] = []
        try:
            jobs.append(trial.one("sleep 600", gate=gate))
            trial.leaves(trial.one())
            time.sleep(trial.site.still_s)
            if (status := trial.listed().get(jobs[0].tag)) is None or status.state != "queued":
                return Finding("fault", f"a job started behind the shut gate {gate}", gate_setup(gates, self._config))
            gates.set_gate(gate, Opening(1, (jobs[0].tag,)))
            trial.reaches(jobs[0], "running")
        except Broken as error:
            return Finding("fault", f"gate {gate}: {error}", gate_setup(gates, self._config))
        finally:
            self._adapter.cancel([job.native_id for job in jobs])
            gates.set_gate(gate, None)
        return Finding("ok", "a shut gate keeps a job waiting, and an open one lets it start")

    def reach(self) -> Iterator[Finding]:
        """Run a real project, whose one job looks for the cache."""
        station, site = self._station, self._trial.site
        has_copies = any(not store.in_place for store in self._config.stores.values())
        cache = self._config.cache.path if has_copies else None
        station.identify()
        dialect = dialects.named(self._trial.abilities.dialect or "slurm")
        asked = JobSpec(dialect="", queue=site.queue, account=site.account)
        with open("dataset", "w") as listing:
            listing.write("dataset\n")
        program = Program(
            None, ["sh", "-c", _PROBE, "samrm-doctor", os.path.join(cache, f"samrm-{station.id}") if cache else ""]
        )
        ours = {"dataset": "dataset", "whole": True, "attempts": 1, "adapter": self._name}
        request = combine(program, ours, dialect.write(asked, site.settings.own), dialect, dialect.name, os.environ)
        request = msgspec.structs.replace(request, is_trial=True)
        status, deadline = submit(request, station), time.monotonic() + site.patience
        while status["state"] not in waiting.OVER and not status["faulted"] and time.monotonic() < deadline:
            status = waiting.next_status(station, status, 1)
        reasons = station.project(status["project"], "/why")["reasons"]
        failures = station.project(status["project"])["failures"]
        waiting.leave_state(station, station.call("POST", f"{project_path(status['project'])}/cancel"), 0)
        code = failures[0]["exit_code"] if failures else 0 if status["state"] == "complete" else None
        if code in (0, _NO_CACHE, _TRAVELS):
            yield Finding("ok", "a job starts when the station lets it, and reaches the station")
        if code == _TRAVELS:
            yield Finding("ok", "its worker shares no file system, so files are fetched to scratch")
        elif code == _NO_CACHE:
            remedy = '[cache]\npath = "/a/folder/that/workers/mount"'
            yield Finding("fault", f"the job cannot see the cache at {cache}", remedy)
        elif code == 0 and cache:
            yield Finding("ok", f"it sees the cache at {cache}")
        elif code != 0:
            why = one_line(failures[0]["error"] if failures else status["note"] or " ".join(reasons[1:]))
            remedy = '[station]\nlisten = "0.0.0.0:8480"  # and open this port to the workers'
            yield Finding("fault", f"a trial job did not work: {why}", remedy * ("cannot be reached" in why))
