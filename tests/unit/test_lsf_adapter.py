"""The LSF adapter, against what volclava really printed. Cases named own_* answered this adapter's command lines.

No IBM LSF was recorded. Where a test needs one, it puts words from IBM's manual in place of volclava's.
"""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.adapters import lsf_gates
from samrm_bs.adapters.lsf_listing import job_status, parse_history, records
from samrm_bs.batch.interface import Busy, Context, Down, Opening, Refused, Submission, Unclear
from samrm_bs.jobspec.dialects.lsf import DIALECT
from samrm_bs.jobspec.model import JobSpec
from samrm_bs.quantities import Duration
from tests.recorded.replay import Replay, rows

OURS = "/bin/sh /tmp/jobs/samrm-ab-1"


@pytest.fixture
def lsf(tmp_path):
    replay = Replay(tmp_path, "volclava")
    replay.env["LSF_ENVDIR"] = str(tmp_path)
    return replay.answer("own_site_lsid", "own_site_bparams", "own_site_bqueues", "own_plain_bsub")


def as_ibm(lsf, version):
    lsf.answer("own_site_lsid", replacing={"volclava project 2.2": f"IBM Spectrum LSF Standard {version}"})


def job(lsf, line="", **facts):
    spec, folder = DIALECT.describe(DIALECT.read_directive(line), [], lsf.env), str(lsf.folder)
    plain = {"body": "true\n", "name": "reco", "spec": spec, "context": Context(folder, lsf.env), "held": False}
    return Submission(script_path=f"{folder}/samrm-ab-1", **(plain | facts))


def options(lsf, submission, **own):
    lsf.adapter("lsf", own=own).submit(submission)
    return [call for call in lsf.calls if call[0] == "bsub"][-1][1:-1]


def value(flag, words):
    return words[words.index(flag) + 1]


def only_status(lsf, case, replacing):
    (status,) = lsf.answer(case, replacing=replacing).adapter("lsf").poll()
    return status


@pytest.mark.parametrize(
    ("case", "line", "facts", "ids"),
    [
        ("own_plain_bsub", "-W 90", {"steps_down": 1}, ["92"]),
        ("own_bulk_bsub", "", {"count": 3}, ["101[1]", "101[2]", "101[3]"]),
    ],
)
def test_submissions_are_those_that_volclava_took(lsf, case, line, facts, ids):
    assert lsf.answer(case).adapter("lsf").submit(job(lsf, line, held=True, log_folder="/tmp/jobs", **facts)) == ids
    assert lsf.calls[-1][:-1] == lsf.words(case)[:-1]


def test_one_call_tells_of_every_job(lsf):
    listed = {status.native_id: status for status in lsf.answer("own_all_bjobs").adapter("lsf").poll()}
    assert lsf.calls == [lsf.words("own_all_bjobs")]
    assert {name: (s.tag.rpartition("-")[2], s.state, s.by_itself) for name, s in listed.items()} == {
        "92": ("1", "held", False),
        "93": ("2", "running", False),
        "94": ("3", "ended", True),
        "95": ("4", "ended", True),
        "96": ("5", "ended", False),  # killed as it ran
        "97": ("6", "ended", False),  # SIGKILL, which for the job's own shell would be DONE
        "98": ("7", "ended", False),  # killed as it waited
        "99": ("8", "queued", False),
        "100": ("9", "queued", False),
        "101[1]": ("10", "held", False),
        "101[2]": ("11", "ended", True),
        "101[3]": ("12", "held", False),
    }
    assert [listed[name].detail.rpartition(", ")[2] for name in ("95", "97")] == ["exit code 3", "exit code 137"]
    assert (listed["92"].time_limit_s, listed["92"].priority) == (5400, 49)
    assert [name for name, status in listed.items() if status.can_never_start] == ["100"]


@pytest.mark.parametrize("state", ["UNKWN", "ZOMBI", "SSUSP", "USUSP", "PROV"])
def test_lost_contact_is_no_end(lsf, state):
    assert only_status(lsf, "status_running_uf", {"sleep 300": OURS, "<RUN>": f"<{state}>"}).state == "running"


