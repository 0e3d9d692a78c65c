"""Several real stations, and the choice between them."""

import contextlib
import json
import subprocess
from collections import Counter

import pytest

from tests.cluster.base import until
from tests.system.lab import PROCESS
from tests.system.stations import Site

EACH = ("--each", "--", "sh", "-c", PROCESS, "sh", "{}")


@pytest.fixture
def site(lab):
    with contextlib.closing(Site(lab)) as made:
        yield made


def ranking(lab, *options, program=EACH, **how):
    return {entry["station"]: entry for entry in lab.submit("--dry-run", *options, *program, **how)["stations"]}


def removed(entries):
    return {name: entry["requirement"] for name, entry in entries.items()}


def test_work_goes_to_its_data_and_later_commands_follow_it(site, lab):
    lab.files(1, "disk")
    lab.files(6, volumes=2)
    site.add("north").add("south-2").start()
    asking = lab.script("ask", f'#SAM --station south-2\n{PROCESS}\n"$SAMRM" status --json "$SAM_PROJECT" > seen')
    lab.submit("--station", "north", "--wait", "--each", asking, "{}", dataset="disk")
    first = lab.submit("--jobs", 1, "--wait", "--each", asking, "{}")
    assert (first["project"], first["station"]) == ("ask-1@south-2", "south-2")
    assert json.loads((lab / "seen").read_text())["project"] == "ask-1@south-2"
    assert "ask-1@north or ask-1@south-2" in lab.run("samrm", "status", "ask-1", code=1).stderr

    lab.submit("--station", "north", "--wait", *EACH, dataset="disk")
    ranked = ranking(lab)
    assert [(name, entry["on_disk_fraction"]) for name, entry in ranked.items()] == [("south-2", 1), ("north", 0)]
    assert "the program is taken to be as fast as in sh-2@north" in ranked["south-2"]["forecast"]["caveats"]
    assert "1 south-2  ends in" in lab.run("sam-submit", "--dry-run", "--dataset", "files.csv", *EACH).stdout

    name = lab.submit("--hold", "--each", "--", "false")["project"]
    assert name == "false-2@south-2" and f"samrm resume {name} goes on" in lab.why("2@south-2")
    assert lab.samrm("cancel", "false-2")["state"] == "cancelled"
    lab.run("samrm", "recover", name, "--wait", "--", "echo", "mended")
    assert lab.run("samrm", "logs", name).stdout.count("mended") >= 6
    overview = lab.samrm("status")
    assert [p["project"] for p in overview["projects"]] == ["ask-1@north", "sh-2@north", "ask-1@south-2", name]
    assert [station["stores"]["tape"]["reads"] for station in overview["stations"].values()] == [0, 6]


def test_each_station_that_is_left_out_has_its_requirement(site, lab):
    lab.files(2)
    site.add("small", cache=10).add("blind", root="other").add("off").add("daq", 'modes = ["daq"]')
    site.add("cms", 'groups = ["cms"]').add("broken", extra="[nonsense]")
    site.add("far", batch='adapter = "slurm"\nenv.SLURM_CONF = "/dev/null"').add("sge", batch='adapter = "sge"')
    site.start("small", "far")
    job = ("--dialect", "slurm", "--constraint=fast", *EACH)
    expected = {"small": "cache", "blind": "files", "off": "station", "daq": "mode", "cms": "group"}
    expected |= {"broken": "configuration", "far": "batch system", "sge": "options"}
    assert removed(ranking(lab, program=job)) == expected
    told = lab.run("sam-submit", "--dataset", "files.csv", *job, code=1).stderr
    assert "no station qualifies" in told and all(f"\n  {n} ({what}): " in told for n, what in expected.items())
    assert "larger than the cache of 10 B" in told and "--constraint" in told
    assert removed(ranking(lab, "--station", "small", code=1)) == {"small": "cache"}
    assert "nearest valid one is 'small'" in lab.run("sam-submit", "--station", "smal", "--", "true", code=1).stderr


