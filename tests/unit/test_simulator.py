"""The policy on whole sites. The yardstick's auditor checks that every trace is physically possible."""

import json
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.yardstick.audit import audit
from benchmarks.yardstick.workloads import BATCH, LIBRARY
from samrm_bs import wire
from samrm_bs.policy.shares import Account, apportion
from samrm_bs.simulator.site import VirtualSite
from samrm_bs.simulator.workload import Workload, check

GB = 10**9


class Site:
    def __init__(self, slots=20, drives=4, cache=10**6, batch=None, **rules):
        self.work = {
            "library": LIBRARY | {"drives": drives},
            "batch": BATCH | {"slots": slots} | (batch or {}),
            "cache_bytes": cache * GB,
            "shares": {"a": 1, "b": 1, "c": 1},
            "files": [],
            "projects": [],
        } | rules

    def add(self, name, files, seconds, tapes=0, like=None, **facts):
        """With no tapes, the files lie on disk."""
        names = [f"{like or name}/{n}" for n in range(files)]
        if not like:
            self.work["files"] += [
                {
                    "name": file,
                    "bytes": GB,
                    "volume": f"{name}{n % tapes}" if tapes else None,
                    "position": n // (tapes or 1),
                }
                for n, file in enumerate(names)
            ]
        project = {"name": name, "group": "a", "arrival_s": 0, "files": names, "cpu_s": [seconds] * files}
        self.work["projects"].append(project | facts)

    def run(self):
        work = wire.typed(self.work, Workload)
        check(work)
        self.outcome = VirtualSite(work).run()
        self.ended = self.outcome.ended_s
        return self

    def slot_shares(self, since=0.0, until=None):
        """Return the part of our slot time that went to each first letter of a project's name."""
        until, used = until or 0.9 * min(self.last_ends()), Counter()
        for job in self.outcome.jobs:
            used[job.project[0]] += max(0, min(job.end_s, until) - max(job.start_s, since))
        return {name: seconds / used.total() for name, seconds in used.items()}

    def read_shares(self):
        until = 0.9 * min(self.last_ends())
        reads = Counter(read.file[0] for read in self.outcome.reads if read.staged_s < until)
        return {name: count / reads.total() for name, count in reads.items()}

    def last_ends(self):
        return [
            max(end for name, end in self.ended.items() if name[0] == first) for first in {n[0] for n in self.ended}
        ]

    def peak(self, spans):
        level, top = 0, 0
        for _, step in sorted(edge for start, end in spans for edge in ((start, 1), (end - 0.01, -1))):
            level += step
            top = max(top, level)
        return top


@settings(max_examples=60)
@given(st.integers(0, 10**9))
def test_every_trace_is_possible_and_every_project_ends(seed):
    rng = random.Random(seed)
    limits = {"max_slots": 2, "min_drives": 1, "max_drives": 1, "max_cache": 5 * GB}
    batch = {"dispatch_s": rng.choice([0, 30]), "startup_s": rng.choice([0, 30])}
    batch["outsiders"] = rng.choice([None, {"jobs": 40, "seconds": 300}])
    site = Site(rng.randint(1, 30), rng.randint(1, 5), 30, batch, groups={"b": limits}, modes={"now": {"priority": 1}})
    site.work["volumes_known"] = rng.random() < 0.8
    site.work["library"] |= {"failure_rate": rng.choice([0, 0.3]), "outages": rng.choice([[], [[100, 9000]]])}
    for number in range(rng.randint(1, 7)):
        is_whole = rng.random() < 0.4  # each needs most of the cache
        site.add(
            f"p{number}",
            rng.randint(20, 30) if is_whole or number else 30,
            rng.choice([0, 1, 100, 3000]),
            rng.randint(1, 9),
            like="p0" if number and rng.random() < 0.4 and len(site.work["projects"][0]["files"]) == 30 else None,
            unit_files=30 if is_whole else rng.choice([1, 1, 2]),
            arrival_s=rng.choice([0, rng.uniform(0, 5000)]),
            group=rng.choice("abc"),
            mode=rng.choice(["default", "default", "now"]),
            jobs=rng.choice([1, 4, 1000]),
        )
    site.add("last", 1, 1, 1)
    outcome = site.run().outcome
    site.work["shares"] = {"a": 1}
    assert audit(site.work, msgspec.to_builtins(outcome.reads + outcome.jobs))["over_bound"] > 0.99