def test_the_run_limit_and_ibms_reasons(lsf):
    assert "run limit" in only_status(lsf, "status_walltime_uf", {"sleep 600": OURS}).detail
    for reason, by_itself in (("TERM_MEMLIMIT", True), ("TERM_OWNER", False)):
        line = f"seconds.\nMon Jan  4 06:07:14: Completed <exit>; {reason}: job killed."
        status = only_status(lsf, "status_walltime_uf", {"sleep 600": OURS, "seconds.": line})
        assert (reason in status.detail, status.by_itself) == (True, by_itself)


def test_an_empty_queue_is_told_from_a_failure_and_others_jobs_are_passed_over(lsf):
    for case in ("own_empty_bjobs", "status_bulk_one_unknown_uf", "status_self_signal"):
        assert lsf.answer(case).adapter("lsf").poll() == []
    for case in ("server_down_status_ntries", "lim_down_status_ntries", "status_field_exit_code"):
        with pytest.raises(Down):
            lsf.answer(case).adapter("lsf").poll()


def test_a_job_that_bjobs_omits_has_ended_only_if_its_own_history_says_so(lsf):
    missing = {"93": "samrm-ab-2", "95": "samrm-ab-4", "101[2]": "samrm-ab-11", "94": "samrm-ab-77"}
    ended = lsf.answer("own_history_bhist").adapter("lsf").history(missing, 0)
    assert [(s.native_id, s.detail) for s in ended] == [
        ("95", "LSF reports EXIT, exit code 3"),
        ("101[2]", "LSF reports DONE"),
    ]
    assert lsf.answer("history_unknown").adapter("lsf").history(missing, 0) == []


@pytest.mark.parametrize(
    ("case", "replacing", "kind"),
    [
        *((f"submit_{c}", {}, Refused) for c in ("bad_queue", "bad_resource", "bad_option", "too_many_cpus")),
        ("submit_dependency_unknown", {}, Refused),
        ("submit_bad_queue", {"No such queue": "Pending job threshold reached"}, Busy),
        ("server_down_submit_ntries", {}, Down),
        ("lim_down_submit_ntries", {}, Down),
        ("server_down_submit", {}, Unclear),
        ("submit_script", {"Job <2>": "Welcome"}, Unclear),
    ],
)
def test_what_a_failed_submission_means(lsf, case, replacing, kind):
    adapter = lsf.answer(case, replacing=replacing).adapter("lsf", timeout=Duration(2))
    with pytest.raises((Refused, Busy, Down)) as failure:
        adapter.submit(job(lsf))
    assert (failure.type, [call[0] for call in lsf.calls].count("bsub")) == (kind, 1)


def test_jobs_that_are_gone_are_passed_over_and_runs_are_named_at_once(lsf):
    adapter = lsf.answer("release_finished", "cancel_bulk_one_unknown").adapter("lsf")
    adapter.release(["2"])
    adapter.cancel(["7", "9[1]", "9[2]", "9[5]"])
    assert lsf.calls == [["bresume", "2"], ["bkill", "7", "9[1-2]", "9[5-5]"]]


def test_a_hold_spares_running_jobs_and_thaws_one_that_it_caught(lsf):
    adapter = lsf.answer("own_hold_bjobs", "own_hold_bstop", "release").adapter("lsf")
    adapter.hold(["93", "99"])
    assert lsf.calls == [lsf.words("own_hold_bjobs"), ["bstop", "99"]]
    lsf.answer("own_frozen_bjobs").adapter("lsf").poll()  # its user has stopped 93
    assert lsf.calls[-1][0] == "bjobs"
    lsf.answer("own_hold_bjobs", "own_frozen_bjobs", replacing={"Job <99>": "Job <93>"})
    adapter.hold(["93"])
    lsf.answer("own_frozen_bjobs")
    adapter.poll()
    assert lsf.calls[-1] == ["bresume", "93"]


