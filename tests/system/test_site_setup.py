"""An administrator's first steps: samrm init, samrm doctor, and an adapter from another package."""

import sys
import tomllib
from pathlib import Path

import pytest

from tests.cluster.slurm import Slurm
from tests.system.conftest import new_lab
from tests.system.lab import PROCESS, until
from tests.system.test_slurm import apart_from_its_workers, cover

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("system", ["slurm", "sge", "htcondor"])
def test_init_writes_a_file_that_works_in_a_bare_environment(clusters, system):
    with new_lab(clusters(system)) as lab:
        assert f"[batch.{system}]" in lab.run("samrm", "init", "--model", "ii", "station.toml").stdout
        assert "exists already" in lab.run("samrm", "init", "station.toml", code=1).stderr
        assert list(tomllib.loads((lab / "station.toml").read_text())["batch"]) == [system]
        lab.env = {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "HOME": lab.env["HOME"]}
        lab.env["SAMRM_CONFIG"] = str(lab / "station.toml")
        report = lab.start().run("samrm", "doctor", "--patience=60").stdout
        for finding in ("priority", "a shut gate keeps a job waiting", "reaches the station"):
            assert finding in report


def test_the_doctors_lines_cure_what_it_finds():
    with Slurm() as slurm, new_lab(slurm, "ii") as lab:
        lab.configure(batch='gate_prefix = "gate"').start()
        findings = lab.samrm("doctor", code=1)["findings"]
        assert [finding["verdict"] for finding in findings if finding["remedy"]] == ["note", "fault"]
        slurm.extra.write_text("".join(f"{finding['remedy']}\n" for finding in findings))
        slurm.run("scontrol", "reconfigure")
        assert {finding["verdict"] for finding in lab.samrm("doctor")["findings"]} == {"ok"}


@pytest.mark.parametrize(("listen", "words"), [("0.0.0.0", "cannot see the cache"), ("127.0.0.1", "cannot be reached")])
def test_the_doctor_finds_what_a_job_cannot_reach(listen, words):
    with apart_from_its_workers() as slurm, new_lab(slurm) as lab:
        lab.configure(station=f'listen = "{listen}:0"').start()
        cover(slurm, "--bind", "/dev/null", lab / "state/station.sock")
        cover(slurm, "-t", "tmpfs", "none", lab / "cache")
        assert words in lab.samrm("doctor", code=1)["findings"][-1]["text"]


def test_the_doctor_names_missing_commands_and_a_scheduler_that_is_down(slurm_lab):
    lab = slurm_lab.configure()
    lab.intercept("squeue", 'echo "Unable to contact slurm controller" >&2; exit 1')
    assert "does not answer" in lab.run("samrm", "doctor", code=1).stdout
    assert "not on the PATH: bsub" in lab.run("samrm", "doctor", "--adapter", "lsf", code=1).stdout


def test_gates_that_do_not_hold_start_no_program_and_are_found_out(gated_lab):
    lab = gated_lab
    lab.intercept("sbatch", 'for word; do shift; case $word in --licenses=*) ;; *) set -- "$@" "$word";; esac; done')
    lab.configure().start()
    assert "a job started behind the shut gate" in lab.run("samrm", "doctor", code=1).stdout
    paths = lab.files(5)
    (lab / "tape.stalled").touch()
    script = lab.script("process", f"touch started; {PROCESS}")
    project = lab.submit("--jobs", 3, "--each", "--", script, "{}")["project"]
    until(lambda: lab.cluster.queue(shape="%r") == ["JobHeldUser"] * 3)
    assert "behind shut gates" in lab.why(project) and not (lab / "started").exists()
    (lab / "tape.stalled").unlink()
    lab.wait(project)
    assert lab.lines() == [path.name for path in paths]


def test_an_adapter_from_another_package(lab):
    lab.run("cp", "-r", EXAMPLES / "adapter", "source")
    lab.run(sys.executable, "-m", "pip", "install", "--quiet", "--target", "packages", "./source", env=None)
    lab.env["PYTHONPATH"] = str(lab / "packages")
    (lab / "spool").mkdir()
    for _ in range(3):
        lab.spawn(sys.executable, "-m", "samrm_batch_spool", "spool")
    lab.configure(extra=f'[batch.desk]\nadapter = "spool"\nfolder = "{lab / "spool"}"\npoll = "0.5s"').start()
    paths = lab.files(20)
    lab.submit("--adapter", "desk", "--wait", "--each", "--", lab.script("process", PROCESS), "{}")
    assert lab.lines() == [path.name for path in paths]
    lab.run("samrm", "contract", "--adapter", "desk", "--still=0.3", "--patience=20")