@given(
    st.floats(0, 500), st.lists(st.tuples(st.integers(1, 9), st.integers(0, 2), st.integers(0, 99), st.integers(0, 9)))
)
def test_the_allocator_wastes_nothing_and_respects_demand_guarantee_and_priority(total, claims):
    accounts = [
        Account("", weight, priority, demand=demand, least=min(least, demand))
        for weight, priority, demand, least in claims
    ]
    amounts = dict(zip(accounts, apportion(total, accounts, lambda account: account.weight), strict=True))
    assert sum(amounts.values()) == pytest.approx(min(total, sum(account.demand for account in accounts)), abs=1e-6)
    for account, amount in amounts.items():
        assert amount <= account.demand + 1e-6
        assert amount >= account.least - 1e-6 or total < sum(other.least for other in accounts)
        for other in (o for o in accounts if amounts[o] > o.least + 1e-6 and amount < account.demand - 1e-6):
            assert (other.priority, -amounts[other] / other.weight + 1e-6) >= (
                account.priority,
                -amount / account.weight,
            )


@pytest.mark.parametrize("outsiders", [None, {"jobs": 60, "seconds": 2000}], ids=["alone", "among outsiders"])
def test_groups_get_their_share_of_slots_however_they_split_their_work(outsiders):
    site = Site(50, batch={"outsiders": outsiders}, shares={"a": 6, "b": 3, "c": 1})
    site.add("a", 6000, 500)
    site.add("b", 3000, 500, group="b")
    for number in range(20):
        site.add(f"c{number}", 50, 500, group="c")
    assert site.run().slot_shares() == pytest.approx({"a": 0.6, "b": 0.3, "c": 0.1}, abs=0.03)


def test_users_share_equally_and_modes_by_weight():
    site = Site(40, modes={"production": {"weight": 3}})
    site.add("p", 3000, 300, mode="production")
    site.add("x", 500, 300, user="x")
    for number in range(5):
        site.add(f"y{number}", 100, 300, user="y")
    assert site.run().slot_shares() == pytest.approx({"p": 0.75, "x": 0.125, "y": 0.125}, abs=0.03)


def test_one_slot_goes_round():
    site = Site(1, shares={"a": 2, "b": 1})
    site.add("a", 1200, 100)
    site.add("b", 600, 100, group="b")
    assert site.run().slot_shares()["a"] == pytest.approx(2 / 3, abs=0.05)


def test_an_idle_share_is_lent_and_comes_back_without_a_grudge():
    site = Site(40)
    site.add("a", 8000, 200)
    site.add("b", 3000, 200, group="b", arrival_s=10_000)
    site.run()
    assert site.peak((job.start_s, job.end_s) for job in site.outcome.jobs if job.start_s < 10_000) == 40
    assert site.slot_shares(11_000, 25_000)["a"] == pytest.approx(0.5, abs=0.04)


def test_a_guarantee_holds_against_priority_and_a_cap_on_an_idle_site():
    site = Site(20, groups={"b": {"min_slots": 5}, "c": {"max_slots": 3}}, modes={"now": {"priority": 1}})
    site.add("a", 1500, 300, mode="now")
    site.add("b", 600, 300, group="b")
    site.add("c", 100, 300, group="c")
    assert site.run().slot_shares(2000, 25_000) == pytest.approx({"a": 0.75, "b": 0.25, "c": 0}, abs=0.03)
    assert site.peak((job.start_s, job.end_s) for job in site.outcome.jobs if job.project == "c") == 3


@pytest.mark.parametrize("drives", [1, 6])
def test_groups_get_their_share_of_drive_time(drives):
    site = Site(400, drives, shares={"a": 3, "b": 1})
    site.add("a", 9000, 1, tapes=60)
    for number in range(10):
        site.add(f"b{number}", 300, 1, tapes=2, group="b")
    assert site.run().read_shares()["a"] == pytest.approx(0.75, abs=0.05)


def test_a_shared_read_is_charged_to_both_groups():
    site = Site(400, 3)
    site.add("a", 6000, 1, tapes=60)
    site.add("b", 6000, 1, like="a", group="b")
    site.add("c", 3000, 1, tapes=30, group="c")
    assert site.run().read_shares()["a"] == pytest.approx(2 / 3, abs=0.05)


def held_bytes(site, first, since, until):
    """Return the mean number of files that were requested for a project and not yet used by it."""
    used = {name: start for job in site.outcome.jobs for name, start in job.runs}
    reads = (read for read in site.outcome.reads if read.file[0] == first)
    return sum(max(0, min(used[r.file], until) - max(r.requested_s, since)) for r in reads) / (until - since)


def test_groups_get_their_share_of_a_short_cache_and_keep_to_their_caps():
    site = Site(400, 8, 400, shares={"a": 3, "b": 1, "c": 1}, groups={"c": {"max_cache": 20 * GB, "max_drives": 1}})
    for name in "abc":
        site.add(name, 1500, 200, tapes=3, group=name, jobs=4)
    site.run()
    a, b, c = (held_bytes(site, name, 10_000, 50_000) for name in "abc")
    assert a / (a + b) == pytest.approx(0.75, abs=0.06)
    assert 5 < c <= 20