def test_volclava_gets_to_see_a_dependency_before_the_job_can_start_or_is_held(lsf):
    lsf.answer("own_hold_bstop").answer("own_site_bparams", replacing={"MBD_SLEEP_TIME = 1": "MBD_SLEEP_TIME = 0"})
    words = options(lsf, job(lsf, "-w done(8)", held=True))
    assert ("-b" in words, "-H" in words, lsf.calls[-1]) == (True, False, ["bstop", "92"])
    assert not {"-b", "-w"} & set(options(lsf, job(lsf, "-w done(8) -b 3:00", project_has_run=True)))


@pytest.mark.parametrize(
    ("version", "conf", "per_task", "own", "limit", "usage"),
    [
        ("10.1.0.14", "", "Y", {}, "8192MB", "8192MB/host"),
        ("10.1.0.6", "", "Y", {}, "8192MB", "2048MB"),
        ("10.1.0.0", "", "N", {"memory_unit": "KB"}, "8388608", "8388608"),
        (None, "", "N", {}, "8192", "8192"),
        (None, "LSF_UNIT_FOR_LIMITS=GB", "Y", {}, "8", "2"),
        (None, "", "N", {"reserve_per": "task"}, "8192", "2048"),
    ],
)
def test_8_gib_on_4_cores_arrive_at_any_site(lsf, tmp_path, version, conf, per_task, own, limit, usage):
    (tmp_path / "lsf.conf").write_text(conf)
    lsf.answer("own_site_bparams", replacing={"PER_TASK = N": f"PER_TASK = {per_task}"})
    if version:
        as_ibm(lsf, version)
    spec = JobSpec(dialect="lsf", cpus=4, memory_mib=8192, account="a b c")
    words = options(lsf, job(lsf, spec=with_options(spec)), **own)
    assert [value(flag, words) for flag in ("-P", "-M", "-R")] == ["a b c", limit, f"span[hosts=1] rusage[mem={usage}]"]


def with_options(spec):
    spec.arguments = DIALECT.write(spec, {})
    return spec


def test_a_unit_or_scope_that_is_not_known_is_never_guessed(lsf):
    as_ibm(lsf, "9.1.3.0")
    lsf.answer("own_site_bparams", replacing={"RESOURCE_RESERVE_PER_TASK": "OTHER"})
    for line, setting in (("-M 8GB", "memory_unit"), ("-n 4 -R rusage[mem=8/job]", "reserve_per")):
        with pytest.raises(Refused, match=setting):
            options(lsf, job(lsf, line))
    assert "fault" in [finding.verdict for finding in lsf.adapter("lsf").examine()]


def test_options_reach_ibms_bsub_untouched_and_do_not_mislead_volclavas(lsf):
    line = "-app a -new 1 -oo %J.%I -R avx -R span[hosts=1] -J n[1-9] -K"
    with pytest.raises(Refused, match="-app a"):
        options(lsf, job(lsf, line))
    assert options(lsf, job(lsf, line[14:])) == ["-o", "%J.%I", "-J", "n", "-R", "select[avx] span[hosts=1]"]
    as_ibm(lsf, "10.1.0.14")
    expected = "-app a -new 1 -oo %J.%I.0 -J n[1-12] -rn -R avx -R span[hosts=1]"
    assert options(lsf, job(lsf, line, count=12)) == expected.split()
    gated = options(lsf, job(lsf, line, gate="ds0", cache_bytes=1))
    assert value("-R", gated) == "select[(avx) && (ds0>0)] span[hosts=1] rusage[ds0=1/job:cache_gb=1/job]"


def test_a_job_takes_one_count_of_its_gate_where_volclava_reserves_for_each_task(lsf):
    words = options(lsf, job(lsf, "-n 4 -R rusage[mem=100]", gate="ds0"), reserve_per="task")
    assert value("-R", words) == "rusage[mem=100:ds0=0.249975] select[ds0>0]"


