"""Our options, and Slurm's words."""

import contextlib
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.adapters.slurm import PHRASES, in_ranges
from samrm_bs.adapters.slurm_queue import parse_queue
from samrm_bs.batch.commands import new_id
from samrm_bs.batch.interface import Busy, Down, Refused, Unclear
from samrm_bs.errors import SamError
from samrm_bs.jobspec import options
from samrm_bs.jobspec.dialects.base import Origin
from samrm_bs.jobspec.dialects.slurm import DIALECT
from samrm_bs.jobspec.dialects.slurm_meaning import parse_array, parse_time
from samrm_bs.jobspec.dialects.slurm_surroundings import template
from samrm_bs.jobspec.dialects.slurm_syntax import TAKES_VALUE, quote_directive, split_directive
from samrm_bs.jobspec.model import Program, Script
from samrm_bs.jobspec.options import OPTIONS
from samrm_bs.jobspec.request import combine
from samrm_bs.shell_code import with_placeholders_as_variables

one_line = st.text(st.characters(exclude_characters="\n\0", codec="utf-8"))


def split_words(words):
    return options.split_words(words, DIALECT)


def understand(header, *typed, env=None):
    words = split_words(typed)
    return combine(
        Program(Script("job", f"#!/bin/sh\n{header}\ntrue\n"), []),
        words.ours,
        words.native,
        DIALECT,
        "slurm",
        env or {},
    )


def test_the_command_line_beats_the_environment_which_beats_the_script():
    env = {"SBATCH_PARTITION": "env", "SBATCH_ACCOUNT": "env"}
    request = understand("#SBATCH -p script -A script\n#SAM --jobs 2 --dataset a", "-ptyped", "--jobs=5", env=env)
    assert (request.spec.queue, request.spec.account) == ("typed", "env")
    assert (request.options.jobs, request.options.dataset) == (5, "a")


def test_native_options_pass_through_whether_known_or_not():
    words = split_words(["-Hc2", "--part", "x", "--exclusive", "--site-flag", "--site-key", "v", "--each", __file__])
    native = ["--hold", "--cpus-per-task=2", "--partition=x", "--exclusive", "--site-flag", "--site-key=v"]
    assert (list(map(DIALECT.shown, words.native)), words.ours, words.rest) == (native, {"each": True}, [__file__])
    assert split_words(["--site-flag", __file__, "-x"]).rest == [__file__, "-x"]


def test_comments_are_not_our_directives():
    assert understand("#SAM files are sorted below\n#SAMPLE=3").options.dataset is None


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("#SAM --datset x", "line 2: unknown option '--datset'; the nearest valid one is '--dataset'"),
        ("#SBATCH -J 'open", "quote ' is not closed"),
        ("#SBATCH --mem = 4G", "'4G' is not an option"),
        ("#SBATCH --array=1-999999999", "limit of 5,000,000"),
        ("#SAM --each", "--each needs a --dataset"),
    ],
)
def test_what_has_no_plain_meaning_is_refused(header, cause):
    with pytest.raises(SamError, match=cause):
        understand(header)


@given(st.lists(one_line))
def test_quoted_words_come_back_as_they_were(words):
    assert split_directive(" ".join(map(quote_directive, words))) == words


@given(
    st.lists(st.sampled_from([*TAKES_VALUE, *OPTIONS, "-t", "-N", "--", "1-2", "3", "\u2013"]) | one_line, max_size=6)
)
def test_any_words_are_understood_or_refused(words):
    with contextlib.suppress(SamError):
        assert understand("#SBATCH " + " ".join(words), *words).spec.dialect == "slurm"


@given(st.integers(0, 99), st.integers(0, 23), st.integers(1, 59))
def test_spellings_of_a_time_agree(days, hours, minutes):
    total = (days * 24 + hours) * 60 + minutes
    spellings = [f"{days}-{hours}:{minutes}", f"{total}", f"{total - 1}:01", f"{days * 24 + hours}:{minutes:02}:00"]
    assert {parse_time(text) for text in spellings} == {total * 60}


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 30), st.integers(1, 5)), min_size=1))
def test_an_array_is_the_union_of_its_ranges(ranges):
    text = ",".join(f"{first}-{first + length}:{step}" for first, length, step in ranges)
    indexes = {index for first, length, step in ranges for index in range(first, first + length + 1, step)}
    assert parse_array(text + "%7") == (sorted(indexes), 7)


