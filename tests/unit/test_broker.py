"""The broker's decisions, with the stations' real policy in virtual time."""

import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from benchmarks.brokers_at_scale import efforts
from samrm_bs.simulator.federation import VirtualFederation
from tests.unit.federations import MB, limits, moved, one_site, project, tape_files, workload


def bulk(prefix, count=3000, size=MB, seed=0, volumes=4, **keys):
    return project(tape_files(count, volumes, prefix, size), seed, **keys)


def test_a_link_is_full_but_never_over_and_groups_get_their_shares_across_stations():
    shares = {"big": 3, "small": 1}
    groups = ["big", "small", "small"]
    works = [workload(bulk(f"s{n}", group=group), shares=shares, drives=12) for n, group in enumerate(groups)]
    federation = one_site(works, lan={"rate": 40 * MB})
    federation.run(until=30)
    stations = federation.stations.values()
    assert max(moved(stations, t / 2, t / 2 + 10)[None] for t in range(40)) <= 1.05 * 400 * MB
    by_group = moved(stations, 10, 30, lambda owner: owner.group)
    assert by_group.total() >= 0.95 * 800 * MB
    assert by_group["big"] / by_group.total() == pytest.approx(0.75, abs=0.03)


def test_a_transfer_gets_all_its_links_or_none_and_what_it_leaves_goes_to_others():
    federation = VirtualFederation(limits(wan={"rate": 10 * MB}))
    for site in "ab":
        federation.add_site(site, limits(lan={"rate": 30 * MB}))
        federation.add_station(site, f"{site}-far", workload(bulk(f"{site}far"), drives=8), ("lan", "wan"))
    federation.add_station("a", "a-near", workload(bulk("near"), drives=8), ("lan",))
    federation.run(until=30)
    rates = {name: moved([station], 10, 30)[None] / 20 / MB for name, station in federation.stations.items()}
    assert rates == pytest.approx({"a-far": 5, "b-far": 5, "a-near": 25}, rel=0.05)


def test_stations_that_want_the_same_tapes_cause_one_mount_of_each():
    files = tape_files(900, 15)
    works = [workload(project(random.Random(n).sample(files, 500), n), drives=3) for n in range(3)]
    federation = one_site(works, drives={"drives": 3})
    federation.run(until=1000)
    assert (federation.is_at_work, federation.libraries["site"].mounts) == (False, 15)


def test_mounts_keep_to_the_robots_rate():
    federation = one_site(
        [workload(bulk(p, 80, volumes=40)) for p in "ab"], drives={"drives": 4}, robot={"mounts_per_hour": 1800}
    )
    federation.run(until=60)
    assert 29 <= federation.libraries["site"].mounts <= 31


@pytest.mark.parametrize("bulk_stations", [0, 2])
def test_urgent_work_gets_through(bulk_stations):
    urgent = project(tape_files(200, 2, "u"), mode="urgent", arrival_s=30)
    warming = project(tape_files(4, 4, "w"), 1)
    works = [workload(warming, urgent), *(workload(bulk(f"b{n}", size=10 * MB)) for n in range(bulk_stations))]
    federation = one_site(works, drives={"drives": 4}, lan={"rate": 300 * MB})
    federation.run(until=60)
    assert federation.stations["s0"].outcome.ended_s["p0"] - 30 < 1.15 * (1.5 + 10 + 0.5)


def test_drive_time_goes_by_group_share():
    shares, groups = {"big": 3, "small": 1}, ["big", "small", "small"]
    works = [workload(bulk(f"s{n}", 6000, 20 * MB, volumes=100, group=g), shares=shares) for n, g in enumerate(groups)]
    federation = one_site(works, drives={"drives": 3})
    federation.run(until=400)
    by_group = moved(federation.stations.values(), 20, 400, lambda owner: owner.group)
    assert by_group["big"] / by_group.total() == pytest.approx(0.75, abs=0.04)


def test_a_silent_stations_drives_and_bytes_return():
    works = [workload(bulk(prefix), drives=2) for prefix in "ab"]
    federation = one_site(works, drives={"drives": 2}, lan={"rate": 20 * MB})
    federation.clock.at(10, federation.sites["site"].cut_off.add, "s0")
    federation.run(until=30)
    assert moved([federation.stations["s1"]], 20, 30)[None] >= 0.95 * 200 * MB
    assert len(federation.stations["s1"].wallet.permitted) == 2


@settings(max_examples=25)
@given(st.integers(0, 10**9))
def test_all_work_ends_and_no_more_tapes_are_asked_for_than_there_are_drives(seed):
    rng = random.Random(seed)
    files, drives = tape_files(80, rng.randint(1, 10)), rng.randint(1, 4)
    at_the_parent = rng.choice([{}, {"drives": {"drives": drives}}])
    federation = VirtualFederation(limits(wan={"rate": 200 * MB}, **at_the_parent))
    robot = {} if at_the_parent else {"drives": {"drives": drives}, "robot": {"mounts_per_hour": 7200}}
    federation.add_site("site", limits(lan={"rate": 300 * MB}, **robot))
    for station in range(rng.randint(1, 4)):
        projects = [
            project(
                rng.sample(files, rng.randint(1, 40)),
                number,
                rng.choice([0.01, 1]),
                arrival_s=rng.uniform(0, 10),
                mode=rng.choice(["default", "default", "urgent"]),
                group=rng.choice("ab"),
                unit_files=rng.choice([1, 1, 3]),
            )
            for number in range(rng.randint(1, 3))
        ]
        work = workload(*projects, drives=drives, cache=rng.choice([30, 100, 1000]) * MB, shares={"a": 1, "b": 2})
        federation.add_station(
            "site",
            f"s{station}",
            work,
            ("drives", *(robot.keys() - {"drives"}), *rng.sample(["lan", "wan"], rng.randint(0, 2))),
        )

    def watch():
        stores = [station.policy.cache.stores["tape"] for station in federation.stations.values()]
        assert len({v.name for store in stores for v in store.open if v.pending_files > len(v.reserved)}) <= drives

    federation.run(until=1000, watch=watch)
    assert not federation.is_at_work


def test_a_request_that_the_library_has_lost_does_not_keep_its_drive():
    federation = one_site([workload(bulk(prefix, 600, volumes=1), drives=1) for prefix in "ab"], drives={"drives": 1})
    library = federation.libraries["site"]
    request = library.request
    library.request = lambda file, staged: file.name in ("a300", "b300") or request(file, staged)
    federation.run(until=60)
    assert [len(station.moved) for station in federation.stations.values()] == [599, 599]


def test_a_brokers_work_does_not_grow_with_files():
    few, many = (efforts(1, 3, files, seconds=5)[1] for files in (500, 5000))
    assert many.messages <= 1.1 * few.messages and many.bytes <= 1.2 * few.bytes


def test_urgent_files_of_unknown_tapes_overtake_their_own_stations_requests():
    urgent = project(tape_files(100, 1, "u", MB), 1, mode="urgent", arrival_s=10)
    works = [workload(bulk("a"), urgent, drives=8, cache=900 * MB, mount=0.01), workload(bulk("b"), mount=0.01)]
    federation = one_site([replace(work, volumes_known=False) for work in works], lan={"rate": 20 * MB})
    federation.run(until=20)
    assert federation.stations["s0"].outcome.ended_s["p1"] - 10 < 1.2 * 5
