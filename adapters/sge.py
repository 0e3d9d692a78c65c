"""Grid Engine, by its commands.

A job's tag is a context variable, which leaves its name to the user. Many jobs are submitted as one array, whose
tasks have the ids JOB.TASK. In model ii a gate is a consumable of the global host, and its capacity is the count.
"""

import os
import pwd
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from samrm_bs import places
from samrm_bs.batch import tags
from samrm_bs.batch.commands import Commands, Phrases, in_calls, new_id, runs_of
from samrm_bs.batch.interface import (
    Abilities,
    Adapter,
    Context,
    Down,
    Finding,
    GatePool,
    Gates,
    JobStatus,
    Opening,
    Refused,
    SiteHooks,
    Submission,
)
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.dialects.sge import DIALECT, SiteNames
from samrm_bs.jobspec.dialects.sge_surroundings import NO_TASK
from samrm_bs.jobspec.dialects.sge_syntax import cell_folder

from .sge_job import CACHE_RESOURCE, job_options, job_script, most_in_array
from .sge_queue import Details, Row, job_status, parse_accounting, parse_details, parse_rows

PHRASES = Phrases(
    busy=r"(?i)jobs are allowed per|try again later",
    down=r"(?i)commlib error|unable to (send message to|contact) qmaster|qmaster is going down|act_qmaster"
    r"|cell directory|bootstrap|could not get environment variable SGE_QMASTER_PORT",
    unclear=r"(?i)failed receiving gdi request|receive timeout|got read (error|timeout)",
)
# A complex's relation, whether it can be asked for, how it is used up, and its default
_COUNTED = ["<=", "YES", "JOB", "0"]


