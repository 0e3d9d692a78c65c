"""An HTCondor pool whose worker sees none of the submit host's files."""

import sys
from pathlib import Path

import pytest

from tests.cluster.htcondor import HTCondorApart
from tests.system import sam_clients
from tests.system.conftest import new_lab
from tests.system.lab import until
from tests.system.test_htcondor import adapter_for, submission

# Leaves an output for the file $1, which holds the file's first line.
COPY = 'head -n 1 "$1" > "${1##*/}.out"'


@pytest.fixture(scope="module")
def pool():
    with HTCondorApart() as made:
        yield made


@pytest.fixture
def lab(pool):
    with new_lab(pool) as made:
        yield made


def outputs(lab, folder="."):
    return {path.name.removesuffix(".out"): path.read_text().strip() for path in (lab / folder).glob("f*.out")}


def whole(paths):
    return {path.name: path.name for path in paths}


def test_each_with_no_configuration_and_ordinary_disk_files(lab):
    paths = lab.files(3, where="odd 'folder' é\\")
    paths[0].write_bytes(paths[0].read_bytes() + b"\0" * 3_000_000)
    unseen = " ".join(f"! -e {path}" + " -a" for path in (lab.folder, __file__, Path(sys.prefix, "pyvenv.cfg")))
    program = lab.script("process", f'[ {unseen} 1 ] && {COPY}; wc -c < "$1"; echo said >&2')
    before = (lab / "process").stat()
    status = lab.submit("--each", "--wait", "--jobs", 1, "--", program, "{}")
    assert (status["files"]["done"], outputs(lab)) == (3, whole(paths))
    (log,) = lab.folder.glob("condor-*.out")
    assert sorted(log.read_text().split()) == ["1000", "1000", "3001000", "said", "said", "said"]
    assert "3001000" in lab.run("samrm", "logs", status["project"]).stdout
    assert (lab / "process").stat().st_mtime_ns == before.st_mtime_ns
    assert not [*lab.folder.glob("samrm-*"), *lab.folder.glob("address.json")]


@pytest.mark.parametrize("model", ["i", "ii"])
def test_a_loop_over_more_copies_than_the_cache_holds_with_shared_inputs(lab, model):
    lab.model = model
    lab.configure(cached_files=6).start()
    paths = lab.files(20)
    (lab / "tape" / "map").write_text("from tape\n")
    (lab / "tables" / "deep").mkdir(parents=True)
    (lab / "tables" / "deep" / "one").write_text("from disk\n")
    body = f"""cat "$1" "$SAM_WITH_2/deep/one" > "with.$SAM_JOB"
        while file=$(samrm next); do set -- "$file"; {COPY}; ls "${{1%/*}}" | wc -l; done"""
    status = lab.submit(
        "--wait", "--jobs", 2, "--with", "tape/map", "--with", "tables", lab.script("loop", body), "tape/map"
    )
    assert (status["files"]["done"], outputs(lab)) == (20, whole(paths))
    assert {path.read_text() for path in lab.folder.glob("with.*")} == {"from tape\nfrom disk\n"}
    on_scratch = {line for log in lab.folder.glob("condor-*.out") for line in log.read_text().split()}
    assert on_scratch == {"1"}


def test_an_array_with_its_own_transfers_and_logs_in_a_subfolder(lab):
    lab.configure().start()
    lab.files(3)
    (lab / "work" / "results").mkdir(parents=True)
    (lab / "work" / "greeting").write_text("hello\n")
    (lab / "work" / "given").write_text("in\n")
    lab.script(
        "run.sh",
        'echo $(cat "${0%/*}/greeting" -) "$1" "$COLOUR" $(head -n 1 "$SAM_FILE") | tee -a sum >&2\n'
        ": > litter; echo ok",
    )
    (lab / "job.sub").write_text(
        "executable = run.sh\narguments = $(Process)\nenvironment = COLOUR=$(colour)\ninitialdir = work\n"
        "input = given\noutput = logs/$(colour).out\nerror = logs/$INT(Process,%02d).err\nlog = events\n"
        'transfer_input_files = greeting\ntransfer_output_files = sum\ntransfer_output_remaps = "sum = results/sum"\n'
        "queue colour in red green blue\n"
    )
    assert lab.submit("--wait", "--jobs", 1, "job.sub")["files"]["done"] == 3
    expected = [f"hello in {n} {colour} f000{n}" for n, colour in enumerate(["red", "green", "blue"])]
    assert lab.lines("work/results/sum") == expected
    assert [(lab / f"work/logs/0{n}.err").read_text().strip() for n in range(3)] == expected
    assert (lab.lines("work/logs/green.out"), (lab / "work/litter").exists()) == (["ok"], False)


