"""Bad input gets one line that names the cause, and leaves nothing behind."""

import pytest

from tests.cluster.slurm import Slurm
from tests.system.conftest import new_lab
from tests.system.lab import until


def assert_refused(lab, words, cause):
    ran = lab.run("sam-submit", *words, code=1)
    assert ran.stdout == ""
    assert ran.stderr.count("\n") == 1
    assert cause in ran.stderr


def assert_nothing_is_left(lab):
    assert lab.samrm("status")["projects"] == []
    assert lab.reads() == []
    until(lambda: not list(lab.folder.rglob("recipe.json")))


def test_bad_datasets_and_options(lab):
    lab.configure(cached_files=5).start()
    lab.files(6)
    (lab / "tape/huge").write_bytes(b"x" * 6000)
    (lab / "nothing").mkdir()
    lists = {"blank": "\n\n", "on_disk": "files.csv\nno/such\n", "on_tape": "tape/V0/gone\n", "big": "tape/huge\n"}
    lists |= {"odd.csv": 'path\n"no\nsuch"\n', "headless.csv": "a,b\n", "size.csv": "path,size\ntape/V0/f0001,7\n"}
    for name, text in lists.items():
        (lab / name).write_text(text)
    for dataset, cause in {
        "missing.csv": "missing.csv does not exist",
        "nothing": "nothing is empty",
        "blank": "blank is empty",
        "on_disk": f"line 2: {lab / 'no/such'} does not exist",
        "on_tape": "V0/gone does not exist",
        "big": "huge is 6 kB: larger than the cache of 5 kB",
        "odd.csv": r"no\nsuch' does not exist",
        "headless.csv": "column named 'path'",
        "size.csv": "has 1000 bytes, but the dataset says 7",
        "/bin/true": "not a list or CSV file",
    }.items():
        assert_refused(lab, ["--dataset", dataset, "--each", "--", "true"], cause)
    for words, cause in [
        (["--whole", "--", "true"], "the whole dataset, 6 files, is 6 kB: larger than the cache"),
        (["--with", "tape/huge", "--", "true"], "larger than the cache"),
        (["--jobs", "0", "--", "true"], "--jobs cannot be '0'"),
        (["--atempts=2", "--", "true"], "nearest valid one is '--attempts'"),
        (["--adapter", "moab", "--", "true"], "'moab' is unknown"),
        (["--each", "--", "./typo"], "./typo does not exist"),
        (["--", "cat", "{}"], "needs --each"),
        (["no.sh"], "no.sh: No such file"),
    ]:
        assert_refused(lab, ["--dataset", "files.csv", *words], cause)
    assert_nothing_is_left(lab)


@pytest.mark.parametrize("model", ["i", "ii"])
def test_an_option_that_slurm_refuses(slurm, model):
    with new_lab(slurm, model) as lab:
        lab.configure().start().files(3)
        for option, words in {
            "--partition=nowhere": "invalid partition specified: nowhere",
            "--mem=9T": "Memory specification can not be satisfied",
            "--bogus": "unrecognized option '--bogus'",
        }.items():
            assert_refused(lab, ["--dataset", "files.csv", option, "--each", "--", "true"], words)
        assert_nothing_is_left(lab)
        assert slurm.queue() == []


def test_slurm_is_down_and_work_never_falls_back_to_this_host():
    with Slurm("MessageTimeout=2\n") as slurm, new_lab(slurm) as lab:
        lab.files(3, "disk")
        slurm.run("scontrol", "shutdown", "slurmctld")
        until(lambda: "DOWN" in lab.run("scontrol", "ping", code=None).stdout)
        assert_refused(lab, ["--dataset", "disk", "--each", "--", "touch", "ran"], "Unable to contact slurm controller")
        assert_nothing_is_left(lab)
        slurm.up()
        assert slurm.queue() == []
        assert not (lab / "ran").exists()


def test_a_batch_system_that_cannot_be_reached_is_no_excuse_to_run_here(lab):
    lab.files(1, "disk")
    for variable in ("SGE_ROOT", "LSF_ENVDIR", "CONDOR_CONFIG", "PBS_CONF_FILE"):
        lab.run("sam-submit", "--dataset", "disk", "--each", "--", "true", code=1, env=lab.env | {variable: "/nowhere"})
    lab.env["SGE_ROOT"] = "/nowhere"
    lab.submit("--adapter", "local", "--each", "--wait", "--", "true")


def test_the_station_is_down(lab):
    lab.configure().files(1)
    assert_refused(lab, ["--dataset", "files.csv", "--each", "--", "true"], "the station cannot be reached")
    assert_nothing_is_left(lab.start())


def test_other_commands_name_the_cause(lab):
    lab.configure().start()
    for command in ("status", "why", "logs", "pause", "resume", "cancel", "recover"):
        assert "there is no project a/b" in lab.run("samrm", command, "a/b", code=1).stderr
    assert "only inside a job" in lab.run("samrm", "next", code=2).stderr
    assert "running on" in lab.run("samrm", "station", "run", code=3).stderr