class SgeAdapter(Adapter, Gates):
    abilities = Abilities(
        dialect="sge",
        models=("i", "ii"),
        commands=("qsub", "qstat", "qrls", "qhold", "qdel", "qacct", "qconf"),
        connection_variables=("SGE_ROOT", "SGE_CELL", "SGE_ARCH", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"),
        appends_logs=True,
        lowers_priority=True,
        forgets_cancelled=True,
        bulk_shares_id=True,
        single_job_variables={"JOB_ID": "{job}", **NO_TASK},
        reserved_exit_codes=(99, 100),
        hold_itself="$SGE_BINARY_PATH/qhold $JOB_ID && exit 99",
        list_hosts='cut -d " " -f 1 "${PE_HOSTFILE:-/dev/null}"',
    )
    hooks = SiteHooks(
        "$JOB_ID",
        "$USER",
        "# Set with qconf -mconf, or call them from the scripts that you have:\nprolog {prologue}\nepilog {epilogue}",
        runs_as_user=True,
    )
    Settings = SiteNames

    def __init__(self, settings: BatchSettings, env: Mapping[str, str], state_dir: str) -> None:
        super().__init__(settings, env, state_dir)
        self._commands = Commands(PHRASES, settings.timeout, Context("/", {**env, "TZ": "UTC0"}))
        self._user = pwd.getpwuid(os.getuid()).pw_name
        self._details: dict[str, Details] = {}  # by the number of each job that is listed, ours or not
        self._released: frozenset[str] = frozenset()

    @classmethod
    def is_configured(cls, env: Mapping[str, str]) -> bool:
        return bool(env.get("SGE_ROOT")) or os.path.isfile(os.path.join(cell_folder(env), "act_qmaster"))

    def most_at_once(self, submission: Submission) -> int:
        return most_in_array(submission)

    def submit(self, submission: Submission) -> list[str]:
        places.write_whole(submission.script_path, job_script(submission))
        options = [word for option in job_options(submission) for word in DIALECT.words(option)]
        options += ["-t", f"1-{submission.count}"] * (submission.count > 1) + ["-h"] * submission.held
        command = ["qsub", *options, "-terse", "-b", "n", "-sync", "n", "-now", "n", "-C", "", submission.script_path]
        output = self._commands.once(command, submission.context)
        number = new_id(DIALECT.job_id(output), output)
        self._details[number] = Details(submission.tag, "")
        return [number] if submission.count == 1 else [f"{number}.{task + 1}" for task in range(submission.count)]

    def try_out(self, submission: Submission) -> None:
        super().try_out(replace(submission, held=True))  # a hold changes none of the master's checks

    def poll(self) -> list[JobStatus]:
        released = self._released
        try:
            rows = self._rows("a")
            self._look_up(rows)
            ours = [(row, found) for row in rows if (found := self._details.get(row.number)) and found.tag]
            holds = {i: row for row, _ in ours if row.is_waiting and "h" in row.state for i, _ in row.members()}
            held = set(holds)
            # qstat shows a dependency and an operator's hold as it does ours.
            if held & released or any(row.is_dependent for row in holds.values()):
                held = {native_id for row in self._rows("hu") for native_id, _ in row.members()}
        except Down:
            self._details.clear()  # a master that comes back may give out the same ids
            raise
        statuses = {
            native_id: job_status(
                row, native_id, tags.following(found.tag or "", place), found.error, native_id in held
            )
            for row, found in ours
            for native_id, place in row.members()
        }
        self._released = (self._released - released) | (released & holds.keys() - held)
        return list(statuses.values())

    def _rows(self, states: str) -> list[Row]:
        output = self._commands.repeatable(["qstat", "-xml", "-r", "-pri", "-u", self._user, "-s", states])
        if "</job_info>" not in output:
            raise Down(f"qstat gave no list of jobs: {output.strip()[-200:]!r}")
        return parse_rows(output)

    def _look_up(self, rows: list[Row]) -> None:
        """Ask for the tags of jobs that are new to us, and for the reasons of errors."""
        known = {row.number: self._details[row.number] for row in rows if row.number in self._details}
        failed = {row.number for row in rows if "E" in row.state}
        stuck = {number for number, found in known.items() if number in failed and found.tag and not found.error}
        wanted = sorted({row.number for row in rows} - known.keys() | stuck)
        for numbers in map(",".join, in_calls(wanted)):
            known |= parse_details(self._commands.repeatable(["qstat", "-xml", "-j", numbers]))
        self._details = known

    def history(self, missing: Mapping[str, str], since: float) -> list[JobStatus]:
        # Accounting has no tags. An earlier job with the same id started before `since`.
        began = time.strftime("%Y%m%d%H%M.%S", time.gmtime(since))
        ran = self._commands.lenient(["qacct", "-o", self._user, "-b", began, "-j"])
        return parse_accounting(ran.output, missing)

    def release(self, native_ids: Sequence[str]) -> None:
        self._commands.for_jobs(["qrls", "-h", "u"], in_ranges(native_ids))
        self.note_released(native_ids)

    def note_released(self, native_ids: Sequence[str]) -> None:
        """If these are held at the next poll, it finds out by whom."""
        self._released |= set(native_ids)

    def hold(self, native_ids: Sequence[str]) -> None:
        self._commands.for_jobs(["qhold", "-h", "u"], in_ranges(native_ids))

    def cancel(self, native_ids: Sequence[str]) -> None:
        self._commands.for_jobs(["qdel"], in_ranges(native_ids))

    def examine(self) -> list[Finding]:
        version = self._commands.lenient(["qstat", "-help"]).output.partition("\n")[0]
        priority = Finding("ok", "priority has an effect")
        if re.search(r"(?m)^weight_priority\s+0*\.?0*\s*$", self._qconf("-ssconf")):
            text = "priority has no effect, since its weight is 0; holds and releases give the order"
            priority = Finding("note", text, "# with qconf -msconf\nweight_priority 1")
        findings = [Finding("ok", version), priority]
        wanted, offered = (
            self.settings.own_as(SiteNames).parallel_environment,
            self._commands.lenient(["qconf", "-spl"]),
        )
        if wanted not in offered.output.split():
            text = f"there is no parallel environment {wanted}, which translated jobs with several cores ask for"
            findings.append(
                Finding("note", text, '# in this section, one of qconf -spl\nparallel_environment = "NAME"')
            )
        return findings

    def list_gates(self) -> GatePool:
        # The columns are the name, its shortcut and its type, then those of _COUNTED.
        complexes = {words[0]: words[2:7] for words in map(str.split, self._qconf("-sc").splitlines()) if words}
        counted = [name for name, terms in complexes.items() if terms in (["INT", *_COUNTED], ["DOUBLE", *_COUNTED])]
        gates = [name for name in complexes if re.fullmatch(f"{self.settings.gate_prefix}[0-9]+", name)]
        if wrong := [gate for gate in gates if gate not in counted]:
            lines = "\n".join(map(_complex, wrong))
            raise Refused(f"model ii needs gates that count jobs. With qconf -mc, change these lines to:\n{lines}")
        if not gates:
            raise Refused(f"model ii needs gates, one for each project at a time:\n{self.gate_setup(2, 1000)}")
        if self._user not in self._qconf("-sm").split():
            raise Refused(f"model ii needs a manager's rights to set its gates: qconf -am {self._user}")
        offers = self._qconf("-se", "global").partition("load_values")[0]
        counts_cache = CACHE_RESOURCE in counted and bool(re.search(rf"[\s,]{CACHE_RESOURCE}=", offers))
        return GatePool(sorted(gates, key=lambda gate: (len(gate), gate)), counts_cache)

    def set_gate(self, gate: str, opening: Opening | None) -> None:
        self._qconf("-mattr", "exechost", "complex_values", f"{gate}={opening.jobs if opening else 0}", "global")

    def gate_setup(self, gates: int, cache_gb: int) -> str:
        names = [*(f"{self.settings.gate_prefix}{number}" for number in range(gates)), CACHE_RESOURCE]
        lines = "".join(f"{_complex(name)}\n" for name in names)
        return (
            f"# as a manager\n{{ qconf -sc | grep -Ev '^({'|'.join(names)}) '; cat; }} > complexes <<END\n{lines}END\n"
            f"qconf -Mc complexes\nqconf -mattr exechost complex_values {CACHE_RESOURCE}={cache_gb} global"
        )

    def _qconf(self, *words: str) -> str:
        return self._commands.repeatable(["qconf", *words])


def _complex(name: str) -> str:
    return " ".join([name, name, "INT", *_COUNTED, "0"])


def in_ranges(ids: Sequence[str]) -> list[str]:
    """Name many tasks of one array at once, which the master then acts on in one request."""
    tasks = defaultdict(list)
    for number, _, task in (native_id.partition(".") for native_id in ids if "." in native_id):
        tasks[number].append(int(task))
    ranges = (f"{number}.{first}-{last}" for number, some in tasks.items() for first, last in runs_of(some))
    return [*(native_id for native_id in ids if "." not in native_id), *ranges]