def test_an_urgent_project_gets_the_next_drive_space_and_slot():
    def urgent_turnaround(bulk):
        site = Site(40, 4, 200, modes={"now": {"priority": 1}})
        for number in range(bulk):
            site.add(f"b{number}", 1000, 150, tapes=2, group="abc"[number % 3])
        site.add("urgent", 400, 100, tapes=4, mode="now", arrival_s=5000)
        return site.run().ended["urgent"] - 5000

    assert urgent_turnaround(bulk=6) < urgent_turnaround(bulk=0) + 500


def test_small_projects_get_through_and_a_large_one_is_not_starved():
    site = Site(20)
    site.add("large", 2000, 100)
    for number in range(160):  # together they could fill the slots to the end
        site.add(f"s{number}", 200, 100, arrival_s=1000 * number)
    site.run()
    assert site.ended["s3"] - 3000 < 3000
    assert site.ended["large"] < 150_000


def test_the_last_files_go_to_the_fast_nodes():
    site = Site(40, batch={"speeds": [1, 4]})
    site.add("a", 230, 2000, jobs=40)
    assert site.run().ended["a"] < 1.1 * (60 + 230 * 2000 / 100)


def simulate(folder, work, *words):
    (folder / "work.json").write_text(json.dumps(work))
    command = [Path(sys.executable).with_name("samrm"), "simulate", "work.json", *words]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True)


def test_the_command_writes_a_trace_and_a_plot_and_answers_what_if(tmp_path):
    site = Site(drives=1, shares={"a": 1})
    site.add("a", 200, 5, tapes=8)
    assert "8 mounts" in simulate(tmp_path, site.work, "--trace", "trace", "--plot", "plot.svg").stdout
    audited = audit(site.work, [json.loads(line) for line in (tmp_path / "trace").read_text().splitlines()])
    assert "<svg" in (tmp_path / "plot.svg").read_text()
    faster = json.loads(simulate(tmp_path, site.work, "--drives", "4", "--json").stdout)
    assert faster["makespan_s"] < audited["makespan_s"] / 2


@pytest.mark.parametrize(
    ("spoil", "field"),
    [
        (lambda work: work["library"].update(drives=0), "`library.drives`"),
        (lambda work: work["batch"].pop("slots"), "`slots`"),
        (lambda work: work["files"][1].update(bytes="big"), "`files[1].bytes`"),
        (lambda work: work["projects"][0]["cpu_s"].pop(), "`projects[0].cpu_s`"),
        (lambda work: work["projects"][0].update(group="z"), "`projects[0].group`"),
        (lambda work: work["files"].pop(), "`projects[0].files`"),
        (lambda work: work.update(cache_bytes=5), "`cache_bytes`"),
        (lambda work: work.update(volume_known=False), "`volume_known`"),
    ],
)
def test_a_malformed_workload_is_refused_by_field(tmp_path, spoil, field):
    site = Site()
    site.add("a", 3, 5, tapes=1)
    spoil(site.work)
    ran = simulate(tmp_path, site.work)
    assert (ran.returncode, ran.stderr.count("\n")) == (1, 1)
    assert field in ran.stderr


def test_caps_hold_however_a_group_spreads_its_work():
    site = Site(100, 4, groups={"a": {"max_slots": 10}, "b": {"max_drives": 1}, "c": {"max_cache": 20 * GB}})
    for number in range(4):
        site.add(f"a{number}", 200, 100, user=f"user{number}", arrival_s=500 * number)
        site.add(f"c{number}", 20, 300, tapes=1, unit_files=10, group="c", arrival_s=50 * number)
    site.add("b", 100, 1, tapes=5, unit_files=100, group="b")
    outcome = site.run().outcome
    assert site.peak((job.start_s, job.end_s) for job in outcome.jobs if job.project[0] == "a") == 10
    assert min(job.start_s for job in outcome.jobs if job.project == "a1") < 1500
    tapes = [[read for read in outcome.reads if read.file in {f"b/{n}" for n in range(t, 100, 5)}] for t in range(5)]
    assert site.peak((reads[0].requested_s, max(read.staged_s for read in reads)) for reads in tapes) == 1
    used = {name: start for job in outcome.jobs for name, start in job.runs}
    assert site.peak((read.requested_s, used[read.file]) for read in outcome.reads if read.file[0] == "c") == 20


def test_a_library_that_takes_no_time():
    site = Site(drives=1)
    site.add("a", 30, 1, tapes=10)
    site.work["library"] |= dict.fromkeys(("mount_s", "unmount_s", "seek_min_s", "seek_full_s"), 0)
    site.work["files"] = [file | {"bytes": 0} for file in site.work["files"]]
    assert len(site.run().outcome.reads) == 30
