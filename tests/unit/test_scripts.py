"""Scripts of every dialect as people type them. The cases in scripts.jsonl are model-written and model-labelled."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

CASES = [json.loads(line) for line in Path(__file__).with_name("scripts.jsonl").read_text().split("\n") if line]


def dry_run(folder, script, *words, **options):
    (folder / "job").write_bytes(script.encode())
    (folder / "logs").mkdir(exist_ok=True)
    (folder / "run.sh").touch(0o755)
    command = [Path(sys.executable).with_name("sam-submit"), "--dry-run", "--json", *words]
    env = {"PATH": "/nowhere", "HOME": str(folder)}
    ran = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, **({"input": ""} | options))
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
