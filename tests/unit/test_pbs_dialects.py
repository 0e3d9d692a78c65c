"""The dialects of PBS and Torque, where they agree and where they differ."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.batch.choice import adapter_class
from samrm_bs.batch.interface import Context
from samrm_bs.client.arranging import arrange
from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Origin
from samrm_bs.jobspec.dialects.pbs_syntax import directive, split_directive
from samrm_bs.jobspec.model import JobSpec, NativeOption, Program, Script
from samrm_bs.jobspec.options import split_words
from samrm_bs.jobspec.request import combine
from samrm_bs.jobspec.script import recognised
from samrm_bs.jobspec.translation import translated
from samrm_bs.wrappers.launching import Facts

BOTH = ["pbs", "torque"]
FACTS = {"job": "7", "array_job": "5", "index": "2", "server": ".head", "saved": "/saved"}


def understand(name, header, *typed, env=None):
    dialect = dialects.named(name)
    words = split_words(typed, dialect)
    program = Program(Script("job.sh", f"#!/bin/sh\n{header}\ntrue\n"), [])
    return combine(program, words.ours, words.native, dialect, name, env or {})


def launch_of(name, options):
    request = understand(name, f"#PBS {options}")
    origin = Origin("/sub", {"HOME": "/home/u", "C": "{c}"}, "u", "login", request.name)
    return request.dialect.surroundings(request.spec, request.program, origin).launch


def test_of_a_repeated_resource_pbs_keeps_the_first_and_torque_the_last():
    header = "#PBS -l walltime=10\n#PBS -l mem=1gb,\\\nwalltime=20"
    assert [understand(name, header).spec.walltime_s for name in BOTH] == [10, 20]
    assert [understand(name, header, "-lwalltime=5").spec.walltime_s for name in BOTH] == [5, 5]


def test_a_comment_is_only_more_words_to_torque():
    assert [understand(name, "#PBS -N a # or -q long").spec.queue for name in BOTH] == [None, "long"]
    assert [understand(name, "#PBS -N a#b # don't").spec.name for name in BOTH] == ["a#b", "a#b"]


@pytest.mark.parametrize("name", BOTH)
def test_another_prefix(name):
    header = "#PBS -N usual\n#MY -N mine"
    assert [understand(name, header, "-C", prefix).spec.name for prefix in ("#MY", "")] == ["mine", None]
    assert understand(name, header, env={"PBS_DPREFIX": "#MY"}).spec.not_for_projects


@pytest.mark.parametrize(
    ("name", "options", "amounts"),
    [
        ("pbs", "-l nodes=2:ppn=4,mem=1gw", (8, 8, 2, 8192)),
        ("pbs", "-l select=64:ncpus=1:mem=1048577", (64, 64, None, 128)),
        ("pbs", "-l select=4:ncpus=2 -l place=pack", (8, 4, 1, None)),
        ("pbs", "-l select=ncpus=8:mpiprocs=2", (8, 2, 1, None)),
        ("torque", "-l procs=10,pmem=1gb", (10, 10, None, 10240)),
        ("torque", "-l nodes=n01:ppn=2+n02,vmem=2gb", (3, 3, 2, 2048)),
    ],
)
def test_resources_add_up(name, options, amounts):
    spec = understand(name, f"#PBS {options}").spec
    assert (spec.cpus, spec.tasks, spec.nodes, spec.memory_mib) == amounts


@pytest.mark.parametrize(
    ("name", "options", "quoted"),
    [
        ("pbs", "-J 5-1", "5-1"),
        ("pbs", "-l walltime=1:00:00:00", "1:00:00:00"),
        ("pbs", "-l select=1:ncpus=many", "many"),
        ("pbs", "-N two words", "words"),
        ("torque", "-t 1-9:2", "1-9:2"),
        ("torque", "-j yes", "yes"),
        ("torque", "--nodes=2", "--nodes"),
        ("torque", "-a tomorrow", "tomorrow"),
    ],
)
def test_a_value_with_no_plain_meaning_is_quoted(name, options, quoted):
    with pytest.raises(SamError, match=quoted):
        understand(name, f"#PBS {options}")


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("pbs", "-l select=1:ncpus=2:model=rome"),
        ("pbs", "-l select=1:ncpus=2+3:ncpus=8"),
        ("pbs", "-l filesystems=home"),
        ("pbs", "-l place=group=switch"),
        ("pbs", "-W depend=beforeok:1"),
        ("pbs", "-P monsoon"),
        ("torque", "-l nodes=2:ppn=2:fastnet"),
        ("torque", "-l vmem=9gb"),
        ("torque", "-q batch@other"),
        ("torque", "-W x=GRES:matlab"),
    ],
)
def test_what_cannot_be_translated_is_named(name, option):
    spec = understand(name, f"#PBS -S /bin/sh -V -r n -j oe -m abe -l walltime=9,mem=1gb {option}").spec
    assert spec.unportable == [option]


@pytest.mark.parametrize(
    ("text", "without_site", "on_pbs", "on_torque"),
    [
        ("#PBS -N x", "pbs", "pbs", "torque"),
        ("#PBS -l nodes=1:ppn=2", "torque", "pbs", "torque"),
        ("#PBS -l gpus=1 -v select=2", "torque", "pbs", "torque"),
        ("#PBS -l walltime=9,select=1", "pbs", "pbs", "pbs"),
        ("#PBS -t 1-3\necho $NCPUS", "torque", "torque", "torque"),
        ("#PBS -N x\necho $PBS_ARRAYID # not PBS_ARRAY_INDEX", "torque", "torque", "torque"),
        ("#PBS -N x\necho ${PBS_ARRAYID:-$PBS_ARRAY_INDEX}", "pbs", "pbs", "torque"),
        ("cat <<E\n#PBS -N x\nE", None, None, None),
    ],
)
def test_the_dialects_are_told_apart(text, without_site, on_pbs, on_torque):
    found = [next(iter(recognised(Script("job", text), site)), None) for site in (None, *BOTH)]
    assert found == [without_site, on_pbs, on_torque]


@pytest.mark.parametrize(
    ("name", "options", "stdout", "stderr"),
    [
        ("pbs", "", "/sub/job.sh.o7", "/sub/job.sh.e7"),
        ("pbs", "-J 1-2 -N a -e x.^array_index^", "/sub/a.o5.2", "/sub/x.2"),
        ("pbs", "-o logs/ -e login:/x/{a}$PBS_JOBID", "/sub/logs/7.head.OU", "/x/{a}$PBS_JOBID"),
        ("pbs", "-k oe -j eo", "/home/u/job.sh.e7", None),
        ("pbs", "-k oed -o out", "/sub/out", "/sub/job.sh.e7"),
        ("torque", "-t 1-2 -N a -o logs/ -e x.$PBS_JOBID", "/sub/logs/a.o5-2", "/sub/x.5[2].head-2"),
        ("torque", "-d run -o ${PBS_JOBNAME}.$C", "/sub/run/job.sh.{c}", "/sub/run/job.sh.e7"),
        ("torque", "-k o", "/home/u/job.sh.o7", "/sub/job.sh.e7"),
    ],
)
def test_logs_have_their_native_names(name, options, stdout, stderr):
    launch = launch_of(name, options)
    assert [launch[key] and launch[key].format_map(FACTS) for key in ("stdout", "stderr")] == [stdout, stderr]


def test_directory_variables_and_arguments():
    pbs, torque = (launch_of(name, """-v X=1 -v "A='a,b',C" """) for name in BOTH)
    assert [pbs["variables"].get(name) for name in "XAC"] == [None, "a,b", "{{c}}"]
    assert (torque["variables"]["X"], torque["directory"]) == ("1", "/home/u")
    moved = launch_of("torque", """-d run -F '"a b" c'""")
    assert (moved["directory"], moved["command"][1:]) == ("/sub/run", ["a b", "c"])


@pytest.mark.parametrize("name", BOTH)
def test_on_their_own_systems_the_wrapper_writes_logs_and_brings_the_environment(name, monkeypatch):
    request = understand(name, "#PBS -V -v A=1", "--dataset", "d")
    arranged = arrange(request, adapter_class(name).abilities, Context("/sub", {"A": "0", "B": "nan"}))
    assert (arranged.launch["stdout"], arranged.environment) == ("/sub/job.sh.o{job}", {"B": "nan"})
    monkeypatch.setenv("PBS_JOBID", "7.head.example")
    assert [Facts({}, "", job=job)["server"] for job in "78"] == [".head.example", ""]


amount = st.none() | st.integers(1, 5000)


@given(st.sampled_from(BOTH), amount, amount, amount, amount, amount, amount, st.booleans())
def test_what_is_written_reads_back_as_no_less(name, cpus, tasks, nodes, memory_mib, gpus, walltime_s, exclusive):
    asked = {"cpus": cpus, "nodes": nodes, "memory_mib": memory_mib, "gpus": gpus, "walltime_s": walltime_s}
    spec = JobSpec(dialect="slurm", account="a b", exclusive=exclusive, tasks=tasks, mail_events=["fail"], **asked)
    back = dialects.named(name).describe([], translated(spec, name, {}).arguments, {})
    assert all((getattr(back, field) or 1) >= (wanted or 1) for field, wanted in asked.items())
    assert (back.account, back.exclusive, back.mail_events, back.unportable) == ("a b", exclusive, ["fail"], [])


@given(st.text(st.characters(exclude_characters="\n")))
def test_any_value_survives_as_a_directive(value):
    assert split_directive(directive(NativeOption("-A", value))[4:]) == ["-A", value]


PIECES = "-l -W -J -t -a -v -F -o select= nodes= walltime= mem= depend= ppn= : + , - % ' \" \\ # $ { 0 12 gb \u00b2"


@given(st.sampled_from(BOTH), st.lists(st.sampled_from([*PIECES.split(), " "]) | st.text(max_size=2)).map("".join))
def test_any_directive_is_understood_or_refused(name, text):
    with contextlib.suppress(SamError):
        launch_of(name, text)