def test_the_work_of_a_killed_job_is_done_again_and_nothing_counts_before_it_is_home(lab):
    lab.configure().start()
    paths = lab.files(3)
    signs = lab.cluster.folder / "users"  # which both sides see
    wait = f"[ $SAM_INDEX != 3 -o -e {signs}/pid ] || {{ echo $PPID > {signs}/pid; sleep 100; }}"
    project = lab.submit("--each", "--jobs", 1, "--attempts", 1, "--", lab.script("p", f"{wait}\n{COPY}"), "{}")[
        "project"
    ]
    wrapper = until(lambda: (signs / "pid").exists() and (signs / "pid").read_text().strip())
    assert (lab.status(project)["files"]["done"], outputs(lab)) == (0, {})
    lab.run("kill", "-9", wrapper)
    status = lab.wait(project)
    assert (status["files"]["done"], status["jobs"]["started"], outputs(lab)) == (3, 2, whole(paths))


def test_outputs_that_cannot_come_home_count_for_nothing_and_pause_the_project(lab):
    lab.configure().start()
    lab.files(2)
    words = ["--each", "--jobs", 1, "transfer_output_files=result", 'transfer_output_remaps="result=blocked/result"']
    (lab / "blocked").touch()
    project = lab.submit(*words, "--", "sh", "-c", "head -n 1 {} >> result")["project"]
    until(lambda: lab.status(project)["state"] != "running", 100)
    assert (lab.status(project)["state"], lab.status(project)["files"]["done"]) == ("paused", 0)
    assert "outputs did not arrive" in lab.why(project) and "blocked" in lab.why(project)
    (lab / "blocked").unlink()
    (lab / "blocked").mkdir()
    assert lab.samrm("recover", project, "--wait")["files"]["done"] == 2
    assert lab.lines("blocked/result") == ["f0000", "f0001"]


def test_failing_and_unreadable_files_leave_the_others_done(lab):
    lab.configure().start()
    paths = lab.files(3, where="disk")
    program = lab.script("p", f"[ $SAM_INDEX != 1 ] || {{ echo broken >&2; exit 7; }}\n{COPY}")
    project = lab.submit("--each", "--attempts", 1, "hold=true", "--", program, "{}")["project"]
    paths[1].unlink()
    lab.samrm("resume", project)
    failures = lab.wait(project, code=1)["failures"]
    assert outputs(lab) == whole(paths[2:])
    assert [(f["exit_code"], f["error"].rpartition(": ")[2]) for f in failures] == [
        (7, "broken"),
        (None, "No such file or directory"),
    ]


def test_a_python_loop_finds_the_iterator(lab):
    lab.configure().start()
    paths = lab.files(2)
    code = "from samrm_bs.client import files\nfor path in files(): print(open(path).readline(), end='')"
    lab.submit("--wait", "--jobs", 1, "output=names", lab.script("loop.py", code, "#!/usr/bin/python3"))
    assert lab.lines("names") == [path.name for path in paths]


def test_a_loop_finds_sams_web_api(lab):
    paths = lab.files(2, "disk")
    loop = "for url in sam.files(process): print(open(url).readline(), end=''); sam.update(process, url)"
    code = f"{Path(sam_clients.__file__).read_text()}\nsam = Ifdh()\nprocess = sam.establish()\n{loop}"
    lab.submit("--wait", "--jobs", 1, "output=names", lab.script("loop.py", code, "#!/usr/bin/python3"))
    assert lab.lines("names") == [path.name for path in paths]


def test_a_worker_that_lacks_its_python_says_so(lab):
    lab.configure().files(3)
    settings = lab / "station.toml"
    settings.write_text(settings.read_text().replace('worker_python = "', 'worker_python = "/nowhere'))
    note = lab.start().submit("--each", "--wait", "--", "true", code=1)["note"]
    assert "/nowhere" in note and "worker_python" in note


def test_each_job_of_a_cluster_returns_its_own_parcel(lab):
    (lab / "bag").touch()
    body = 'cd "$samrm_luggage"; [ -e bag ] && echo $samrm_job > samrm-return.zip'
    adapter_for(lab.cluster).submit(submission(lab, 7, body, held=False, count=2, luggage=[str(lab / "bag")]))
    until(lambda: not lab.cluster.queue())
    assert [lab.lines(f"return-{job}.zip") for job in (7, 8)] == [["7"], ["8"]]
