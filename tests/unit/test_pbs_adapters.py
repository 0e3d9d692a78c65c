"""The adapters for PBS and Torque, against recordings of real ones. Cases named own_* are the adapters' own calls."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.adapters.pbs import PbsAdapter
from samrm_bs.adapters.pbs_family import user_name
from samrm_bs.adapters.pbs_queue import parse_text, parse_xml, statuses
from samrm_bs.adapters.torque import TorqueAdapter
from samrm_bs.batch.interface import Context, Down, Opening, Refused, Submission, Unclear
from samrm_bs.jobspec import dialects
from samrm_bs.jobspec.options import split_words
from tests.recorded.replay import Replay, rows

RELEASES = ["openpbs", "torque"]
SYSTEMS = [*RELEASES, "openpbs-master"]
TAG = "samrm-ab-1"
# The jobs of the general recordings have no tags.
TAGGED = {
    "\n    Job_Owner": f"\n    Submit_arguments = /scratch/{TAG}\n    Job_Owner",
    "</Job>": f"<submit_args>/scratch/{TAG}</submit_args></Job>",
}


class Site(Replay):
    def __init__(self, folder, system, **settings):
        super().__init__(folder, system)
        self.is_torque = system == "torque"
        self.name = "torque" if self.is_torque else "pbs"
        self.batch = self.adapter(self.name, **settings)
        self.spool = folder

    def full(self, case):
        return f"{case}_{'xml' if self.is_torque else 'full'}"

    def submission(self, number=1, *options, **facts):
        dialect = dialects.named(self.name)
        spec = dialect.describe([], split_words(options, dialect).native, {})
        plain = {"held": False, "log_folder": str(self.spool), "name": "job", "body": "true\n"}
        path = str(self.spool / f"samrm-ab-{number}")
        return Submission(script_path=path, spec=spec, context=Context(str(self.spool), self.env), **plain | facts)

    def submit(self, *arguments, **facts):
        return self.batch.submit(self.submission(*arguments, **facts))

    def id_in(self, case):
        return self.rows[case]["stdout"].strip()

    def expect_calls(self, *cases):
        """The adapter must have typed just what the real system answered."""
        here = {"alice": user_name()}
        recorded = [[here.get(w, w).replace("/scratch", str(self.spool)) for w in self.words(case)] for case in cases]
        assert self.calls == recorded


@pytest.fixture(params=RELEASES)
def site(request, tmp_path):
    return Site(tmp_path, request.param)


@pytest.fixture(params=SYSTEMS)
def any_site(request, tmp_path):
    return Site(tmp_path, request.param)


@pytest.fixture
def pbs(tmp_path):
    return Site(tmp_path, "openpbs", model="ii")


@pytest.fixture
def torque(tmp_path):
    return Site(tmp_path, "torque", model="ii")


def test_a_job_is_submitted_held_with_our_defaults_beneath_the_users_options(site):
    site.answer("own_submit")
    assert site.submit(1, "-l", "walltime=10:00", "-V", "-z", held=True, steps_down=2) == [site.id_in("own_submit")]
    site.expect_calls("own_submit")
    assert "#PBS -N 'job'\n#PBS -r 'n'\n#PBS -p '-200'\n" in (site.spool / TAG).read_text()


def test_what_is_for_the_whole_project_does_not_reach_a_job(pbs):
    typed = ["-J", "1-9", "-W", "block=true,umask=22,depend=afterok:1", "-a", "2359", "-m", "ej", "-k", "oe"]
    pbs.answer("own_submit").submit(1, *typed, project_has_run=True)
    assert pbs.calls[0][1:-1] == ["-W", "umask=22", "-j", "oe", "-o", "/dev/null", "-m", "e", "-f"]


def test_one_call_tells_every_job_and_no_text_of_a_job_forges_or_spoils_it(site):
    listed = {status.tag: status for status in site.answer("own_poll").batch.poll()}
    site.expect_calls("own_poll")
    states = {1: "held", 2: "running", 3: "queued", 6: "held", 7: "queued"}
    states |= {4: "queued", 5: "queued", 10: "held", 12: "held"} if site.is_torque else {}
    assert {tag: status.state for tag, status in listed.items()} == {f"samrm-ab-{n}": s for n, s in states.items()}
    assert "samrm-ab-77" in site.rows["own_poll"]["stdout"]
    assert (listed[TAG].native_id, listed[TAG].priority, listed[TAG].time_limit_s) == (
        site.id_in("own_submit"),
        -200,
        600,
    )
    assert "afterok" in listed["samrm-ab-7"].detail
    assert site.answer("own_poll_empty").batch.poll() == []


def test_history_has_only_ends_under_their_own_tags_whatever_the_exit_code(site):
    asked = dict.fromkeys((word for word in site.words("own_history")[1:] if word[0] != "-"), "samrm-ab-999")
    ends = site.answer("own_history").batch.history(asked, 0)
    site.expect_calls("own_history")
    told = {end.tag[9:]: (end.by_itself, end.can_never_start) for end in ends}
    assert told == {"2": (False, False), "7": (False, True), "20": (True, False), "21": (True, False)}


@pytest.mark.parametrize(
    ("case", "state", "by_itself", "words"),
    [
        ("held", "held", False, ""),
        ("queued", "queued", False, ""),
        ("system_hold", "queued", False, "administrator"),
        ("dependency", "queued", False, "afterok"),
        ("after_hold_running", "running", False, ""),
        ("finished_ok", "ended", True, "exit code 0"),
        ("failed", "ended", True, "exit code 3"),
        ("self_signal", "ended", True, ""),
        ("walltime", "ended", True, "walltime"),
        ("killed", "ended", False, "deleted as it ran"),
        ("killed_held", "ended", False, "deleted before"),
        ("dependency_parent_killed", "ended", False, "a dependency has failed"),
    ],
)
def test_each_state_and_ending(any_site, case, state, by_itself, words):
    (status,) = any_site.answer(any_site.full(f"status_{case}"), replacing=TAGGED).batch.poll()
    assert (status.state, status.by_itself, status.can_never_start) == (state, by_itself, "parent" in case)
    assert words in status.detail


def test_several_ids_with_an_unknown_one_give_all_the_others(any_site):
    case = "status_bulk_one_unknown_xml" if any_site.is_torque else "bulk_unknown_middle_full"
    ended = {"job_state = H": "job_state = F", "<job_state>R": "<job_state>C"}
    assert len(any_site.answer(case, replacing=TAGGED | ended).batch.history({"1": TAG}, 0)) == 2


def test_without_history_pbs_tells_no_end(pbs):
    assert pbs.answer("nohistory_status_x").batch.history({"0.node1": TAG}, 0) == []


def test_a_table_is_not_taken_for_an_empty_queue(pbs):
    with pytest.raises(Down, match="table"):
        pbs.answer("status_by_user_json").batch.poll()


def test_a_job_that_pbs_has_given_up_starting_is_stuck(pbs):
    reason = {"\n    queue =": "\n    comment = job held, too many failed attempts to run\n    queue ="}
    (status,) = pbs.answer("status_system_hold_full", replacing=TAGGED | reason).batch.poll()
    assert (status.state, "too many" in status.detail) == ("stuck", True)


def test_an_escape_character_in_one_environment_hides_no_job(torque):
    printed = torque.rows["status_all_xml_with_odd_env"]["stdout"]
    assert "\x1b" in printed
    assert len(parse_xml(printed)) == printed.count("<Job_Id>")


@pytest.mark.parametrize("case", ["submit_bad_queue", "submit_bad_resource", "submit_as_root", "submit_bad_option"])
def test_refusals(any_site, case):
    with pytest.raises(Refused, match="qsub"):
        any_site.answer(case).submit()


@pytest.mark.parametrize("printed", ["2.node1\n", "Quota: 80\n90\n2.node1\n17\n", " 2.node1 \n"])
def test_the_id_is_found_among_a_sites_own_words(any_site, printed):
    assert any_site.answer("submit_script", replacing={"2.node1\n": printed}).submit() == ["2.node1"]


def test_success_without_an_id_is_unclear(site):
    with pytest.raises(Unclear):
        site.answer("submit_script", replacing={"2.node1": ""}).submit()


@pytest.mark.parametrize(("system", "daemon"), [*((system, "server") for system in SYSTEMS), ("torque", "authd")])
def test_an_outage_is_neither_an_empty_queue_nor_a_refusal(tmp_path, system, daemon):
    site = Site(tmp_path, system)
    listing = "status_all_xml" if site.is_torque else "status_all_json"
    site.answer(*(f"{daemon}_down_{what}" for what in ("submit", "cancel", listing)))
    for act in (site.submit, site.batch.poll, lambda: site.batch.cancel(["1"])):
        with pytest.raises(Down) as raised:
            act()
        assert raised.type is Down


@pytest.mark.parametrize("case", ["hold_finished", "release_not_held", "release_unknown", "cancel_bulk_one_unknown"])
def test_jobs_that_are_gone_or_in_that_state_are_passed_over(any_site, case):
    getattr(any_site.answer(case).batch, case.partition("_")[0])(["1.node1", "2.node1"])
    assert any_site.calls == [[any_site.words(case)[0], "1.node1", "2.node1"]]


def depend_on(site, case, kind="afterok"):
    site.answer(case, "own_submit_dependent")
    site.submit(7, "-W", f"depend={kind}:{site.words(case)[-1]}")
    return "-W" in site.calls[-1]


def test_a_dependency_on_a_live_job_is_left_to_the_server(site):
    depend_on(site, "own_parent_live")
    site.expect_calls("own_parent_live", "own_submit_dependent")


def test_a_dependency_on_an_ended_job_is_judged_by_us(site):
    assert not depend_on(site, "own_parent_succeeded")
    assert not depend_on(site, "own_parent_failed", "afterany")
    assert not depend_on(site, "own_parent_failed", "afternotok")
    for case, kind in (("own_parent_failed", "afterok"), ("own_parent_succeeded", "afternotok")):
        with pytest.raises(Refused, match="could never start"):
            depend_on(site, case, kind)


def test_a_forgotten_job_was_waited_for_if_one_of_the_project_lives_on(site):
    answers = ("own_parent_unknown", "own_poll", "own_submit")
    with pytest.raises(Refused, match="99999"):
        site.answer(*answers).submit(50, "-W", "depend=afterok:99999")
    (site.spool / TAG).touch()
    site.answer(*answers).submit(50, "-W", "depend=afterok:99999")
    assert site.calls[-1][0] == "qsub" and "-W" not in site.calls[-1]


def test_a_job_that_ends_as_another_is_made_to_wait_for_it(torque):
    parent = torque.words("own_parent_succeeded")[-1]
    same = {torque.words("own_parent_live")[-1]: parent}
    cases = ("own_parent_live", "submit_dependency_on_finished_ok", "own_parent_succeeded", "own_submit")
    torque.answer(*cases, replacing=same).submit(1, "-W", f"depend=afterok:{parent}")
    assert ["-W" in call for call in torque.calls if call[0] == "qsub"] == [True, False]


def test_torque_takes_many_jobs_as_an_array(torque):
    ids = torque.answer("own_submit_array").submit(10, held=True, count=3)
    torque.expect_calls("own_submit_array")
    listed = {status.tag: status.native_id for status in torque.answer("own_poll").batch.poll()}
    assert [listed["samrm-ab-10"], listed["samrm-ab-12"]] == ids[::2]
    assert torque.batch.most_at_once(torque.submission(gate="ds0")) == 1


def test_a_pbs_gate_is_a_limit_that_is_never_unset(pbs):
    pbs.answer("own_server", "own_submit_gated", "own_gate_open")
    pool = pbs.batch.list_gates()
    assert (pool.gates, pool.counts_cache) == (["ds0", "ds1"], True)
    pbs.submit(3, gate="ds0", cache_bytes=1_500_000_000)
    pbs.batch.set_gate("ds1", Opening(3))
    pbs.batch.set_gate("ds1", None)
    pbs.expect_calls("own_server", "own_submit_gated", "own_server", "own_gate_open", "own_gate_shut")


@pytest.mark.parametrize("fault", [{"max_run_res.ds": "resources_available.ds"}, {"o:PBS_ALL": "u:bob"}])
def test_a_resource_that_may_not_stop_a_job_is_no_gate(pbs, fault):
    with pytest.raises(Refused, match="create resource ds0"):
        pbs.answer("own_server", replacing=fault).batch.list_gates()


def test_opening_a_gate_does_not_start_a_stopped_scheduler(pbs):
    pbs.answer("own_server", "own_gate_open", replacing={"scheduling = True": "scheduling = False"})
    pbs.batch.set_gate("ds1", Opening(3))
    assert "scheduling" not in pbs.calls[-1][-1]


def test_a_station_without_rights_is_told_the_line_to_run(pbs, tmp_path):
    with pytest.raises(Refused, match=r"operators \+="):
        pbs.answer("gate_offer_by_user").batch.set_gate("ds0", None)
    torque = Site(tmp_path / "other", "torque")
    with pytest.raises(Refused, match=r"operators \+="):
        torque.answer("own_server", replacing={"@": "-else@"}).batch.list_gates()
    assert torque.answer("own_server", replacing={"alice@": f"{user_name()}@"}).batch.list_gates().gates


def test_options_that_would_pass_a_gate_are_refused(pbs, tmp_path):
    torque = Site(tmp_path / "other", "torque", model="ii")
    for site, options in ((pbs, ["-q", "R123"]), (torque, ["-W", "depend=on:2"])):
        with pytest.raises(Refused, match=options[1]):
            site.batch.review(site.submission(1, *options).spec)


def test_a_torque_gate_opens_for_named_jobs_and_shuts_again(torque):
    torque.answer("own_submit_gated", "own_gate_all_shut", "own_gate_open", "own_gate_one_open")
    torque.submit(3, "-a", "203001010000", gate="ds0")
    torque.batch.set_gate("ds0", Opening(1, ("samrm-ab-3", "samrm-ab-5")))  # the second is behind another gate
    torque.adapter("torque").set_gate("ds0", None)
    torque.expect_calls("own_submit_gated", "own_gate_all_shut", "own_gate_open", "own_gate_one_open", "own_gate_shut")


@pytest.mark.parametrize("is_met", [False, True])
def test_a_torque_gate_stays_shut_until_the_users_dependency_is_met(torque, is_met):
    torque.answer(f"own_gate_dependency_{'met' if is_met else 'unmet'}", "own_gate_open")
    torque.batch.set_gate("ds0", Opening(1, ("samrm-ab-2",)))
    assert (torque.calls[-1][0] == "qalter") == is_met


def test_the_doctor_learns_the_version_and_that_priority_is_ignored(site):
    version, priority = site.answer("own_server").batch.examine()
    assert site.rows["own_server"]["version"] in version.text
    assert (priority.verdict, bool(priority.remedy)) == ("note", True)


def test_another_systems_qsub_does_not_make_a_host_ours(torque):
    for program in ("qstat", "pbsnodes"):
        torque.answer("submit_bad_option", program=program)
    assert not TorqueAdapter.is_configured(torque.env | {"PBS_DEFAULT": "node1"})
    assert torque.answer("own_about") and TorqueAdapter.is_configured(torque.env | {"PBS_DEFAULT": "node1"})
    assert PbsAdapter.is_configured({"PBS_CONF_FILE": "/etc/other.conf"})


@given(st.sampled_from(RELEASES), st.data(), st.text())
def test_a_damaged_listing_never_breaks_the_parser(system, data, noise):
    whole = rows(system)[data.draw(st.sampled_from(["own_poll", "own_history"]))]["stdout"]
    first, last = sorted(data.draw(st.integers(0, len(whole))) for _ in range(2))
    parse, adapter = (parse_xml, TorqueAdapter) if system == "torque" else (parse_text, PbsAdapter)
    found = statuses(parse(whole[:first] + noise + whole[last:]), adapter.codes)
    assert len(found) <= len(parse(whole))
