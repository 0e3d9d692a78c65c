"""Grid Engine's words, and DRMAA's."""

import contextlib
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.adapters.drmaa_job import for_any_system, native_specification
from samrm_bs.adapters.sge import PHRASES, in_ranges
from samrm_bs.adapters.sge_queue import Row, parse_accounting, parse_details, parse_rows
from samrm_bs.batch.interface import Busy, Context, Down, Refused, Submission, Unclear
from samrm_bs.errors import SamError
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.dialects.base import Origin, Untranslatable
from samrm_bs.jobspec.dialects.sge import DIALECT
from samrm_bs.jobspec.dialects.sge_syntax import ARITY, split_line
from samrm_bs.jobspec.model import Dependency, JobSpec, NativeOption, Program, Script
from samrm_bs.jobspec.request import combine

ORIGIN = Origin("/from", {"HOME": "/home/u", "KEPT": "k"}, "u", "login", "job")
AWKWARD = st.text("0123456789-:,.=$~{}'\"# yneMGhk_rtvm\n²", max_size=12)


def described(line):
    return DIALECT.describe(DIALECT.read_directive(line), [], {})


def launch(line, text="true\n"):
    return DIALECT.surroundings(described(line), Program(Script("job", text), []), ORIGIN).launch


@given(
    st.lists(
        st.tuples(st.sampled_from(sorted(ARITY.keys() - {"-@"})), st.sampled_from(["", "h_rt=", "mf=", "p "]), AWKWARD)
    )
)
def test_any_options_are_understood_or_refused_and_give_sound_templates(options):
    with contextlib.suppress(SamError):
        spec = DIALECT.describe([], [NativeOption(flag, start + text) for flag, start, text in options], {})
        around = DIALECT.surroundings(spec, Program(Script("job", ""), []), ORIGIN).launch
        for template in (around["stdout"], around["directory"], *around["variables"].values()):
            template.format(job=1, array_job=1, index=1, host="h", scratch="/s")


@given(st.lists(st.text(st.characters(exclude_characters="#\n'"), max_size=6)))
def test_quoted_words_come_back_from_a_line(words):
    assert split_line(native_specification(words)) == words


@given(*[st.integers(1, 10**6)] * 2, st.integers(1, 64), st.integers(1, 8))
def test_what_is_written_reads_back(memory, seconds, cpus, gpus):
    asked = JobSpec(dialect="slurm", memory_mib=memory, walltime_s=seconds, cpus=cpus, gpus=gpus, exclusive=True)
    got = DIALECT.describe([], DIALECT.write(asked, {}), {})
    assert (got.walltime_s, got.cpus or 1, got.gpus, got.exclusive, got.unportable) == (seconds, cpus, gpus, True, [])
    assert memory <= got.memory_mib < memory + cpus


def test_a_sites_names_are_written_and_what_has_no_equal_is_refused():
    spec = JobSpec(dialect="slurm", nodes=2, cpus=7, memory_mib=800, gpus=2)
    site = {"node_environment": "mpi{slots}", "memory_resource": "tmem, h_vmem", "gpu_resource": "cards"}
    assert list(map(DIALECT.shown, DIALECT.write(spec, site))) == ["-pe mpi4 8", "-l tmem=100M,h_vmem=100M,cards=2"]
    for impossible in (spec, JobSpec(dialect="slurm", dependencies=[Dependency("success", "1")])):
        with pytest.raises(Untranslatable):
            DIALECT.write(impossible, {})


@pytest.mark.parametrize(
    ("line", "field", "value"),
    [
        ("-t 1:3", "array", [1, 2, 3]),
        ("-pe smp 2-8 -l h_vmem=1g", "memory_mib", 1908),
        ("-l h_rt=1::", "walltime_s", 3600),
        ("-m b -m ea", "mail_events", ["begin", "end", "fail"]),
        ("-N a -clear -A b", "name", None),
        ("-o :a:b", "stdout", "a:b"),
        ("-binding env linear:1 -N a", "name", "a"),
        ("-soft -l h_rt=5 -hard -P p -l arch=x -r y -R n", "unportable", ["-l arch=x", "-soft -l h_rt=5", "-P p"]),
        ("-hold_jid 7,name -q a,b", "unportable", ["-hold_jid 7,name", "-q a,b"]),
        ("-now y", "not_for_projects", ["-now"]),
    ],
)
def test_meanings(line, field, value):
    assert getattr(described(line), field) == value