@given(one_line)
def test_a_log_name_keeps_the_jobs_name_as_text(name):
    origin, facts = Origin("/", {}, "u", "h", f"n{name}"), {"job": "12", "array_job": "10", "index": 3, "task": "12_3"}
    assert template("%x-%A_%3a%%.%j{}", origin, True).format(**facts) == f"n{name}-10_003%.12{{}}"
    assert template("%j.out", origin, True).format(**facts) == "12_3.out"


@given(st.text("ab $(`'\"\\;*\n", min_size=1), st.sampled_from(["{}", '"{}"', "'{}'", '"$(printf %s. {})"', "\\''{}'"]))
def test_a_name_in_shell_code_stays_a_name(name, spelling):
    command = with_placeholders_as_variables(["sh", "-ec", f"printf %s {spelling}"], {"{}": "NAME"})
    printed = subprocess.run(command, env={"NAME": name}, capture_output=True, text=True).stdout
    assert printed in (name, f"{name}.", f"'{name}")


@pytest.mark.parametrize(
    ("output", "native_id"),
    [("12\n", "12"), ("12;b\n", "12;b"), ("Submitted batch job 12 on cluster b\n", "12;b"), ("Quota 99 %\n12\n", "12")],
)
def test_job_ids_as_sites_print_them(output, native_id):
    assert DIALECT.job_id(output) == native_id


def test_success_without_an_id_is_unclear():
    with pytest.raises(Unclear):
        new_id(DIALECT.job_id("Welcome, you have 7 jobs\n"), "")


@pytest.mark.parametrize(
    ("row", "tasks"), [("7_[3-9%2]", range(3, 10)), ("7_[1-4,8,10-12]", [1, 2, 3, 4, 8, 10, 11, 12])]
)
def test_tasks_that_share_a_row_have_a_state_each(row, tasks):
    jobs = parse_queue(f"{row}|PENDING|0|0|5:00|JobHeldUser|/spool/samrm-0a-100\n")
    assert [(job.native_id, job.tag) for job in jobs] == [(f"7_{n}", f"samrm-0a-{100 + n}") for n in tasks]


@pytest.mark.parametrize(
    ("field", "told"),
    [("768", ", exit code 3"), ("3:0", ", exit code 3"), ("9", ", signal 9"), ("0:9", ", signal 9"), ("", "")],
)
def test_exit_codes_as_old_and_new_versions_print_them(field, told):
    (job,) = parse_queue(f"7|FAILED|{field}|0|5:00|NonZeroExitCode|/spool/samrm-0a-1\n")
    assert job.detail == f"Slurm reports FAILED{told}"


def test_a_row_of_ours_in_an_unknown_shape_is_no_absence():
    with pytest.raises(Unclear):
        parse_queue("7|RUNNING|n/a|0|5:00|None|/spool/samrm-0a-1\n")


@given(st.sets(st.integers(0, 50), min_size=1))
def test_tasks_named_in_ranges_are_the_same_tasks(tasks):
    plain, ranges = in_ranges(["5", *(f"7_{task}" for task in tasks)])
    assert (plain, parse_array(ranges.removeprefix("7_"))[0]) == ("5", sorted(tasks))


@given(st.text(), one_line)
def test_other_jobs_cannot_confuse_the_poll(noise, reason):
    ours = f"7|PENDING|0|0|1-00:00:00|x{reason}|/home/a|b/samrm-0a-3"
    *_, job = parse_queue(f"6|RUNNING|0|0|5:00|None|{noise}\n{ours}\n")
    assert (job.tag, job.native_id, job.state, job.time_limit_s) == ("samrm-0a-3", "7", "queued", 86400)


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("AssocMaxSubmitJobLimit\nJob violates accounting/QOS policy (job submit limit, user's size", Busy),
        ("QOSMaxWallDurationPerJobLimit\nJob violates accounting/QOS policy (job submit limit, user's size", Refused),
        ("Unable to contact slurm controller (connect failure)", Down),
        ("Socket timed out on send/recv operation", Unclear),
    ],
)
def test_what_slurms_errors_mean(words, kind):
    assert type(PHRASES.error(words)) is kind
