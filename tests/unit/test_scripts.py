"""Scripts of every dialect as people type them. The cases in scripts.jsonl are model-written and model-labelled."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("scripts.jsonl").read_text().split("\n") if line]


def dry_run(folder, script, *words, program=None):
    (folder / "job").write_bytes(script.encode())
    (folder / "logs").mkdir(exist_ok=True)
    (folder / "run.sh").touch(0o755)
    command = [program or Path(sys.executable).with_name("sam-submit"), "--dry-run", "--json", *words]
    env = {"PATH": "/nowhere", "HOME": str(folder)}
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, input="")
    assert "Traceback" not in ran.stderr, ran.stderr
    return ran


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_scripts_as_people_type_them(case, tmp_path):
    ran = dry_run(tmp_path, case["script"], "--dialect", case["dialect"], *case["argv"], "job")
    if case.get("reject"):
        assert ran.returncode == 1
        assert case["names"] in ran.stderr
    else:
        assert ran.returncode == 0, ran.stderr
        spec = json.loads(ran.stdout)["spec"]
        assert {key: spec[key] for key in case["expect"]} == case["expect"]


PBS = "#!/bin/sh\n#PBS -l walltime=10:00\ntrue\n"
HERE_DOCUMENT = "cat > inner <<E\n#BSUB -n 64\nE\n"


@pytest.mark.parametrize(
    ("script", "typed", "expected"),
    [
        (PBS, ["-t", "1-3"], {"dialect": "torque", "array": [1, 2, 3], "walltime_s": 600}),
        ("#PBS -l nodes=1:ppn=2\ntrue", ["-J", "1-2"], {"dialect": "pbs", "array": [1, 2], "cpus": 2}),
        (PBS, ["-p", "main", "-c", "4"], {"dialect": "slurm", "queue": "main", "cpus": 4, "walltime_s": 600}),
        ("#BSUB -n 2\ntrue", ["-t", "10"], {"dialect": "slurm", "cpus": 2, "walltime_s": 600}),
        ("true", ["-cwd", "-V", "-pe", "smp", "2"], {"dialect": "sge", "cpus": 2}),
        (HERE_DOCUMENT, [], {"dialect": "slurm", "cpus": None}),
        (f"#PBS -N outer\n{HERE_DOCUMENT}#BSUB -n 3", [], {"name": "outer", "cpus": None}),
        ("#PBS-l walltime=600\ntrue", [], {"walltime_s": 600}),
        ("#BSUB-W 10\ntrue", [], {"walltime_s": 600}),
        ("#$ \u2011l h_rt=600 \u2010o \u201ca b.log\u201d\ntrue", [], {"walltime_s": 600, "stdout": "a b.log"}),
        ("#!/bin/sh\r#SBATCH -t 10\rtrue\r", [], {"walltime_s": 600}),
        ("#PBS -l nodes=1:ppn=4, walltime=1:00:00\ntrue", [], {"cpus": 4, "walltime_s": 3600}),
        ("#SBATCH -n 8 --ntasks-per-node=4 --mem=8G --gres=gpu:2\ntrue", [], {"memory_mib": 16384, "gpus": 4}),
        ("#SBATCH -G 2 --cpus-per-gpu=3 --mem-per-gpu=1G\ntrue", [], {"cpus": 6, "memory_mib": 2048, "unportable": []}),
    ],
)
def test_the_dialect_is_found_from_script_and_options(tmp_path, script, typed, expected):
    spec = json.loads(dry_run(tmp_path, script, *typed, "job").stdout)["spec"]
    assert {key: spec[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("typed", "dialect"),
    [
        (["-cwd", "job"], "sge"),
        (["-t", "0-3", "job"], "torque"),
        (["-b", "y", "-sync", "y", "ls"], "sge"),
        (["job"], "pbs"),
    ],
)
def test_qsub_on_another_system_is_whichever_its_options_fit(tmp_path, typed, dialect):
    (tmp_path / "qsub").symlink_to(Path(sys.executable).with_name("sam-submit"))
    ran = dry_run(tmp_path, "true", *typed, program=tmp_path / "qsub")
    assert json.loads(ran.stdout)["spec"]["dialect"] == dialect
