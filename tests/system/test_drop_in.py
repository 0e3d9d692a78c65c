"""A script of any dialect means the same on every batch system, and a link to sam-submit passes for the command."""

import json
import re
import time

import pytest

from tests.system.conftest import new_lab
from tests.system.lab import until

REAL = ["slurm", "sge", "htcondor"]
TELL = 'echo "$PWD|{name}|{origin}|{cpus}|{index}|$(head -n 1 "$SAM_FILE")"; echo "job {job}" >&2'
# For each dialect: its header, what makes it an array, its log's name with and without one, and its variables.
DIALECTS = {
    "slurm": (
        "#SBATCH -J scan -c 1 --mem=100M -t 5 -e logs/errors",
        "#SBATCH --array=2-3 -o logs/%x.%a.txt",
        "#SBATCH -o logs/%x.txt",
        "$SLURM_JOB_NAME $SLURM_SUBMIT_DIR $SLURM_CPUS_PER_TASK $SLURM_ARRAY_TASK_ID $SLURM_JOB_ID",
    ),
    "pbs": (
        "#PBS -N scan -l select=1:ncpus=1:mem=100mb -l walltime=5:00 -e logs/errors",
        "#PBS -J 2-3 -o logs/scan.^array_index^.txt\ncd $PBS_O_WORKDIR",
        "#PBS -o logs/scan.txt\ncd $PBS_O_WORKDIR",
        "$PBS_JOBNAME $PBS_O_WORKDIR $(wc${IFS}-l<$PBS_NODEFILE) $PBS_ARRAY_INDEX $PBS_JOBID",
    ),
    "torque": (
        "#PBS -N scan -l nodes=1:ppn=1,mem=100mb,walltime=300 -j n",
        "#PBS -t 2-3 -o logs/scan.txt -e logs/errors\ncd $PBS_O_WORKDIR",
        "#PBS -o logs/scan.txt -e logs/errors\ncd $PBS_O_WORKDIR",
        "${PBS_JOBNAME%-*} $PBS_O_WORKDIR $PBS_NUM_PPN $PBS_ARRAYID $PBS_JOBID",
    ),
    "sge": (
        "#$ -N scan -cwd -S /bin/sh -l h_rt=0:5:0 -e logs/errors",
        "#$ -t 2-3 -o logs/$JOB_NAME.$TASK_ID.txt",
        "#$ -o logs/$JOB_NAME.txt",
        "$JOB_NAME $SGE_O_WORKDIR $NSLOTS ${SGE_TASK_ID#undefined} $JOB_ID",
    ),
    "lsf": (
        "#BSUB -n 1 -W 5 -e logs/errors",
        "#BSUB -J scan[2-3] -o logs/scan.%I.txt",
        "#BSUB -J scan -o logs/scan.txt",
        "${LSB_JOBNAME%[[]*} $LS_SUBCWD $LSB_DJOB_NUMPROC ${LSB_JOBINDEX#0} $LSB_JOBID",
    ),
}
SUBMIT_FILE = """\
executable = tell
arguments = "'two words' $(Process) $(shade) {}"
environment = "GREETING='hello there'"
output = logs/$(shade).$(Process).txt
error = logs/errors.$(Process)
request_memory = 100
queue shade in (red, green)
"""


@pytest.fixture(params=REAL)
def real(request, clusters):
    with new_lab(clusters(request.param)) as lab:
        (lab / "work").mkdir()
        lab.files(3)
        yield lab.configure().start()


def written(lab, dialect, is_array):
    header, array, plain, variables = DIALECTS[dialect]
    tell = TELL.format(**dict(zip(("name", "origin", "cpus", "index", "job"), variables.split(), strict=True)))
    lab.script("work/job", f"{header}\n{array if is_array else plain}\n{tell}")
    return "job"


def logs(lab):
    return {path.name: path.read_text() for path in (lab / "work/logs").iterdir()}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_array_script_of_any_dialect(real, dialect):
    lab, work = real, real / "work"
    lab.submit("--wait", written(lab, dialect, True), dataset="../files.txt", cwd=work)
    found = logs(lab)
    names = {n: f"scan.txt-{n}" if dialect == "torque" else f"scan.{n}.txt" for n in (2, 3)}
    assert {n: found.pop(name) for n, name in names.items()} == {
        n: f"{work}|scan|{work}|1|{n}|f{n - 1:04}\n" for n in (2, 3)
    }
    assert len(re.findall(r"(?m)^job [0-9]+", "".join(found.values()))) == 2


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_script_on_standard_input_whose_jobs_share_a_log(clusters, dialect):
    with new_lab(clusters(REAL[list(DIALECTS).index(dialect) % 2 - 1])) as lab:
        (work := lab / "work").mkdir()
        lab.files(3)
        script = (work / written(lab.configure().start(), dialect, False)).read_text()
        lab.submit("--each", "--files-per-job", 1, "--wait", dataset="../files.txt", cwd=work, input=script)
        assert sorted(logs(lab)["scan.txt"].splitlines()) == [f"{work}|scan|{work}|1||f{n:04}" for n in range(3)]


