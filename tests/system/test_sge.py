"""What is particular to Grid Engine, on a real cell."""

import contextlib
import os
import re
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest

from samrm_bs.batch.interface import Refused
from samrm_bs.config import BatchSettings
from samrm_bs.contract.trial import Site, Trial
from samrm_bs.jobspec.model import Dependency, NativeOption
from tests.system.conftest import new_lab
from tests.system.lab import until

SEEN = "JOB_NAME NSLOTS PE QUEUE SGE_O_WORKDIR SGE_TASK_ID SGE_TASK_FIRST SGE_TASK_STEPSIZE MINE OTHER"
REPORT = f'echo "$PWD $1 ${{BASH_VERSION:+bash}}"; for name in {SEEN}; do printenv $name; done; echo to-errors >&2'


@pytest.fixture
def lab(clusters):
    with new_lab(clusters("sge")) as made:
        yield made


@contextlib.contextmanager
def trial_in(lab, adapter="sge", **settings):
    """Drive an adapter in this process."""
    site = Site(settings=BatchSettings(adapter=adapter, **settings), patience=60, still_s=0)
    with mock.patch.dict(os.environ, lab.env, clear=True), contextlib.closing(Trial(site)) as trial:
        yield trial


def setting(**values):
    return lambda text: re.sub(rf"(?m)^({'|'.join(values)}) .*", lambda line: f"{line[1]} {values[line[1]]}", text)


def take_logs(folder):
    logs = {re.sub(r"(?<=\.[oe])[0-9]+", "ID", path.name): path.read_text() for path in folder.iterdir()}
    for path in folder.iterdir():
        path.unlink()
    return logs


@pytest.mark.parametrize(("adapter", "array"), [("sge", ""), ("drmaa", ""), ("sge", "#$ -t 1-3:2")])
def test_a_script_sees_what_it_would_under_qsub_whatever_the_queues_shell(lab, adapter, array):
    lab.configure().start()
    if adapter == "drmaa":
        config = lab / "station.toml"
        config.write_text(config.read_text().replace('adapter = "sge"', 'adapter = "drmaa"\ndialect = "sge"'))
    lab.files(3, "disk")
    logs = lab / "my logs"
    logs.mkdir()
    lab.env |= {"MINE": "exported", "OTHER": "two\nlines"}
    header = f'#$ -cwd -S /bin/bash -V -v MINE="a b" -q none.q\n#$ -pe smp 2 -o "my logs"\n#$ -e "my logs/"\n{array}'
    words = ["-q", "all.q", lab.script("job.sh", f"{header}\n{REPORT}"), "word"]
    with lab.cluster.changed(["-sq", "all.q"], "-Mq", setting(shell="/bin/false", shell_start_mode="posix_compliant")):
        lab.run("qsub", "-sync", "y", *words)
        native = take_logs(logs)
        lab.submit("--wait", "--jobs", 1, *["--whole"] * (not array), *words)
    assert take_logs(logs) == native
    assert native[f"job.sh.oID{'.3' * bool(array)}"].startswith(f"{lab.folder} word bash\njob.sh\n2\nsmp\n")


@pytest.mark.parametrize(("adapter", "own"), [("sge", {}), ("drmaa", {"dialect": "sge"})], ids=["sge", "drmaa"])
def test_request_files_and_directives_in_our_own_script_do_not_derail_a_job(lab, adapter, own):
    requests = "-h -t 1-3 # for all my jobs\n-sync y -b y -S /bin/false -A grant\n"
    with (
        trial_in(lab, adapter, own=own) as trial,
        lab.cluster.changed(["-sq", "all.q"], "-Mq", setting(shell_start_mode="posix_compliant")),
    ):
        Path(trial.folder, ".sge_request").write_text(requests)
        job = trial.one(f'#$ -no such option\necho "$SGE_ACCOUNT $SGE_TASK_ID" > {lab / "seen"}')
        trial.ending(job)
    assert lab.lines("seen") == ["grant undefined"]


def test_jobs_of_a_bulk_submission_look_like_plain_ones(lab):
    lab.configure().start()
    lab.files(15, "disk")
    lab.script("inner", 'echo "$JOB_ID $SGE_TASK_ID" >> seen')
    lab.intercept("qsub", 'echo "$*" >> "$HOME/calls"')
    lab.submit("--jobs", 15, "--files-per-job", 1, "--each", "--wait", "--", "./inner", dataset="disk")
    assert any(" -t 1-" in call for call in lab.lines("calls"))
    ids, tasks = zip(*map(str.split, lab.lines("seen")), strict=True)
    assert (len(set(ids)), set(tasks)) == (15, {"undefined"})
    assert {f"inner.o{native_id}" for native_id in ids} <= {path.name for path in lab.folder.iterdir()}


