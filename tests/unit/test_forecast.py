import contextlib
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.config import load_config
from samrm_bs.errors import SamError
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.messages import Owner
from samrm_bs.policy.rules import Bounds, GroupRule, ModeRule, Rules
from samrm_bs.protocol import Holding, Pace, Prospect
from samrm_bs.station.books import Books
from samrm_bs.station.contention import Work, span
from samrm_bs.station.estimate import Allowance, forecast
from samrm_bs.station.ledger import Ledger
from samrm_bs.station.quotes import Quote
from samrm_bs.station.records import Expectation, ProjectRecord, Reading

GROUPS = {"big": GroupRule(3.0), "capped": GroupRule(1.0, {"slots": Bounds(0, 2)})}
RULES = Rules(10**12, {"tape": 2}, GROUPS, {"daq": ModeRule(1)})
ME, OTHER = Owner(user="me"), Owner(user="other")


@pytest.mark.parametrize(
    ("owner", "rival", "expected"),
    [
        (ME, Work(OTHER, 8000, 8), (0, 20)),
        (ME, Work(OTHER, 8000, 2), (0, 80 / 6)),
        (ME, Work(OTHER, 40, 8), (0, 15)),
        (Owner(group="big"), Work(OTHER, 8000, 8), (0, 80 / 6)),
        (Owner(group="capped"), Work(OTHER, 0, 8), (0, 40)),
        (Owner(mode="daq"), Work(OTHER, 8000, 8), (0, 10)),
        (ME, Work(Owner(mode="daq"), 800, 8), (100, 110)),
        (ME, Work(ME, 80, 8), (10, 20)),
        (ME, Work(ME, 8000, 8), (0, 10)),
    ],
)
def test_a_newcomer_gets_its_share(owner, rival, expected):
    assert span(RULES, "slots", 8, Work(owner, 80, 8), [rival]) == pytest.approx(expected)


owners = st.builds(
    Owner, st.sampled_from(["default", "daq"]), st.sampled_from(["default", "big"]), st.sampled_from("ab")
)
works = st.builds(Work, owners, st.floats(1e-3, 1e9), st.floats(1e-3, 1000))


@given(works, st.lists(works, max_size=8), st.integers(1, 100))
def test_an_end_lies_between_going_first_and_going_last(own, rivals, capacity):
    def alone(work):
        return work.amount / min(capacity, work.width)

    start, end = span(RULES, "slots", capacity, own, rivals)
    assert 0 <= start <= end and alone(own) * 0.999 <= end <= 1.25 * sum(map(alone, [own, *rivals]))


@pytest.fixture
def books(tmp_path):
    with contextlib.closing(Ledger(str(tmp_path / "ledger"))) as ledger:
        yield Books(load_config(None), ledger)


@pytest.fixture
def expect(books):
    """Forecast 4 tapes of 10 s each and 1,000 bytes at 100 a second, which take 2 drives 25 s."""
    policy = Policy(RULES)
    books.station.speeds["tape"] = (10.0, 100.0)

    def ask(allowed=None, owner=ME, coming=0, claim_s=0):
        place = Holding("tape", 10, 1000, 0, 0, 0, 4, 0)
        quote = Quote(owner, Prospect("p", "farm", 1), [place], 10, 10, 0, {"tape": coming}, Pace(0.0))
        found = forecast(books, policy, quote, lambda *_: allowed or Allowance())
        quote.claimed_until = time.monotonic() + claim_s
        books.quotes.add(0, quote)
        return found.end_s

    return ask


def test_forecasts_follow_what_happened_but_not_one_outage(books, expect):
    def ended(took, days_ago=0):
        end, number = time.time() - days_ago * 86400, len(books.records) + 1
        blank = dict.fromkeys(("name", "spool", "token_hash"), "") | {"uid": 0, "kind": "each", "needs_network": False}
        record = books.records[number] = ProjectRecord(
            **blank, id=number, terms=None, batch="farm", submitted=end - took, ended=end, state="complete"
        )
        record.expectation = Expectation(0, {"tape": Reading(1, 1, 1)}, 100, 100)
        return expect()

    assert [ended(900, days_ago=8), ended(400), ended(400), ended(400), ended(10**6)] == [25, 50, 100, 100, 100]


def test_a_brokers_links_and_drives_bound_the_reading(expect):
    assert [expect(a) for a in (None, Allowance(rate=10), Allowance(drives=0.5), Allowance(1e6, 9))] == [
        25,
        100,
        100,
        25,
    ]


def test_a_claim_is_load_until_it_lapses_and_reads_in_common_are_free(expect):
    assert (expect(owner=OTHER, claim_s=-1), expect(owner=OTHER, claim_s=60)) == (25, 25)
    assert (expect(), expect(coming=1000), expect(owner=Owner(mode="daq"))) == (50, 25, 25)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "config"),
        ('config = ""', "must name"),
        ('config = "a"\npatience = 0', "above zero"),
        ('config = "a"\nmode = ["x"]', "nearest valid one is 'modes'"),
        ('config = "a"\nmodes = ["x"]\npreferred_modes = ["y"]', "'y', which is not among its modes"),
    ],
)
def test_a_bad_candidate_is_refused(text, cause, tmp_path):
    (tmp_path / "site.toml").write_text(f"[stations.north]\n{text}")
    with pytest.raises(SamError, match=cause):
        load_config(str(tmp_path / "site.toml"))