def test_a_submit_file_on_any_system(real):
    lab, work = real, real / "work"
    lab.script("work/tell", 'echo "$PWD|$GREETING|$1|$2|$3|$(head -n 1 "$4")"')
    (work / "scan.sub").write_text(SUBMIT_FILE)
    lab.submit("--wait", "scan.sub", dataset="../files.txt", cwd=work)
    for process, shade in enumerate(["red", "green"]):
        expected = f"{work}|hello there|two words|{process}|{shade}|f{process:04}\n"
        assert logs(lab)[f"{shade}.{process}.txt"] == expected


def test_another_dialects_requests_arrive_also_with_no_dataset(slurm_lab):
    lab = slurm_lab
    header = '#PBS -A "a b c"\n#PBS -l select=1:ncpus=2:mem=700mb,walltime=10:00\n#PBS -v WHO=me'
    script = lab.script("job", f'{header}\n{{ echo "$WHO $PWD"; /usr/bin/scontrol -o show job $SLURM_JOB_ID; }} > seen')
    (lab / "work").mkdir()
    lab.run("sam-submit", "--wait", f"../{script}", cwd=lab / "work")
    seen = (lab / "seen").read_text()
    for fact in (f"me {lab.folder}\n", "Account=a b c ", "NumCPUs=2 ", "MinMemoryNode=700M ", "TimeLimit=00:10:00 "):
        assert fact in seen


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("#PBS -l place=scatter:group=rack", "group=rack"),
        ("#$ -l site_thing=3", "site_thing"),
        ("#BSUB -m hostA", "-m"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(slurm_lab, line, named):
    lab = slurm_lab
    lab.files(1, "disk")
    ran = lab.run("sam-submit", "--dataset", "disk", "--each", lab.script("job", f"{line}\ntrue"), code=1)
    assert named in ran.stderr and "cannot be translated" in ran.stderr
    assert lab.cluster.queue() == []


COMMANDS = {
    "slurm": ("sbatch", r"Submitted batch job ([0-9]+)\n", ["--dependency=afterok:{}"]),
    "sge": ("qsub", r'Your job ([0-9]+) \("job"\) has been submitted\n', ["-cwd", "-hold_jid", "{}"]),
}


@pytest.mark.parametrize("system", COMMANDS)
def test_a_native_dependency_on_the_printed_id_waits_for_the_whole_project(clusters, system):
    command, line, depending = COMMANDS[system]
    with new_lab(clusters(system)) as lab:
        lab.configure(cached_files=2).start().link(command)
        paths = lab.files(6)
        (lab / "tape.stalled").touch()
        script = lab.script(
            "job", '#SAM --dataset files.csv --each --files-per-job 2\necho "${SAM_FILE##*/}" >> processed'
        )
        ran = lab.run(command, script)
        job = re.fullmatch(line, ran.stdout)[1]
        assert ran.stderr == ""
        merge = lab.script("merge", "sort processed > merged.new; mv merged.new merged")
        assert re.fullmatch(
            line.replace('"job"', '"merge"'), lab.run(command, *(w.format(job) for w in depending), merge).stdout
        )
        time.sleep(2)
        (lab / "tape.stalled").unlink()
        until((lab / "merged").exists)
        assert lab.lines("merged") == [path.name for path in paths]


def test_a_failed_project_fails_its_id_and_cancelling_the_id_cancels_the_project(slurm_lab):
    lab = slurm_lab.configure().start()
    lab.files(2)
    submit = ["sam-submit", "--parsable", "--dataset", "files.csv", "--attempts", 1, "--each", "--"]
    job = lab.run(*submit, "false").stdout.strip()
    lab.run("sbatch", "--wait", f"--dependency=afternotok:{job}", "--wrap", "true")
    lab.run("scancel", lab.run(*submit, "sleep", "300").stdout.strip())
    assert lab.wait("sleep-2", code=1)["state"] == "cancelled"
    assert lab.cluster.queue() == []


@pytest.mark.parametrize(
    ("system", "options", "release"),
    [("slurm", ["--parsable", "--hold"], ["scontrol", "release"]), ("sge", ["-terse", "-h"], ["qrls"])],
)
def test_releasing_the_id_starts_a_held_project_and_its_dependents_still_wait(clusters, system, options, release):
    with new_lab(clusters(system)) as lab:
        lab.configure(poll="5s").start()
        lab.files(1)
        (lab / "tape.stalled").touch()
        job = lab.run("sam-submit", *options, "--dataset", "files.csv", "--each", "--", "true").stdout.strip()
        command, _, depending = COMMANDS[system]
        lab.run(command, *(word.format(job) for word in depending), lab.script("merge", "touch merged"))
        assert lab.status("true-1")["state"] == "paused"
        lab.run(*release, job)
        until(lambda: lab.status("true-1")["state"] == "running")
        time.sleep(2)
        running = ["squeue", "-h", "--states=running"] if system == "slurm" else ["qstat", "-s", "r"]
        until(lambda: not lab.run(*running).stdout)
        assert not (lab / "merged").exists()
        (lab / "tape.stalled").unlink()
        lab.wait("true-1")
        if system == "slurm":  # a requeued job waits two minutes
            lab.run("scontrol", "update", f"job={job}", "starttime=now", code=None)
        until((lab / "merged").exists)


@pytest.mark.parametrize(
    ("command", "dialect", "line", "refusal"),
    [
        ("qsub", "pbs", r"[0-9]+(\.\S+)?\n", None),
        ("bsub", "lsf", r"Job <[0-9]+> is submitted to default queue <\S+>\.\n", 255),
    ],
)
def test_a_link_speaks_its_own_language_on_another_system(slurm_lab, command, dialect, line, refusal):
    lab = slurm_lab.configure().start()
    lab.link(command)
    (lab / "work").mkdir()
    lab.files(1)
    script = (lab / "work" / written(lab, dialect, False)).read_text()
    printed = lab.run(command, "--dataset", "../files.csv", "--each", input=script, cwd=lab / "work").stdout
    assert re.fullmatch(line, printed)
    depending = (
        ["-w", f"done({re.search('[0-9]+', printed)[0]})"] if refusal else ["-W", f"depend=afterok:{printed[:-1]}"]
    )
    lab.run(command, *depending, input=f"#!/bin/sh\ncp {lab.folder}/work/logs/scan.txt {lab.folder}/copied\n")
    assert until(lambda: lab.lines("copied"))[0].endswith("|f0000")
    ran = lab.run(command, "--dataset", "nowhere", "--each", input=script, code=refusal)
    assert ran.returncode and ran.stderr.startswith(f"{command}: ")


@pytest.mark.parametrize("words", [["--version"], ["--time=never", "--wrap", "true"], ["--no-such"], ["--test-only"]])
def test_a_link_hands_other_calls_to_the_native_command(slurm_lab, words):
    lab, script = slurm_lab, "#!/bin/sh\n#SBATCH -p nowhere\ntrue\n"
    native = lab.run("sbatch", *words, code=None, input=script)
    lab.link("sbatch")
    (lab / "more").mkdir()
    lab.script("more/sbatch", 'exec sam-submit "$@"')
    lab.env["PATH"] = lab.env["PATH"].replace(":", f":{lab / 'more'}:", 1)
    linked = lab.run("sbatch", *words, code=native.returncode, input=script)
    assert (linked.stdout, linked.stderr.replace("/usr/bin/", "")) == (native.stdout, native.stderr)


@pytest.mark.parametrize("model", ["i", "ii"])
def test_one_station_drives_three_systems_at_once(clusters, model):
    with new_lab() as lab:
        sections = []
        for name in REAL:
            cluster = clusters(name)
            variables = cluster.variables | ({"PATH": ":".join(cluster.folders)} if cluster.folders else {})
            env = "".join(f"env.{key} = {json.dumps(value)}\n" for key, value in variables.items())
            sections.append(f'[batch.{name}]\n{cluster.section}\nmodel = "{model}"\npoll = "0.5s"\n{env}')
        lab.configure(cached_files=12, extra="".join(sections)).start()
        paths = lab.files(60, volumes=4)
        (lab / "tape.stalled").touch()
        where = (
            'echo "${SLURM_JOB_ID:+slurm}${SGE_JOB_SPOOL_DIR:+sge}${_CONDOR_SLOT:+htcondor} $(head -n 1 {})" >> seen'
        )
        projects = [lab.submit("--adapter", n, "--jobs", 3, "--each", "--", "sh", "-c", where) for n in REAL]
        (lab / "tape.stalled").unlink()
        for status in projects:
            lab.wait(status["project"])
        assert lab.lines("seen") == sorted(f"{name} {path.name}" for name in REAL for path in paths)
        assert len(lab.reads()) < 2 * len(paths)


def test_a_translated_job_has_its_printed_id_its_login_files_and_its_own_exit_code(slurm_lab):
    lab = slurm_lab
    lab.link("qsub")
    (lab / ".profile").write_text("echo welcome; export FROM_PROFILE=yes\n")
    script = lab.script("job", '#PBS -S /bin/sh\necho "$PBS_JOBID $FROM_PROFILE"; exit 7')
    job = lab.run("qsub", "-W", "block=true", script, code=7).stdout.strip()
    assert (lab / f"job.o{job}").read_text() == f"{job} yes\n"
    assert f"job.o{job}" in lab.run("samrm", "logs", "--paths", "job-1").stdout


def test_bsubs_own_variables_in_arguments_are_expanded_and_no_others(lab):
    lab.link("bsub")
    lab.run("bsub", "-K", "-J", "a[1-2]", lab.script("note", 'echo "$*" >> seen'), "in.$LSB_JOBINDEX", "$HOME{}")
    assert lab.lines("seen") == ["in.1 $HOME{}", "in.2 $HOME{}"]


def test_projects_that_wait_for_another_leave_it_the_gates(gated_lab):
    lab = gated_lab.configure().start()
    lab.files(2)
    after = ["--hold"]
    for name in "abc":
        words = ["--parsable", *after, "--dataset", "files.csv", "--each", "--", "sh", "-c", f"echo {name} >> order"]
        after = [f"--dependency=afterok:{lab.run('sam-submit', *words).stdout.strip()}"]
    lab.samrm("resume", "sh-1")
    lab.wait("sh-3")
    assert (lab / "order").read_text().split() == list("aabbcc")


def test_with_no_gate_free_bad_options_are_still_refused(gated_lab):
    lab = gated_lab.configure().start()
    lab.files(1)
    (lab / "tape.stalled").touch()
    for _ in range(2):
        lab.submit("--whole", "--", "true")
    words = ["sam-submit", "--dataset", "files.csv", "--whole"]
    assert "partition" in lab.run(*words, "-p", "nowhere", "--", "true", code=1).stderr
    assert "waits for one" in lab.run(*words, "--", "true").stderr


def test_stand_ins_never_fill_a_submit_limit(slurm_lab):
    lab = slurm_lab
    lab.intercept("sbatch", "[ $(squeue -h | wc -l) -lt 2 ] || { echo QOSMaxSubmitJobPerUserLimit >&2; exit 1; }")
    lab.configure().start()
    lab.files(2)
    (lab / "tape.stalled").touch()
    words = ["sam-submit", "--parsable", "--dataset", "files.csv", "--jobs", 1, "--each", "--", "true"]
    lab.run(*words)
    assert "QOSMaxSubmitJobPerUserLimit" in lab.run(*words, code=1).stderr
    (lab / "tape.stalled").unlink()
    lab.wait("true-1")


def test_a_commands_environment_is_not_shown_to_others(clusters):
    with new_lab(clusters("sge")) as lab:
        lab.env["SECRET"] = "hunter2"
        lab.configure().start().files(1)
        (lab / "tape.stalled").touch()
        lab.submit("--whole", "--", "true")
        assert "hunter2" not in lab.run("qstat", "-j", *lab.cluster.queue()).stdout


@pytest.mark.conda_forge
def test_a_loop_inside_apptainer_reaches_its_files_and_the_client(slurm_lab, tool):
    lab = slurm_lab.configure().start()
    paths = lab.files(3)
    for folder in ("usr", "etc", "tmp", "proc", "dev", "sys", "var/tmp"):
        (lab / "image" / folder).mkdir(parents=True)
    for folder in ("bin", "lib", "lib64"):
        (lab / "image" / folder).symlink_to(f"usr/{folder}")
    lab.env["PATH"] += f":{tool('apptainer').parent}"
    loop = f'[ ! -e {lab / "files.csv"} ] && while file=$("$SAMRM" next); do head -n 1 "$file"; done'
    script = lab.script(
        "job", f"apptainer exec --no-privs --contain --bind \"/usr,$SAM_BIND\" image sh -c '{loop}' >> seen"
    )
    lab.submit("--jobs", 1, "--wait", script)
    assert lab.lines("seen") == [path.name for path in paths]
