"""A wheel and an install from git each run the main job, outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.system.lab import PROCESS

CHECKOUT = Path(__file__).parents[2]
SOURCES = ("samrm_bs", "adapters", "wrappers", "setup.cfg", "pyproject.toml", "README.md")


def run(*command, **options):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def install(lab, way):
    """Install for the system's Python, in the lab, where every user can reach it."""
    source = lab / "source"
    source.mkdir()
    run("cp", "-r", *SOURCES, ".gitignore", source, cwd=CHECKOUT)
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", source / "dist", source)
        (requirement,) = (source / "dist").iterdir()
    else:
        for words in (["init", "-q"], ["add", "."], ["commit", "-m", "Copy"]):
            run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *words, cwd=source)
        requirement = f"git+file://{source}"
    run("/usr/bin/python3", "-m", "venv", "--without-pip", lab / "my venv")
    run(sys.executable, "-m", "pip", "--python", lab / "my venv/bin/python", "install", requirement)
    shutil.rmtree(source)
    lab.env["PATH"] = f"{lab / 'my venv/bin'}:/usr/bin:/bin"


@pytest.mark.timeout(600)
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(slurm_lab, way):
    lab = slurm_lab
    install(lab, way)
    lab.configure(cached_files=10, store='kind = "emulated"\nspeedup = 1000').start()
    paths = lab.files(60, volumes=4)
    lab.submit("--jobs", 4, "--wait", "--each", "--", lab.script("process", PROCESS), "{}")
    assert lab.lines() == sorted(path.name for path in paths)
    lab.run("samrm", "hooks", "slurm", "hooks")
    assert "my venv" in (lab / "hooks/samrm-epilogue.sh").read_text()


def test_the_example_of_the_main_job(either_lab):
    printed = either_lab.run(CHECKOUT / "examples/main_job.sh").stdout
    assert "All 300 checksums are right." in printed
    assert not list(either_lab.folder.glob("samrm-example.*"))
