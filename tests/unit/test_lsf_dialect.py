"""The rules of bsub that other dialects do not share."""

import contextlib
import time
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects.base import Origin
from samrm_bs.jobspec.dialects.lsf import DIALECT
from samrm_bs.jobspec.dialects.lsf_resources import merged
from samrm_bs.jobspec.dialects.lsf_syntax import TAKES_VALUE
from samrm_bs.jobspec.model import Dependency, JobSpec, NativeOption, Program, Script
from samrm_bs.jobspec.script import native_directives

NO_SITE = {"LSF_ENVDIR": "/nowhere"}
ORIGIN = Origin("/home/u", {"KEPT": "k"}, "u", "login", "job")
PIECES = [*"019[]()-:,%/ \"'=#{}|&", "mem", "rusage", "span", "ptile", "GB", "/task", "num", "done", "all"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join) | st.text(max_size=12)


def spec_of(lines, typed="", **env):
    script = Script("job", lines if "BSUB" in lines else f"#BSUB {lines}\n")
    return DIALECT.describe(native_directives(script, DIALECT), DIALECT.read_directive(typed), NO_SITE | env)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("  # BSUB -q short\n#BSUB is a prefix\n#BSUBMARINE -q no", {"queue": "short"}),
        ("#BSUB -q short \\\n -W 5\nrun", {"queue": "short", "walltime_s": 300}),
        ("-n 2 -n 3 -J a -J b", {"cpus": 2, "name": "b"}),
        ("-n4,16 -Jrun#2 -W1:90 # -q no", {"cpus": 4, "name": "run#2", "walltime_s": 9000, "queue": None}),
        ('-R"span[hosts=1] rusage[mem=1.5G]" -n 4', {"nodes": 1, "memory_mib": 1536}),
        ("-J my job -q long", {"name": "my", "queue": "long"}),
        ('-P "a b c" -M 16GB', {"account": "a b c", "memory_mib": 16384}),
        ("-n 8 -R span[ptile=4] rusage[mem=2GB] -gpu num=2", {"memory_mib": 4096, "gpus": 4, "tasks": 8}),
        ("-n 8 -R 'span[ptile=4] rusage[mem=2GB/job]' -gpu num=1/task", {"memory_mib": 2048, "gpus": 8}),
        ("-n 2 -R affinity[core(4)] -gpu -", {"cpus": 8, "tasks": 2, "gpus": 1}),
        ("-M 4000 -R 'select[mem>4000] rusage[mem=4000]'", {"memory_mib": 4000}),
        ("-w '7 && ended(8)'", {"dependencies": [Dependency("success", "7"), Dependency("end", "8")]}),
        ("-K -Ne -rn -eo log -oo log", {"wait": True, "mail_events": ["fail"], "join_output": True}),
        ("-b 2031:3:4:5:6", {"begin_at": int(datetime(2031, 3, 4, 5, 6).timestamp())}),
    ],
)
def test_directives(lines, expected):
    spec = spec_of(lines)
    assert ({field: getattr(spec, field) for field in expected}, spec.unportable) == (expected, [])


def test_the_command_line_replaces_all_of_a_scripts_requirements_and_either_kind_of_log():
    spec = spec_of("-R span[hosts=1] -R rusage[mem=1GB] -oo old", "-R rusage[mem=2GB] -o new")
    assert (spec.nodes, spec.memory_mib, spec.stdout) == (None, 2048, "new")


def test_a_bare_limit_is_read_in_the_sites_unit_or_not_at_all(tmp_path):
    assert (spec_of("-M 8").memory_mib, spec_of("-M 8").unportable) == (None, ["-M 8"])
    (tmp_path / "lsf.conf").write_text("#LSF_UNIT_FOR_LIMITS=KB\nLSF_UNIT_FOR_LIMITS=GB\n")
    assert spec_of("-M 8", LSF_ENVDIR=str(tmp_path)).memory_mib == 8192