def test_a_job_in_error_state_is_stuck_with_its_reason_and_odd_folders_take_logs(lab):
    with trial_in(lab) as trial:
        lost = trial.submission()
        lost.spec.arguments.append(NativeOption("-wd", "/no/such/folder"))
        odd = lab / "a,$HOME 'b'"
        odd.mkdir()
        (stuck,), logged = trial.submit(lost), trial.one("echo said", log_folder=str(odd))
        assert "can't chdir to /no/such/folder" in trial.reaches(stuck, "stuck").detail
        trial.ending(logged)
        assert (odd / f"job-{logged.native_id}.log").read_text() == "said\n"


def test_a_poll_is_one_call_and_tells_our_hold_from_others(lab):
    lab.intercept("qstat", 'echo >> "$HOME/calls"')
    with trial_in(lab) as trial:
        jobs = [*trial.submit(trial.submission(held=True, count=500)), trial.one(held=True)]
        lab.run("qsub", "-h", "-b", "y", "true")
        restarted = trial.another_adapter()
        for calls in (2, 3):
            assert (len(restarted.poll()), len(lab.lines("calls"))) == (501, calls)
        last = jobs[-1]
        waiting = trial.one(held=True, asks={"dependencies": [Dependency("end", last.native_id)]})
        trial.reaches(waiting, "held")
        lab.run("qhold", "-h", "o", last.native_id)
        trial.adapter.release([last.native_id, waiting.native_id])
        details = [trial.reaches(job, "queued").detail for job in (last, waiting)]
        assert details == ["an operator holds it", "it waits for other jobs"]


def test_gates_that_do_not_count_are_refused_and_the_printed_lines_mend_them(lab):
    with trial_in(lab, gate_prefix="door") as trial, lab.cluster.changed(["-sc"], "-Mc", str):
        with pytest.raises(Refused, match="door1 door1 INT <= YES JOB 0 0"):
            trial.adapter.list_gates()
        (lab / "wrong").write_text(lab.run("qconf", "-sc").stdout + "door0 door0 INT <= YES NO 0 0\n")
        lab.run("qconf", "-Mc", "wrong")
        with pytest.raises(Refused, match="door0 door0 INT <= YES JOB 0 0"):
            trial.adapter.list_gates()
        lab.run("sh", "-ec", trial.adapter.gate_setup(2, 100))
        pool = trial.adapter.list_gates()
        assert (pool.gates, pool.counts_cache) == (["door0", "door1"], True)
        # Nothing has offered this gate yet, and the user asks both for a check and for soft requests.
        gated = trial.submission(gate="door0")
        gated.spec.arguments += [NativeOption("-w", "e"), NativeOption("-soft")]
        trial.stay_still(*trial.submit(replace(gated, cache_bytes=1)), because="its gate was never opened")
        lab.cluster.clear()


def test_the_doctor_tells_when_priority_has_no_weight(lab):
    with trial_in(lab) as trial:
        assert [finding.verdict for finding in trial.adapter.examine()] == ["ok", "ok"]
        with lab.cluster.changed(["-ssconf"], "-Msconf", setting(weight_priority=0)):
            assert "weight_priority 1" in trial.adapter.examine()[1].remedy


def test_site_hooks_free_a_killed_jobs_files_without_a_poll_and_never_stop_a_queue(lab):
    lab.configure(poll="1h").start()
    lab.files(1)
    lines = dict(line.split() for line in lab.run("samrm", "hooks", "sge", "hooks").stdout.splitlines()[-2:])
    with lab.cluster.changed(["-sq", "all.q"], "-Mq", setting(**lines)):
        once = "[ -e once ] || { touch once; kill -9 $PPID; exit 1; }"
        assert lab.submit("--whole", "--wait", "--", "sh", "-c", once)["jobs"]["started"] == 2
        lab.kill_station()
        (lab / "hooks/hook.token").unlink()
        lab.run("qsub", "-sync", "y", "-cwd", "-b", "y", "true")
        until(lambda: not lab.cluster.queue())
        assert lab.run("qselect", "-qs", "E", code=None).stdout == ""
