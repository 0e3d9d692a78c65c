"""What is particular to HTCondor, on a real pool."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import time

import psutil
import pytest

from samrm_bs.adapters.htcondor import HTCondorAdapter
from samrm_bs.batch.interface import Busy, Context, Down, Opening, Refused, Submission, Unclear
from samrm_bs.config import BatchSettings
from samrm_bs.jobspec.model import JobSpec, NativeOption
from samrm_bs.quantities import Duration
from tests.cluster.htcondor import HTCondor
from tests.system.conftest import new_lab
from tests.system.lab import PROCESS, until

EVERY_FORM = r"""
executable = tell
base = from $ENV(USER_WORD)
getenv = user_*, !user_secret
if defined loud
  base = $(base)!
endif
input = rows
output = $(where)/$INT(Process,%02d).out
arguments = $(Process) $(Step) $(Row) \"$(a)\" 'x \
   $Fn(b)
environment = "ONE='$(b) ''q''' TWO=""2"" "
queue 2 a, b from [1:] rows
arguments = "'$(base)' ""$(Item)"" 'it''s' '' \x"
environment = ONE=a b;TWO='$(Process)'
initialdir = sub
input = ../rows
where = ../$(top)
queue in [::2] (p, q
  r
)
queue matching files *.dat
"""


@pytest.fixture
def lab(clusters):
    with new_lab(clusters("htcondor")) as made:
        yield made


def adapter_for(pool, timeout=60, **env):
    return HTCondorAdapter(BatchSettings(adapter="htcondor", timeout=Duration(timeout)), pool.variables | env, "")


def submission(lab, number=1, body="", held=True, options=(), **facts):
    spec = JobSpec(dialect="htcondor", arguments=[NativeOption(*option) for option in options])
    path = str(lab / f"samrm-abc-{number}")
    context = Context(str(lab.folder), {})
    return Submission(script_path=path, body=body, name="t", spec=spec, context=context, held=held, **facts)


@contextlib.contextmanager
def configured(pool, lines):
    (pool.extra.parent / "more").write_text(lines)
    pool.run("condor_reconfig", "-all")
    try:
        time.sleep(0.5)
        yield
    finally:
        (pool.extra.parent / "more").unlink()
        pool.run("condor_reconfig", "-all")


def test_each_process_sees_what_it_does_under_condor_submit(lab):
    lab.configure().start()
    lab.env |= {"USER_WORD": "me", "USER_SECRET": "no"}
    lab.script("tell", 'printf "[%s]" "$@" "$PWD" "$ONE" "$TWO" "$USER_WORD" "$USER_SECRET" "$HOME"; cat')
    (lab / "rows").write_text("skipped row\nx /d/y.txt\nu, v w.z\n")
    (lab / "job.sub").write_text(EVERY_FORM)
    for name in ("sub", "native", "ours", "folder.dat"):
        (lab / name).mkdir()
    for name in ("b.dat", "a.dat"):
        (lab / name).touch()
    lab.run("condor_submit", "where=native", "top=native", "loud=1", "job.sub")
    until(lambda: not lab.cluster.queue())
    lab.run("sam-submit", "--wait", "where=ours", "top=ours", "loud=1", "job.sub")
    native, ours = ({path.name: path.read_text() for path in (lab / name).iterdir()} for name in ("native", "ours"))
    assert ours == native
    assert len(native) == 8


def test_linked_as_condor_submit_the_log_and_the_id_cover_the_whole_project(lab):
    lab.configure().start().link("condor_submit")
    paths = lab.files(3)
    (lab / "tape.stalled").touch()
    lab.script("process", PROCESS)
    text = "#SAM --dataset files.csv --each\nexecutable = process\narguments = {}\n"
    text += "getenv = HOME\nlog = logs/events\n+Note = 7\nqueue\n"
    printed = lab.run("condor_submit", "-batch-name", "my scan", input=text).stdout
    cluster = re.fullmatch(r"Submitting job\(s\)\.\n1 job\(s\) submitted to cluster ([0-9]+)\.\n", printed)[1]
    assert set(lab.cluster.attributes("JobBatchName", "Note")) == {"my scan 7"}
    waiting = [lab.spawn("condor_wait", "logs/events", *job, stdout=subprocess.DEVNULL) for job in ([], [cluster])]
    time.sleep(1)
    assert [wait.poll() for wait in waiting] == [None, None]
    (lab / "tape.stalled").unlink()
    for wait in waiting:
        assert (wait.wait(60), lab.lines()) == (0, [path.name for path in paths])
    assert until(lambda: lab.cluster.run("condor_history", cluster, "-af", "ExitCode")) == "0\n"


def test_with_no_dataset_a_submit_file_goes_to_condor_submit(lab):
    (lab / "job.sub").write_text("executable = /bin/echo\narguments = $(word)\nhold = true\n")
    printed = lab.run("sam-submit", "word=hi", "job.sub", "-terse", "-queue", "2").stdout
    assert re.fullmatch(r"([0-9]+)\.0 - \1\.1\n", printed)
    assert lab.cluster.attributes("Cmd", "Args") == ["/bin/echo hi"] * 2


def test_an_evicted_job_does_not_run_again_and_its_file_goes_to_a_fresh_one(lab):
    lab.configure().start()
    lab.files(1)
    body = 'echo "$SAM_JOB" >> ran; [ -e once ] || { : > once; exec sleep 100; }'
    submitted = lab.run("sam-submit", "--json", "--dataset=files.csv", "--each", "max_retries=5", lab.script("p", body))
    assert "max_retries has no effect" in submitted.stderr
    until((lab / "once").exists)
    lab.cluster.run("condor_vacate_job", evicted := lab.lines("ran")[0])
    lab.wait(json.loads(submitted.stdout)["project"])
    assert len(set(lab.lines("ran"))) == 2
    assert until(lambda: lab.cluster.run("condor_history", evicted, "-af", "JobStatus", "NumJobStarts")) == "3 1\n"


def test_a_job_that_the_system_holds_pauses_the_project_with_its_reason(lab):
    lab.configure().start()
    lab.files(1)
    words = ["should_transfer_files=YES", "transfer_input_files=missing.txt", "--each", "--jobs", 3, "--", "true"]
    project = lab.submit(*words)["project"]
    until(lambda: lab.status(project)["state"] == "paused")
    assert "missing.txt" in lab.why(project)


def test_a_cluster_outlives_the_script_that_the_agent_deletes(lab):
    adapter = adapter_for(lab.cluster)
    ids = adapter.submit(submission(lab, body="echo $samrm_job >> ran", count=3))
    (lab / "samrm-abc-1").unlink(missing_ok=True)
    adapter.release(ids[-1:])
    until(lambda: lab.lines("ran") == ["3"])


def test_failures_are_told_apart(lab):
    pool = lab.cluster
    with pytest.raises(Refused, match="condor_token_fetch"):
        adapter_for(pool, _CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS="FS").poll()
    with pytest.raises(Down, match=r"nowhere"):
        adapter_for(pool, CONDOR_CONFIG=str(lab / "nowhere")).poll()
    adapter = adapter_for(pool)
    with pytest.raises(Refused, match="4 lots"):
        adapter.submit(submission(lab, options=[("request_memory", "4 lots")]))
    rule = "SUBMIT_REQUIREMENT_NAMES = Small\nSUBMIT_REQUIREMENT_Small = RequestCpus < 2\n"
    with configured(pool, f'MAX_JOBS_PER_OWNER = 2\n{rule}SUBMIT_REQUIREMENT_Small_REASON = "too wide"\n'):
        with pytest.raises(Refused, match="too wide"):
            adapter.submit(submission(lab, options=[("request_cpus", "2")]))
        with pytest.raises(Busy):
            adapter.submit(submission(lab, count=3))
    assert not pool.queue()


def test_a_schedd_that_hangs_times_out(lab):
    adapter = adapter_for(lab.cluster, timeout=1.5)
    assert adapter.poll() == []
    master = psutil.Process(int((lab.cluster.folder / "master.pid").read_text()))
    (schedd,) = (child for child in master.children() if child.name() == "condor_schedd")
    schedd.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(Unclear):
            adapter.submit(submission(lab))
    finally:
        schedd.send_signal(signal.SIGCONT)
    assert adapter.poll() == []


def test_gates_are_refused_where_a_transform_undoes_them(lab):
    transform = "JOB_TRANSFORM_NAMES = Any\nJOB_TRANSFORM_Any = SET Requirements true\n"
    with configured(lab.cluster, transform), pytest.raises(Refused, match=r"\$\(MY.Requirements\)"):
        adapter_for(lab.cluster).list_gates()


def test_only_a_queue_super_user_opens_gates_for_others():
    with HTCondor("QUEUE_SUPER_USERS = $(QUEUE_SUPER_USERS) sys", owner=()) as pool:

        def token_of(user):
            pool.run("bash", pool.script, "token", pool.folder, user=user, group=user, extra_groups=[], cwd="/")
            # Root's programs would also take the daemons' token, or make one from the pool's key.
            folders = [f"_CONDOR_SEC_{kind}_DIRECTORY" for kind in ("TOKEN", "TOKEN_SYSTEM", "PASSWORD")]
            return dict.fromkeys(folders, str(shutil.copytree(pool.folder / "users" / user, pool.folder / user)))

        job = ["executable=/bin/true", "hold=true", 'MY.SamrmTag="samrm-abc-1"', 'MY.SamrmGate="ds0"', "-queue", "1"]
        pool.run("condor_submit", *job, user="bin", group="bin", extra_groups=[], cwd="/tmp")
        with pytest.raises(Refused, match="QUEUE_SUPER_USERS"):
            adapter_for(pool, **token_of("games")).set_gate("ds0", Opening(1, ("samrm-abc-1",)))
        station = adapter_for(pool, **token_of("sys"))
        assert station.list_gates().counts_cache
        station.set_gate("ds0", Opening(1, ("samrm-abc-1",)))
        assert (pool.attributes("Owner", "SamrmDataReady", of="JobStatus == 5"), station.poll()) == (["bin true"], [])


def test_the_sites_hooks_tell_the_station_of_a_killed_job(lab):
    lab.configure(poll="60s").start()
    lab.files(1)
    lines = lab.run("samrm", "hooks", "htcondor", "hooks").stdout
    for script in (lab / "hooks").glob("*.sh"):  # in the pool's namespace this user has another number
        script.write_text(script.read_text().replace("$(id -u)", str(os.getuid())))
    with configured(lab.cluster, lines):
        once = "[ -e once ] || { touch once; sleep 1; kill -9 $PPID; }"
        began = time.monotonic()
        lab.submit("--each", "--wait", "--", "sh", "-c", once)
        assert time.monotonic() - began < 40