@pytest.mark.parametrize(
    "option", ["-R select[avx]", "-R 2*{mem>1}", "-w done(a)", "-w 1||2", "-gpu num=1:gmodel=A", "-W 5/h", "-new 1"]
)
def test_what_only_lsf_can_do_is_named(option):
    assert spec_of(option).unportable == [option]


@pytest.mark.parametrize("option", ["-J a[0-3]", "-J a[5-1]", "-n 0", "-W 1:2:3", "-M lots", "-b 25:00", "-R span["])
def test_a_value_with_no_meaning_is_quoted(option):
    with pytest.raises(SamError) as refusal:
        spec_of(option)
    assert option.split()[1] in str(refusal.value)


def test_a_time_of_day_is_the_next_one():
    assert -60 < spec_of("-b 0:00").begin_at - time.time() <= 25 * 3600


@pytest.mark.parametrize(
    ("words", "command"),
    [
        (["hostname", "-f", "a b", "{}"], ["hostname", "-f", "a b", "{}"]),
        (["/bin/sh", "x"], ["/bin/sh", "x"]),
        (["cd /tmp; ls > x"], ["/bin/sh", "-c", "cd /tmp; ls > x"]),
        (["echo", "a > b", "it's", ">", "out"], ["/bin/sh", "-c", "echo 'a > b' it\\'s > out"]),
        ([__file__, "x"], None),
        (["./missing"], None),
        (["missing.sh"], None),
    ],
)
def test_what_is_no_text_script_is_a_command(words, command):
    assert DIALECT.program([], words) == (command and Program(None, command))


def test_logs_and_variables():
    spec = spec_of("-cwd run -o 'logs{}/' -e %J.%I.%U -env \"KEPT, NEW='a, b'\"")
    around = DIALECT.surroundings(spec, Program(None, ["x"]), ORIGIN)
    assert around.launch["stdout"].format(job=7) == "/home/u/run/logs{}/7.out"
    assert around.launch["stderr"].format(job=7) == "/home/u/run/7.0.%U"
    assert (around.launch["variables"]["KEPT"], around.launch["variables"]["NEW"]) == ("k", "a, b")
    assert (around.exports_all, around.launch["append"]) == (False, True)


def test_the_id_is_found_behind_messages():
    said = "LSF is down. Please wait ...\nesub: 12 jobs\nJob <7> is submitted to default queue <normal>.\n"
    assert (DIALECT.job_id(said), DIALECT.job_id("Job <7> is not found")) == ("7", None)


def test_requirements_are_joined_without_changing_their_meaning():
    joined = merged(["a||b rusage[x=1:duration=5||y=1]", "select[g>0] rusage[g=1]"])
    assert joined == "select[(a||b) && (g>0)] rusage[x=1:duration=5,g=1||y=1,g=1]"


@given(st.sampled_from(sorted(TAKES_VALUE)), TEXTS)
def test_any_text_is_read_or_refused(flag, text):
    for read in (lambda: [NativeOption(flag, text)], lambda: DIALECT.read_directive(f"{flag} {text}")):
        with contextlib.suppress(SamError):
            launch = DIALECT.surroundings(DIALECT.describe(read(), [], NO_SITE), Program(None, ["x"]), ORIGIN).launch
            assert launch["stdout"].format(job=1, array_job=1, index=1, host="h").startswith("/")


AMOUNTS = ("cpus", "tasks", "nodes", "memory_mib", "walltime_s", "gpus")


@given(st.fixed_dictionaries(dict.fromkeys(AMOUNTS, st.none() | st.integers(1, 5000))))
def test_what_is_written_reads_back_as_no_less(asked):
    back = DIALECT.describe([], DIALECT.write(JobSpec(dialect="slurm", **asked), {}), NO_SITE)
    assert not back.unportable
    assert all(getattr(back, field) >= amount for field, amount in asked.items() if amount and field != "tasks")
