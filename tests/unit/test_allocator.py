"""One broker's decisions, and children that misbehave."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st

from samrm_bs import wire
from samrm_bs.broker import messages as b
from samrm_bs.broker.allocator import Allocator
from samrm_bs.broker.charging import Charging
from samrm_bs.broker.wallet import Wallet
from tests.unit.federations import limits

LIMITS = limits(lan={"rate": 1000}, drives={"drives": 1}, robot={"mounts_per_hour": 3600})
amounts = st.sampled_from([0.0, 1e-9, 1.0, 1e6, 1e30])
weights = st.sampled_from([1e-6, 1.0, 1e20])
names = st.sampled_from(["default", "x", "y"])
claimants = st.builds(b.Claimant, names, names, st.sampled_from([0, 1, 10**30]), weights, weights)
routes = st.lists(st.sampled_from([*LIMITS, "unknown"]), min_size=1, max_size=3).map(tuple)
wants = st.lists(st.builds(b.TapeWant, names, claimants, st.booleans(), st.booleans(), amounts), max_size=4)
reports = st.builds(
    b.Report,
    st.integers(-1, 20),
    st.lists(st.tuples(st.builds(b.Flow, routes, claimants), amounts), max_size=4),
    st.none() | st.lists(st.builds(b.TapeWants, routes, st.integers(0, 3), amounts, wants), max_size=2),
)


def wanting(volume):
    return [b.TapeWants(("drives",), 1, 1.0, [b.TapeWant(volume, b.Claimant(), True, False, 1.0)])]


@settings(max_examples=150)
@given(st.lists(st.tuples(names, reports), max_size=10), st.booleans())
def test_whatever_children_say_a_link_is_never_overdrawn(said, has_parent):
    allocator, granted = Allocator(dict(LIMITS), Charging({}, {}), Wallet() if has_parent else None), 0.0
    for second, (name, report) in enumerate(said):
        allocator.hear(second, name, report)
        for grant in allocator.tick(second).values():
            granted += sum(n for flow, n in b.decode(wire.encode(grant), b.Grant).bytes if "lan" in flow.route)
        assert granted <= 1000 * (second + b.TICK) + 1


@given(reports, st.data())
def test_a_damaged_message_is_read_or_called_malformed(report, data):
    text = wire.encode(report)
    assert b.decode(text, b.Report) == report
    at = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.text(max_size=3) | st.sampled_from(["[" * 5000, "NaN", "1e999", "\\ud800", "9" * 5000]))
    with contextlib.suppress(ValueError):
        b.decode(text[:at] + junk + text[at + data.draw(st.integers(0, 3)) :], b.Report)


def test_a_child_that_speaks_but_does_not_listen_loses_its_drive():
    allocator, wallet = Allocator(LIMITS, Charging({}, {})), Wallet()
    allocator.hear(0, "deaf", b.Report(0, tapes=wanting("A")))
    assert allocator.tick(0)["deaf"].permitted == [("drives", "A")]
    wallet.tapes = wanting("B")
    for second in range(1, 10):
        if "deaf" in allocator.children:
            allocator.hear(second, "deaf", b.Report(0))
        allocator.hear(second, "other", wallet.report(second))
        wallet.receive(allocator.tick(second)["other"])
    assert wallet.permitted == {("drives", "B")}


def test_only_changes_of_the_directory_are_sent_until_a_child_connects_anew():
    allocator, wallet = Allocator({}, Charging({}, {})), Wallet()

    def exchange(now):
        allocator.hear(now, "listener", wallet.report(now))
        wallet.receive(grant := allocator.tick(now)["listener"])
        return grant.directory

    for now, name in enumerate("abc"):
        allocator.hear(now, name, b.Report(0, cards={name: {"port": now}}))
        assert exchange(now) == {name: {"port": now}}
    allocator.drop("a")
    assert (exchange(3), wallet.directory) == ({"a": None}, {"b": {"port": 1}, "c": {"port": 2}})
    allocator.drop("listener")
    allocator.drop("b")
    wallet.begin_anew()
    assert exchange(4) == wallet.directory == {"c": {"port": 2}}
