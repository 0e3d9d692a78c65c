import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.policy import messages as m
from samrm_bs.policy.engine import Policy
from samrm_bs.policy.rules import Bounds, GroupRule, ModeRule, Rules
from tests.unit.virtual_site import VirtualSite


def tape_files(count, volumes, prefix="f", seed=0):
    files = [m.FileFacts(f"{prefix}{i}", 1, "tape", f"{prefix}V{i % volumes}", i) for i in range(count)]
    random.Random(seed).shuffle(files)
    return files


def singly(files):
    return [[file] for file in files]


@given(st.integers(0, 10**9))
def test_every_unit_ends_once_on_any_site(seed):
    """The virtual site asserts the invariants of cache, drives and pins at each action."""
    rng = random.Random(seed)
    capacity, volumes = rng.randint(20, 200), [None, *"ABCDEF"][: rng.randint(1, 7)]
    files = [m.FileFacts(f"f{i}", rng.randint(0, 6), "tape", rng.choice(volumes), i) for i in range(60)]
    bounds = {"slots": Bounds(1, 3), "cache": Bounds(0, capacity / 3), "drives": Bounds(0, 1)}
    rules = {"groups": {"bound": GroupRule(3, bounds)}, "modes": {"urgent": ModeRule(priority=1)}}
    if staging := rng.choice([None, rng.randint(20, 200)]):
        for file in rng.sample(files, 30):
            file.store, file.volume = "far", f"far {file.volume}"
    site = VirtualSite(capacity, rng.randint(1, 4), seed, fault_rate=rng.choice([0, 0.1]), staging=staging, **rules)
    site.bad_files = {file.key for file in rng.sample(files[10:], rng.choice([0, 3]))}
    expected = set()
    for project in range(rng.randint(1, 5)):
        shared = rng.sample(files[:10], rng.choice([0, 0, 1, 2]))
        chosen, width = rng.sample(files[10:], rng.randint(1, 50)), rng.choice([1, 1, 2, 50])
        units = [chosen[i : i + width] for i in range(0, len(chosen), width)] + [[]] * rng.choice([0, 2])
        for unit in units:
            while any(
                sum(f.size for f in [*unit, *shared] if f.store == s) > most for s, most in site.capacities.items()
            ):
                unit.pop()
        arrival = rng.uniform(0, 500)
        owner = (rng.choice(["plain", "plain", "urgent"]), rng.choice(["free", "bound"]), rng.choice("ab"))
        site.add(project, units, rng.randint(1, 8), rng.choice([0.01, 5, 300]), shared, arrival, owner=owner)
        if rng.random() < 0.3:
            site.pause(project, arrival + rng.uniform(0, 300), rng.uniform(1, 2000))
        expected |= {(project, index) for index in range(len(units))}
    for project in range(10, 10 + rng.choice([0, 0, 2])):
        site.pin(project, rng.sample(files, rng.randint(1, 30)), rng.uniform(0, 500), rng.uniform(1, 2000))
    copied = sorted(key for key, file in site.facts.items() if file.store == "tape")
    for _ in range(rng.choice([0, 1, 20])):
        site.peer_holds(rng.sample(copied, rng.randint(0, len(copied))), rng.uniform(0, 1000))
    site.run()
    assert set(site.done) | site.abandoned == expected
    assert set(site.done.values()) <= {1}
    assert not site.policy.projects
    disks = site.policy.cache.disks
    assert sum(d.used for d in disks) == sum(d.spare_bytes for d in disks) == sum(site.space.values())
    assert set(site.policy.cache.files) == site.on_disk
    for volume in (volume for store in site.policy.cache.stores.values() for volume in store.volumes.values()):
        assert not any(
            (volume.backlog, volume.reserved, volume.wanted_files, volume.wanted_bytes, volume.pending_bytes)
        )


@pytest.mark.parametrize("drives", [1, 2, 4])
@pytest.mark.parametrize("volumes", [3, 10, 30])
@pytest.mark.parametrize("seconds", [0.1, 15, 500])
def test_each_tape_is_mounted_once(drives, volumes, seconds):
    site = VirtualSite(40, drives)
    site.add(1, singly(tape_files(300, volumes)), jobs=8, seconds=seconds)
    site.run()
    assert len(site.done) == 300
    assert site.mounts == volumes


def test_one_read_serves_every_project():
    site = VirtualSite(20, 2)
    for project, seconds in enumerate([1, 10, 30]):
        site.add(project, singly(tape_files(100, 5, seed=project)), seconds=seconds)
    site.run()
    assert len(site.done) == 300
    assert set(site.reads.values()) == {1}


def test_files_that_a_peer_holds_need_no_drive_and_leave_the_tapes_speeds_alone():
    site, files = VirtualSite(40, 1), tape_files(100, 5)
    site.tell(m.DrivesPermitted("tape", frozenset(), 1))
    site.add(1, singly(files))
    site.peer_holds([file.key for file in files], at=100)
    site.run()
    assert (len(site.done), site.mounts, set(site.from_peer.values())) == (100, 0, {1})
    assert site.policy.cache.stores["tape"].file_seconds.count == 0