def test_the_sites_rules_and_the_users_rights(site, lab):
    paths = lab.files(2)
    rules = '[modes.daq]\npriority = 1\n[groups.cms]\nmembers = ["root"]'
    site.add("any", extra=rules).add("fast", 'preferred_modes = ["daq"]\ngroups = ["cms"]', extra=rules).start()
    lab.samrm("prestage", "files.csv", "--station", "any", "--wait")
    assert list(ranking(lab)) == ["any", "fast"]
    assert lab.submit("--mode", "daq", "--wait", *EACH)["station"] == "fast"
    (lab / "home").mkdir()
    (lab / "home").chmod(0o777)
    nobody = {"as_nobody": True, "env": lab.env | {"SAMRM_HOME": str(lab / "home")}}
    assert removed(ranking(lab, **nobody)) == {"any": None, "fast": "group"}
    assert removed(ranking(lab, "--mode", "daq", "--group", "cms", code=1, **nobody)) == {
        "any": "group",
        "fast": "group",
    }
    assert removed(ranking(lab, "--mode", "daq", code=1, **nobody))["any"] == "mode"
    paths[0].chmod(0o600)
    assert removed(ranking(lab, code=1, **nobody))["any"] == "permission"


def test_a_burst_spreads_and_the_agents_come_back(site, lab):
    lab.files(300, "disk")
    for name in "abc":
        site.add(name, 'patience = "60s"', extra="[groups.default]\nmax_slots = 1")
    site.start()
    words = ("--json", "--dataset", "disk", "--jobs", 1, "--each", "--", "sleep", 600)
    calls = [lab.spawn("sam-submit", *words, stdout=subprocess.PIPE) for _ in range(6)]
    names = [json.loads(call.communicate()[0])["project"] for call in calls]
    assert Counter(name.partition("@")[2] for name in names) == {"a": 2, "b": 2, "c": 2}
    for agent in lab.processes("agent"):
        agent.kill()
    until(lambda: not lab.processes("agent"))
    until(lambda: all(project["agent_alive"] for project in lab.samrm("status")["projects"]) and lab.processes("agent"))
    assert lab.samrm("cancel", names[0])["state"] == "cancelled"


def test_a_hung_station_holds_up_nothing_and_hides_nothing(site, lab):
    lab.files(3)
    site.add("north").add("south").start()
    lab.run("samrm", "dataset", "define", "run", "files.csv")
    site.rule("north", 'patience = "0.3s"')
    with site.hung("north"):
        ran = lab.run("sam-submit", "--dataset", "run", "--hold", *EACH)
        assert "sh-1@south: 3 files" in ran.stdout and "north was passed over: no answer came" in ran.stderr
        assert "if you mean sh-1@south" in lab.run("samrm", "cancel", "sh-1", code=1).stderr
        assert lab.status("sh-1")["state"] == "paused" and "error" in lab.samrm("status")["stations"]["north"]
        lab.run("samrm", "dataset", "define", "run", "tape/V0/f000[01]")
    site.rule("north", "")
    assert lab.submit("--station", "north", "--wait", *EACH, dataset="run")["files"]["done"] == 2
    site.stop("south")
    assert "latest definition" in lab.run("sam-submit", "--dataset", "run", *EACH, code=1).stderr


def test_pins_and_the_cache_commands_span_the_stations(site, lab):
    lab.files(4)
    site.add("tiny", cache=2000).add("north").add("south").start()
    assert lab.samrm("prestage", "files.csv", "--wait")["project"] == "prestage-1@north"  # the first has no room
    lab.samrm("prestage", "files.csv", "--first", 1, "--for", 0, "--station", "south", "--wait")
    listed = json.loads(lab.run("samrm", "cache", "list", "--json", "tape/V0/f0000").stdout)["files"]
    assert [(file["station"], file["projects"]) for file in listed] == [("north", ["prestage-1@north"]), ("south", [])]
    described = json.loads(lab.run("samrm", "dataset", "describe", "--json", "files.csv").stdout)["stations"]
    assert [found["files_on_disk"] for found in described.values()] == [0, 4, 1]
    listing = (lab / "files.txt").read_text()
    assert lab.submit("--on-disk", "--wait", *EACH, dataset="/dev/stdin", input=listing)["files"]["done"] == 4
    assert "Evicted 1 file" in lab.run("samrm", "cache", "evict", "--all").stdout


