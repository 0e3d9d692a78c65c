"""The four kinds of job, and what each counts as done."""

import sys

from tests.system.lab import PROCESS

PICK_LINE = 'FILE=$(sed -n "${SLURM_ARRAY_TASK_ID}p" files.txt)'
LOOP = 'while f=$("$SAMRM" next); do ./process "$f" || exit 9; done'


def test_a_shell_loop(any_lab):
    lab = any_lab.configure(cached_files=5).start()
    paths = lab.files(30, volumes=2)
    lab.script("process", PROCESS)
    script = lab.script("loop", f"#SAM --dataset files.csv\n#SAM --jobs=3 --wait\n#SBATCH -J looping\n{LOOP}")
    ran = lab.run("sam-submit", script)
    assert ran.stdout.startswith("Submitted project looping-1: 30 files")
    assert lab.lines() == [path.name for path in paths]


def test_python_iterators_side_by_side(lab):
    lab.configure().start()
    paths = lab.files(40)
    body = (
        "from concurrent.futures import ThreadPoolExecutor\nfrom samrm_bs.client import files\n"
        "def work(_): return [open(path).readline() for path in files()]\n"
        "open('processed', 'a').writelines(sum(ThreadPoolExecutor(3).map(work, range(3)), []))"
    )
    lab.submit("--jobs", 1, "--wait", lab.script("loop.py", body, f"#!{sys.executable}"))
    assert lab.lines() == [path.name for path in paths]


def test_a_loops_files_stand_or_fall_with_its_job(lab):
    lab.files(4, "disk")
    lab.script("process", PROCESS)
    script = lab.script("loop", f"{LOOP}\n[ -e again ] || {{ touch again; exit 1; }}")
    assert lab.submit("--jobs", 1, "--wait", script)["jobs"]["started"] == 2
    assert len(lab.lines()) == 8
    (lab / "again").unlink()
    assert lab.submit("--jobs", 1, "--done-at", "release", "--wait", script)["jobs"]["started"] == 1
    assert len(lab.lines()) == 12


def test_only_the_file_in_hand_is_blamed_for_a_loops_failure(lab):
    lab.files(6, "disk")
    lab.script("process", 'case $1 in *f0003) echo "bad record" >&2; exit 1;; esac')
    status = lab.submit("--jobs", 1, "--attempts", 1, "--wait", lab.script("loop", LOOP), code=1)
    assert status["files"]["done"] == 5
    assert [(f["path"][-5:], f["exit_code"], f["error"]) for f in status["failures"]] == [("f0003", 9, "bad record")]


def test_a_loop_can_fail_one_file_and_go_on(lab):
    lab.files(3, "disk")
    body = 'while f=$("$SAMRM" next); do case $f in *1) "$SAMRM" release --failed;; esac; done'
    status = lab.submit("--jobs", 1, "--wait", lab.script("loop", body), code=1)
    assert (status["files"]["done"], status["failures"][0]["attempts"], status["jobs"]["started"]) == (2, 3, 1)


def test_a_file_that_a_loop_never_finishes_is_not_done(lab):
    lab.files(1, "disk")
    status = lab.submit("--wait", lab.script("loop", '"$SAMRM" next'), code=1)
    assert "without finishing" in status["failures"][0]["error"]


def test_a_program_that_never_asks_pauses_its_project(lab):
    lab.files(5, "disk")
    status = lab.submit("--jobs", 1, "--wait", "--", "true", code=1)
    assert (status["state"], status["files"]["done"], status["jobs"]["started"]) == ("paused", 0, 3)
    assert "--each" in status["note"] and "--whole" in status["note"]


def test_a_whole_job_gets_all_files_at_once(any_lab):
    lab = any_lab.configure(cached_files=12).start()
    lab.files(12, volumes=3)
    status = lab.submit("--whole", "--wait", lab.script("merge", 'xargs cat < "$SAM_FILES" | wc -c > merged'))
    assert lab.lines("merged") == ["12000"]
    assert (status["files"]["done"], status["jobs"]["started"]) == (12, 1)


def test_units_lie_side_by_side_and_a_shared_input_stays(lab):
    lab.configure(cached_files=4).start()
    paths = lab.files(12, volumes=2)
    for name in ("genome/ref.fa", "genome/ref.fai", *(f"{path}.idx" for path in paths)):
        (lab / "tape" / name).parent.mkdir(exist_ok=True)
        (lab / "tape" / name).write_text("x" * 500)
    rows = [f"{path}{suffix},{path.name}\n" for suffix in ("", ".idx") for path in paths]
    (lab / "files.csv").write_text("path,unit\n" + "".join(rows))
    checks = 'set -e; [ -r "$1.idx" ]; [ $(wc -l < "$SAM_FILES") = 2 ]; [ -r "$2/ref.fai" ]; [ "$2" = "$SAM_WITH" ]'
    script = lab.script("process", f"{checks}; case $2 in */cache/*) {PROCESS};; esac")
    status = lab.submit("--with", "tape/genome", "--each", "--wait", script, "{}", "tape/genome")
    assert status["files"]["done"] == 24
    assert lab.lines() == [path.name for path in paths]
    assert len(lab.reads()) == 26


