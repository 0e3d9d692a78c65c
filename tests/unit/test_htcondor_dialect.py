"""Submit files, condor_submit's command line, and job ClassAds."""

import contextlib
import json

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from samrm_bs.adapters import htcondor_queue
from samrm_bs.errors import SamError
from samrm_bs.jobspec.dialects import htcondor_syntax as syntax
from samrm_bs.jobspec.dialects.htcondor import DIALECT
from samrm_bs.jobspec.dialects.htcondor_queue import Table, evaluated, library
from samrm_bs.jobspec.model import JobSpec, NativeOption, Script
from samrm_bs.jobspec.options import split_words
from samrm_bs.jobspec.script import native_directives
from tests.unit.test_scripts import dry_run

PIECES = ["queue", " ", "\n", "in", "from", "(", ")", "[", ":", "]", "a", "b", "=", "$(a)", "$(b)", "$INT(a)", "1", "-"]
PIECES += [",", "\\", '"', "'", "if ", "endif", "@=x", "@x", "\nrequest_memory=", "\nhold=", "\narguments=", "GB", "/0"]


def described(text, *words):
    directives = native_directives(Script("job", f"executable = /bin/true\n{text}\n"), DIALECT)
    return DIALECT.describe(directives, split_words(words, DIALECT).native, {})


@seed(1)
@settings(max_examples=500, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(PIECES), max_size=12).filter(
        lambda pieces: "from-" not in "".join(pieces).replace(" ", "")
    )
)
def test_any_text_is_read_or_refused(pieces):
    with contextlib.suppress(SamError):
        described("".join(pieces) + "\nqueue")


@seed(2)
@given(st.lists(st.text("a '\"\\\t#$")))
def test_quoted_arguments_read_back(words):
    quoted = " ".join("'{}'".format(word.replace("'", "''")) for word in words).replace('"', '""')
    assert syntax.split_arguments(f'"{quoted}"') == words


@seed(3)
@settings(deadline=None)
@given(
    st.lists(st.sampled_from(["a", "$", "(", ")", "$(a)", "$ENV(HOME)", '"', "\\", "#", "'", "é", "@=x"])).map("".join)
)
def test_text_stays_text(text):
    table = Table([NativeOption("a", "$(DOLLAR)macro"), NativeOption("b", syntax.string(text))])
    assert str(evaluated(table.expand("$(b)"))).replace("$ ", "$") == text


@seed(4)
@settings(deadline=None)
@given(*[st.integers(1, 10**6)] * 4)
def test_what_is_written_reads_back(cpus, memory_mib, walltime_s, gpus):
    amounts = {"cpus": cpus, "memory_mib": memory_mib, "walltime_s": walltime_s, "gpus": gpus, "account": "a$(b)"}
    back = DIALECT.describe([], DIALECT.write(JobSpec(dialect="slurm", begin_at=2**31, **amounts), {}), {})
    assert ({key: getattr(back, key) for key in amounts}, back.begin_at, back.unportable) == (amounts, 2**31, [])


@seed(5)
@settings(deadline=None)
@given(st.sets(st.tuples(st.integers(1, 3), st.integers(0, 5))))
def test_a_constraint_names_just_its_jobs(jobs):
    classad = library("classad2")
    constraint = classad.ExprTree(htcondor_queue.among(f"{cluster}.{process}" for cluster, process in jobs))
    everyone = [(cluster, process) for cluster in range(5) for process in range(7)]
    assert {(c, p) for c, p in everyone if constraint.eval(classad.ClassAd({"ClusterId": c, "ProcId": p}))} == jobs


@seed(6)
@given(st.dictionaries(st.sampled_from(htcondor_queue.ATTRIBUTES[1:]), st.integers(0, 7) | st.text(max_size=3)))
def test_only_a_completed_job_has_ended_by_itself(ad):
    (status,) = htcondor_queue.statuses([ad, ad | {"SamrmTag": "samrm-a-1"}], in_queue=True)
    assert status.by_itself == (ad.get("JobStatus") == 4)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a = $(b)\nb = $(a)\narguments = $(a)\nqueue", "is defined by itself"),
        ('arguments = a "b"\nqueue', 'a "b"'),
        ("request_memory = 4 lots\nqueue", "4 lots"),
        ("echo hello\nqueue", "line 2: 'echo hello'"),
        ("queue x from missing.txt", "missing.txt"),
        ("include : missing.txt\nqueue", "missing.txt"),
        ("queue 999999999", "limit"),
        ("request_cpus = 1", "no queue statement"),
    ],
)
def test_what_has_no_plain_meaning_is_refused(text, words):
    with pytest.raises(SamError) as refusal:
        described(text)
    assert words in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("transfer_input_files = $(x)\nqueue x in a b", "transfer_input_files = $(x)"),
        ("queue\nrequest_memory = 2G\nqueue", "request_memory"),
        ("universe = parallel\nqueue", "universe"),
        ("arguments = $$(OpSys)\nqueue", "$$(OpSys)"),
        ("initialdir = d$(Process)\nshould_transfer_files = YES\nqueue 2", "initialdir"),
    ],
)
def test_what_a_project_cannot_do_is_named(text, named):
    (option,) = described(text).not_for_projects
    assert named in option


@pytest.mark.parametrize(
    ("line", "code", "told"),
    [
        ("universe = Vanilla\ngetenv = true\nnotification = Error\nwhen_to_transfer_output = ON_EXIT", 0, ""),
        ("should_transfer_files = YES\ntransfer_input_files = a, ./b\nn = 2\nrequest_cpus = $(n)", 0, ""),
        (
            "log = events\nrequest_disk = 1G\nreqest_cpus = 2",
            0,
            "'log = events', 'request_disk = 1G', 'reqest_cpus = 2'",
        ),
        ("should_transfer_files = YES\ntransfer_input_files = data/a", 1, "transfer_input_files = data/a"),
        ('+JobFlavour = "workday"\nrequirements = HasDocker', 1, "JobFlavour"),
        ("request_memory = 2 * MemoryUsage", 1, "request_memory"),
    ],
)
def test_a_translation_drops_nothing_silently(tmp_path, line, code, told):
    ran = dry_run(tmp_path, f"executable = run.sh\n{line}\nqueue\n", "--adapter", "slurm", "job")
    assert (ran.returncode, told in ran.stderr, bool(ran.stderr)) == (code, True, bool(told))


def test_options_and_macros_around_a_submit_file_on_any_site(tmp_path):
    words = ["n=3", "job", "-ba", "night", "--terse", "-queue", "2", "in", "a", "b"]
    spec = json.loads(dry_run(tmp_path, "executable = run.sh\nrequest_cpus = $(n)\n", *words).stdout)["spec"]
    assert (spec["cpus"], spec["name"], spec["terse"], spec["array"]) == (3, "night", True, [0, 1, 2, 3])


def test_the_words_after_a_shell_script_are_its_own(tmp_path):
    words = ["--dialect", "htcondor", "request_cpus=2", "job", "a=b", "-terse"]
    answer = json.loads(dry_run(tmp_path, "#!/bin/sh\nqueue\n", *words).stdout)
    assert (answer["command"], answer["spec"]["cpus"]) == (["job", "a=b", "-terse"], 2)
