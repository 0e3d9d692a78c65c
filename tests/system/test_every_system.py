"""What must work the same through every adapter."""

import itertools
import json
import time

import pytest

from tests.system.lab import FILE_BYTES, PROCESS, until

ODD = ["2025-01-01 00:00", "it's", '"x"', "", "$(touch pwned)", "a\\b", "#1", "two\nlines", "$(Process)", "%j"]


@pytest.mark.parametrize("model", ["i", "ii"])
def test_the_main_job(site, model):
    site.model = model
    lab = site.configure(cached_files=40).start()
    paths = lab.files(300, volumes=10)
    (lab / "tape.stalled").touch()
    project = lab.submit("--jobs", 8, "--each", "--", lab.script("process", PROCESS), "{}")["project"]
    until(lambda: len(lab.cluster.queue()) > 1)
    time.sleep(3)
    assert lab.status(project)["jobs"]["started"] == 0
    (lab / "tape.stalled").unlink()
    assert lab.wait(project)["files"]["done"] == 300
    assert lab.lines() == [path.name for path in paths]
    sources, cache_bytes = zip(*lab.reads(), strict=True)
    assert max(cache_bytes) <= 40 * FILE_BYTES
    assert len(list(itertools.groupby(sources, key=lambda path: path.parent))) == 10
    assert "shut gates" not in (lab / "station.log").read_text()
    until(lambda: not lab.cluster.queue())


def test_a_command_gets_its_arguments_environment_and_directory(site):
    lab = site.configure().start()
    lab.files(1)
    lab.env["ODD"] = "\x1b[1m a,'b' \"c\"\n\\"
    code = "import json, os, sys; json.dump([sys.argv[1:], os.environ['ODD']], open('seen', 'w')); print('said')"
    project = lab.submit("--whole", "--wait", "--", "python3", "-c", code, *ODD)["project"]
    assert json.loads((lab / "seen").read_text()) == [ODD, lab.env["ODD"]]
    assert "said" in lab.run("samrm", "logs", project).stdout


def test_the_file_of_a_killed_job_goes_to_another(site):
    lab = site.configure().start()
    paths = lab.files(2)
    once = "[ -e once ] || { touch once; kill -9 $PPID; sleep 1; exit 1; }"
    status = lab.submit(
        "--jobs", 1, "--attempts", 1, "--each", "--wait", "--", lab.script("p", f"{once}\n{PROCESS}"), "{}"
    )
    assert (lab.lines(), status["jobs"]["started"] > 1) == ([path.name for path in paths], True)


def test_exit_codes_that_mean_something_to_a_batch_system_do_not(site):
    lab = site.configure().start()
    lab.files(1)
    status = lab.submit(
        "--whole", "--attempts", 2, "--wait", "--", "sh", "-c", "echo >> runs; exit $((98 + $(wc -l < runs)))", code=1
    )
    assert (len(lab.lines("runs")), status["failures"][0]["exit_code"]) == (2, 100)
    until(lambda: not lab.cluster.queue())


def test_cancelling_leaves_no_job(site):
    lab = site.configure(cached_files=1).start()
    lab.files(6)
    project = lab.submit("--jobs", 3, "--each", "--", "sh", "-c", "touch started; sleep 300")["project"]
    until((lab / "started").exists)
    lab.samrm("cancel", project)
    assert lab.wait(project, code=1)["state"] == "cancelled"
    until(lambda: not lab.cluster.queue())