def test_forecasts_are_corrected_also_after_a_restart(site, lab):
    lab.files(2, "disk")
    site.add("north").start()
    job = ("--each", "--", "true")
    for _ in range(2):  # the first forecast is a guess, and teaches nothing
        lab.submit("--wait", *job, dataset="disk")
    site.stop("north")
    site.start()
    forecast = ranking(lab, program=job, dataset="disk")["north"]["forecast"]
    assert forecast["queue_s"] > 0 and "comparing 1 earlier" in forecast["caveats"][-1]


def test_a_station_behind_a_brokers_slow_link_comes_last(site, lab):
    lab.files(400)
    (lab / "broker.toml").write_text('[broker]\nstate_dir = "broker"\n[resources.wan]\nrate = "1kB/s"\n')
    broker = lab.spawn("samrm", "broker", "run", "--config", "broker.toml", stderr=subprocess.DEVNULL)
    site.add("far", own=f'broker = "{lab / "broker"}"', extra='uses = ["wan"]').add("near").start()
    until(lambda: ranking(lab)["far"]["forecast"]["reading_s"] == 400)
    assert list(ranking(lab)) == ["near", "far"]
    broker.terminate()
    broker.wait()


def test_a_personal_file_may_list_its_own_station_beside_the_sites(site, lab):
    lab.files(2, "disk")
    site.add("north").start()
    personal = lab / ".config/samrm/station.toml"
    personal.parent.mkdir(parents=True)
    listing = '[stations.north]\nconfig = "~/north/station.toml"\n[stations.mine]\nconfig = "station.toml"\n'
    personal.write_text(f'{listing}preferred_groups = ["default"]\n[batch.here]\nadapter = "local"\n')
    del lab.env["SAMRM_CONFIG"]
    assert lab.submit("--wait", *EACH, dataset="disk")["project"] == "sh-1@mine"
    assert lab.submit("--station", "north", "--wait", *EACH, dataset="disk")["project"] == "sh-1@north"
    assert [project["station"] for project in lab.samrm("status")["projects"]] == ["north", "mine"]


def test_real_slurm_refuses_a_job_and_the_next_station_takes_it(slurm_lab):
    lab = slurm_lab
    lab.files(2)
    with contextlib.closing(Site(lab)) as site:
        site.add("farm", batch=lab.cluster.section).add("here").start()
        last = int(lab.run("sbatch", "--parsable", "--hold", "--wrap", "true").stdout)
        logs = [lab / f"slurm-{number}.out" for number in range(last + 1, last + 20)]
        for log in logs:
            log.write_text("another cluster's\n")
        assert lab.submit("--wait", "--each", "--", "echo", "ours")["station"] == "farm"
        assert all(log.read_text().startswith("another cluster's") for log in logs)
        assert "".join(log.read_text() for log in logs).count("ours") == 2
        ran = lab.run("sam-submit", "--dataset", "files.csv", "--partition=none", "--wait", *EACH)
        assert "@here" in ran.stdout and "farm was passed over" in ran.stderr and "partition" in ran.stderr
        assert removed(ranking(lab, "--parsable")) == {"farm": None, "here": "job ids"}
        site.stop("farm")
        plain = json.loads(lab.run("sam-submit", "--json", "--", "true").stdout)
        assert (plain["project"], plain["station"]) == (None, "farm") and plain["job"].isdigit()