def test_an_array_script_runs_unchanged_beyond_max_array_size(slurm_lab):
    lab = slurm_lab
    paths = lab.files(1100, "disk")
    facts = "$SLURM_ARRAY_TASK_MIN $SLURM_ARRAY_TASK_MAX $SLURM_ARRAY_TASK_COUNT"
    header = "#SBATCH --array=1-1100%4\n#SBATCH -J scan\n#SBATCH -o logs/%x-%A_%4a.out\n#SBATCH -e logs/%a.err"
    script = lab.script("scan", f'{header}\n{PICK_LINE}\necho "$FILE {facts}"; echo $SLURM_ARRAY_JOB_ID >&2')
    status = lab.submit("--wait", script, dataset="files.txt")
    assert status["terms"]["max_jobs"] == 4
    array_job = (lab / "logs/1.err").read_text().strip()
    for index, path in enumerate(paths, start=1):
        assert (lab / f"logs/scan-{array_job}_{index:04}.out").read_text() == f"{path} 1 1100 1100\n"
    assert str(paths[6]) in lab.run("samrm", "logs", status["project"], "--index", 7).stdout


def test_array_indexes_are_lines_of_the_list(lab):
    paths = lab.files(4, "disk")
    (lab / "files.txt").write_text(f"{paths[0]}\n\n{paths[1]}\n{paths[2]}\n{paths[3]}\n")
    script = lab.script("show", 'echo "$SLURM_ARRAY_TASK_ID ${SAM_FILE##*/}" >> seen')
    lab.submit("--wait", "--array=0-3", script, dataset="files.txt")
    assert lab.lines("seen") == ["0 f0000", "2 f0001", "3 f0002"]
    (lab / "seen").unlink()
    lab.submit("--wait", "-a", "3,5", script, dataset="files.txt")
    assert lab.lines("seen") == ["3 f0001", "5 f0003"]


def test_an_array_script_runs_unchanged_on_files_staged_in_place(either_lab):
    store = (
        'kind = "command"\nstage = ["sh", "-c", "touch {source}.on; ls ~/tape/V0 | grep -c on$ >> ~/pins"]\n'
        'release = ["rm", "{source}.on"]'
    )
    lab = either_lab.configure(cached_files=4, store=store).start()
    paths = lab.files(20)
    script = lab.script("scan", f'#SBATCH -a 1-20\n{PICK_LINE}\n[ -e "$FILE.on" ] && echo "$FILE" >> seen')
    lab.submit("--wait", "--attempts", 1, script, dataset="files.txt")
    assert lab.lines("seen") == list(map(str, paths))
    assert max(map(int, lab.lines("pins"))) <= 4
    assert len(list(lab.folder.glob("slurm-*_*.out"))) == 20


def test_an_array_script_that_would_read_the_tape_is_refused_with_the_edit(lab):
    lab.configure().start()
    paths = lab.files(3)
    body = f'#SBATCH -a 1-3\n# $SAM_FILE in a comment is not enough\n{PICK_LINE}\nset -- "$FILE"; {PROCESS}'
    refusal = lab.run("sam-submit", "--dataset", "files.txt", lab.script("scan", body), code=1).stderr
    assert f'change `{PICK_LINE}` to `FILE="$SAM_FILE"`' in refusal
    assert lab.samrm("status")["projects"] == []
    lab.submit("--wait", lab.script("scan", body.replace(PICK_LINE, 'FILE="$SAM_FILE"')), dataset="files.txt")
    assert lab.lines() == [path.name for path in paths]


def test_without_a_dataset_the_job_is_submitted_as_it_is(either_lab):
    lab = either_lab
    lab.run("sam-submit", "--wait", "-o", "plain.out", lab.script("plain", 'echo "$1"'), "a b")
    assert lab.lines("plain.out") == ["a b"]
    assert lab.run("sam-submit", "--wait", "--", "sh", "-c", "echo x >> ran; exit 3", code=None).returncode
    assert lab.lines("ran") == ["x"]
    lab.run("sam-submit", "--wait", "-o", "piped.out", input="#!/bin/sh\necho piped\n")
    assert lab.lines("piped.out") == ["piped"]


def test_a_file_that_never_reached_the_loop_is_not_done(lab):
    lab.configure().start()
    paths = lab.files(3, "disk")
    stall = f"kill -STOP {lab.station.pid}; timeout 1 samrm next; kill -CONT {lab.station.pid}"
    body = f"samrm next >> seen; {stall}; while samrm next >> seen; do :; done"
    lab.submit("--jobs", 1, "--wait", lab.script("loop", body))
    assert lab.lines("seen") == list(map(str, paths))


def test_one_interrupted_loop_does_not_pause_its_project_but_three_bad_exits_do(lab):
    lab.files(130, "disk")
    body = 'while f=$("$SAMRM" next); do case $f in *0120) mkdir once && kill 0;; esac; done'
    assert lab.submit("--jobs", 1, "--wait", lab.script("loop", body))["jobs"]["started"] == 2
    status = lab.submit("--jobs", 1, "--attempts", 9, "--wait", lab.script("loop", f"{body}; exit 5"), code=1)
    assert "3 jobs in a row failed after their last file (exit code 5" in status["note"]