@pytest.mark.parametrize("line", ["-t 0-3", "-l h_rt=1:30", "-l h_vmem=lots", "-j oe", "-pe smp x", "-m z", "--mem"])
def test_values_with_no_plain_meaning_are_quoted(line):
    with pytest.raises(SamError, match=line.replace("=", " ").split()[-1]):
        described(line)


def test_option_files_and_other_prefixes(tmp_path):
    (tmp_path / "more").write_text("# a comment\n-N 'from file'\n")
    (tmp_path / "loop").write_text(f"-@ {tmp_path}/loop")
    assert DIALECT.take_options(deque(["-@", f"{tmp_path}/more"])) == [NativeOption("-N", "from file")]
    with pytest.raises(SamError, match="includes itself"):
        DIALECT.take_options(deque(["-@", f"{tmp_path}/loop"]))
    program = Program(Script("job", "#$ -N usual\n#% -N other\n"), [])
    names = [combine(program, {}, [NativeOption("-C", prefix)], DIALECT, "sge", {}).spec.name for prefix in ("#%", "")]
    assert names == ["other", None]


def test_surroundings():
    plain = launch("-v KEPT,B='x y'")
    assert (plain["directory"], plain["stderr"]) == ("/home/u", "/home/u/job.e{job}")
    assert (plain["variables"]["KEPT"], plain["variables"]["B"]) == ("k", "x y")
    array = launch("-cwd -t 1-2 -j y -o ~/{}$JOB_NAME.$JOB_ID.$TASK_ID")
    assert (array["stdout"], array["stderr"]) == ("/home/u/{{}}job.{array_job}.{index}", None)
    assert launch("-S /bin/bash", "#!/bin/csh -f\n")["interpreter"] == "/bin/bash"
    assert "interpreter" not in launch("-S /bin/bash", "#!/usr/bin/env python3\n")


@pytest.mark.parametrize("line", ["", "-terse", "-t 1-9:3", "-terse -t 4"])
def test_the_id_is_found_among_a_sites_own_words(line):
    assert DIALECT.job_id(f"Welcome, 3 days left\n{DIALECT.announce('12', described(line), '9 x')}\n") == "12"


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("error: commlib error: got select error (Connection refused)", Down),
        (
            "error: failed receiving gdi request response for mid=1 (got syncron message receive timeout error).",
            Unclear,
        ),
        ("Unable to run job: job rejected: Only 5 jobs are allowed per user (current job count: 5)", Busy),
        ('Unable to run job: unknown resource "zz"', Refused),
    ],
)
def test_kinds_of_failure(words, kind):
    assert type(PHRASES.error(words)) is kind


@given(st.sets(st.integers(1, 40)))
def test_tasks_survive_being_named_in_ranges(tasks):
    ids = [f"7.{task}" for task in sorted(tasks)]
    rows = [Row("7", named.partition(".")[2], "qw", 0, None, False) for named in in_ranges(ids)]
    assert [native_id for row in rows for native_id, _ in row.members()] == ids


ELEMENTS = [f"<{name}>" for name in ("job_list", "/job_list", "JB_job_number", "tasks", "JB_priority", "QIM_message")]
PIECES = [*ELEMENTS, '<hard_request name="h_rt">', "7", "<", "\n====\n", "\njobnumber 7", "\nfailed ", "\nexit_status "]


@given(st.lists(st.sampled_from(PIECES) | AWKWARD).map("".join))
def test_no_answer_breaks_a_parser(text):
    assert all(native_id.startswith(row.number) for row in parse_rows(text) for native_id, _ in row.members())
    assert all(found.tag is None for found in parse_details(text).values())
    assert all(status.native_id == "7" for status in parse_accounting(text, {"7": "samrm-a-1"}))


def test_a_job_that_never_started_is_no_success_and_the_last_record_counts():
    runs = [("25  : rescheduling", 99), ("26  : opening input/output file", 0)]
    text = "".join(f"=====\njobnumber 7\ntaskid undefined\nfailed {why}\nexit_status {code}\n" for why, code in runs)
    (status,) = parse_accounting(text, {"7": "samrm-a-1"})
    assert status.detail == "Grid Engine reports opening input/output file"


def test_another_dialects_options_reach_the_native_specification_but_for_the_projects_own():
    slurm = dialects.named("slurm")
    spec = slurm.describe(slurm.read_directive("--array=1-3 --hold --comment='a b' -o log --qos=low"), [], {})
    job = Submission(script_path="/s/samrm-a-1", body="", name="n", spec=spec, context=Context("/", {}), held=True)
    assert native_specification(for_any_system(job, "slurm").words) == '"--comment=a b" --output=log --qos=low'