def test_the_script_restores_what_is_kept_from_bsub(lsf):
    odd = {"QUOTED": "it's\n$(x)", "BASH_FUNC_module%%": "() { :\n}", "BSUB_QUIET": "y", "HOME": "/chosen"}
    submission = job(lsf, body="cat /proc/$$/environ\n", context=Context(str(lsf.folder), lsf.env | odd))
    options(lsf, submission)
    seen = subprocess.run(["/bin/sh", submission.script_path], env={"LSB_NTRIES": "1"}, capture_output=True, text=True)
    env = dict(entry.split("=", 1) for entry in seen.stdout.split("\0")[:-1])
    assert {name: env.get(name) for name in (*odd, "LSB_NTRIES")} == odd | {"LSB_NTRIES": None}


GATES = ("own_gates_lsinfo", "own_gates_lsload", "own_gates_bhosts")


def test_gates_are_refused_unless_an_elim_feeds_them(lsf, tmp_path):
    adapter = lsf.answer(*GATES).adapter("lsf")
    with pytest.raises(Refused, match="cannot write"):
        adapter.list_gates()
    (tmp_path / "samrm-gates").mkdir()
    assert (adapter.list_gates().gates, adapter.list_gates().counts_cache) == (["ds0", "ds1"], True)
    faults = {"res_lsinfo": "no gate", "res_lsload_shared": "not one dynamic", "elim_dead_shared": "no elim"}
    for case, fault in faults.items():
        replacing = {"ds_a": "ds0"} if case == "elim_dead_shared" else {}
        lsf.answer(*GATES).answer(case, program="lsinfo" if "lsinfo" in case else "lsload", replacing=replacing)
        with pytest.raises(Refused, match=f"(?s){fault}.*ds0 Numeric 5 N.*elim.samrm"):
            adapter.list_gates()


def test_a_gate_is_not_lent_while_lsf_still_has_its_last_count(lsf, tmp_path, monkeypatch):
    (tmp_path / "samrm-gates").mkdir()
    adapter = lsf.answer("dyn_bhosts_shared", "res_bhosts_shared", replacing={"ds_a": "ds0"}).adapter("lsf")
    adapter.set_gate("ds0", Opening(0))
    assert len(lsf.calls) == 2
    adapter.set_gate("ds0", None)
    monkeypatch.setattr(lsf_gates, "SHUTS_WITHIN_S", 0)
    lsf.answer("dyn_bhosts_shared", replacing={"ds_a": "ds0"})
    with pytest.raises(Refused, match="stays open"):
        adapter.set_gate("ds0", Opening(0))


def test_the_elim_reports_counts_and_shuts_a_gate_that_it_cannot_read(lsf, tmp_path):
    (folder := tmp_path / "it's here").mkdir()
    adapter = lsf.answer(*GATES).adapter("lsf", own={"gate_dir": str(folder)})
    adapter.set_gate("ds0", Opening(12))
    (folder / "ds1").write_text("9 ds2 9\n")
    elim = re.search("(?s)<<'END'\n(.*)END\n", adapter.gate_setup(3, 100))[1]
    said = subprocess.run(["sh", "-c", f"sleep() {{ exit; }}\n{elim}"], capture_output=True, text=True, env={})
    assert said.stdout == "3 ds0 12 ds1 0 ds2 0\n"


def test_a_site_without_priorities_gets_none(lsf):
    lsf.answer("own_site_bparams", replacing={"MAX_USER_PRIORITY": "OTHER"})
    assert "-sp" not in options(lsf, job(lsf, steps_down=2))
    assert "MAX_USER_PRIORITY" in lsf.adapter("lsf").examine()[1].remedy


@given(st.sampled_from(["own_all_bjobs", "own_history_bhist"]), st.data())
def test_a_damaged_listing_raises_nothing_and_ends_no_live_job(case, data):
    text = rows("volclava")[case]["stdout"]
    cut = data.draw(st.integers(0, len(text)))
    damaged = text[:cut] + data.draw(st.text(max_size=9))
    listed = parse_history(damaged) + [job_status(record.tag, record) for record in records(damaged) if record.tag]
    assert not {"92", "93", "99", "100"} & {status.native_id for status in listed if status.state == "ended"}