def test_what_a_peer_loses_is_read_from_tape_with_one_mount_each():
    site, files = VirtualSite(40, 1), tape_files(200, 5)
    site.tell(m.DrivesPermitted("tape", frozenset(), 1))
    site.add(1, singly(files))
    site.peer_holds([file.key for file in files])
    site.peer_holds([], at=100)
    site.after(200, site.tell, m.DrivesPermitted("tape", None, 1))
    site.run()
    assert (len(site.done), site.abandoned) == (200, set())
    assert site.from_peer and site.reads and set((site.from_peer + site.reads).values()) == {1}
    assert site.mounts == len({site.facts[key].volume for key in site.reads})


def test_jobs_do_not_sit_out_a_mount():
    site = VirtualSite(40, 1, mount=600)
    site.add(1, singly(tape_files(300, 10)), jobs=8, seconds=10)
    site.run()
    assert site.idle_seconds < 0.1 * 300 * 10


def test_all_jobs_are_used_when_the_work_is_slow():
    site = VirtualSite(40, 2)
    site.add(1, singly(tape_files(300, 10)), jobs=8, seconds=500)
    assert site.run().finished_at[1] < 1.05 * 300 * 500 / 8


def test_an_unproven_program_gets_only_a_trial_of_the_dataset():
    site = VirtualSite(1000, 4)
    site.add(1, singly(tape_files(300, 10)), jobs=8, seconds=10_000)
    assert len(site.run(until=9000).reads) == 24


@pytest.mark.parametrize("files", ["a", "b"], ids=["same files", "other files"])
@pytest.mark.parametrize("jobs", [2, 100])
def test_a_project_whose_jobs_cannot_start_does_not_block_the_cache(files, jobs):
    site = VirtualSite(20, 1)
    site.add(1, singly(tape_files(100, 2, "a")), jobs=jobs, jobs_start_at=20_000)
    site.add(2, singly(tape_files(100, 2, files)), at=500)
    site.run()
    assert site.finished_at[2] < 1700 < site.finished_at[1]


def test_a_whole_dataset_job_gets_through_beside_a_long_stream():
    site = VirtualSite(40, 2)
    site.add(1, singly(tape_files(2000, 2, "a")), jobs=2, seconds=50)
    site.add(2, [tape_files(35, 3, "b")], jobs=1, at=300)
    site.run()
    assert site.finished_at[2] < site.finished_at[1] / 5


def test_a_job_is_allowed_by_the_event_that_stages_its_file():
    policy, file = Policy(Rules(10, {"tape": 1})), m.FileFacts("f", 1, "tape", "V")
    added = policy.handle(0, [m.ProjectAdded(1, 4), m.UnitsAdded(1, [m.UnitFacts(1, [file])])])
    assert added == [m.Fetch("tape", ["f"])]
    assert policy.handle(50, [m.FileStaged("f")]) == [m.Allow(1, 1)]


def test_after_its_first_unit_a_job_takes_none_that_it_has_no_time_for():
    policy = Policy(Rules(0, {}))
    policy.handle(0, [m.ProjectAdded(1, 2), m.UnitsAdded(1, [m.UnitFacts(i) for i in range(9)])])
    assert m.Assign(7, [0]) in policy.handle(1, [m.JobStarted(7, 1), m.JobAsked(7, 150)])
    actions = policy.handle(101, [m.UnitEnded(7, 0, False, 100), m.JobAsked(7, 50)])
    assert m.Dismiss(7, "too little wall time is left for another file") in actions
    assert m.Assign(8, [1]) in policy.handle(102, [m.JobStarted(8, 1), m.JobAsked(8, 50)])


def test_files_do_not_wait_behind_a_job_that_is_stuck():
    policy = Policy(Rules(0, {}))
    policy.handle(0, [m.ProjectAdded(1, 1), m.UnitsAdded(1, [m.UnitFacts(i) for i in range(3)])])
    policy.handle(1, [m.JobStarted(7, 1), m.JobAsked(7)])
    assert policy.handle(1, [m.UnitEnded(7, 0, False, 0.001), m.JobAsked(7)]) == [m.Assign(7, [1])]
    assert policy.handle(1, [m.ProjectChanged(1, 4, False)]) == []
    assert policy.handle(10) == [m.Allow(1, 2)]


def test_drive_shares_hold_on_a_second_store():
    site = VirtualSite(1000, 1)
    site.policy = Policy(Rules(1000, {"idle": 1, "tape": 1}))
    for project, group in enumerate("ab"):
        site.add(project, singly(tape_files(1000, 50, group)), seconds=0.1, owner=("default", group))
    reads = [key[0] for key in site.run(until=3000).reads]
    assert reads.count("a") == pytest.approx(reads.count("b"), abs=40)


def test_a_full_cache_does_not_hold_up_a_staging_store():
    site = VirtualSite(5, 1, staging=50)
    site.add(1, singly(tape_files(100, 2, "a")), jobs_start_at=20_000)
    site.add(2, [[m.FileFacts(f"b{i}", 10, "far", "W", i)] for i in range(50)], at=500)
    assert site.run().finished_at[2] < 1000
