"""Files that lie in several stores."""

import pytest

from tests.system.lab import PROCESS, until

EACH = ["--attempts", 1, "--each", "--", "sh", "-c", PROCESS, "sh", "{}"]
# Notes the store of each read. A file NAME.down takes a store down, and FILE.bad spoils a replica.
FETCH = """[ -e "$0.$1.down" ] && exit 75
[ -e "$2.stalled" ] && sleep 1000
[ -e "$2.bad" ] && { echo "unreadable tape" >&2; exit 1; }
echo "$1 ${2##*/}" >> "$HOME/read"; cp "$2" "$3"
"""


@pytest.fixture
def site(lab):
    """The dearer store is listed first, and a replica that no store reaches before that."""
    fetch, rows, sections = lab / lab.script("fetch", FETCH), [], ""
    for store, cost in (("dear", 5), ("cheap", 1)):
        rows += [f"{path.name},{path}\n" for path in lab.files(6, store)]
        command = f'["{fetch}", "{store}", "{{source}}", "{{dest}}"]'
        sections += f'[stores.{store}]\nkind = "command"\nroot = "{store}"\ncost = {cost}\nfetch = {command}\n'
    (lab / "files.csv").write_text("lfn,path\nf0000,root://elsewhere.example//f0000\n" + "".join(rows))
    return lab.configure(cached_files=3, extra=sections).start()


def stores_read(lab):
    return [line.split()[0] for line in sorted(lab.lines("read"), key=lambda line: line.split()[1])]


def test_a_cached_copy_then_the_cheapest_then_the_next(site):
    site.run("samrm", "cache", "pin", "dear/V0/f0005", "--wait")
    for replica in ("cheap/V0/f0001", "cheap/V0/f0002", "dear/V0/f0002"):
        (site / f"{replica}.bad").touch()
    ended = site.submit("--wait", *EACH, code=1)
    (failure,) = ended["failures"]
    assert "unreadable tape (the last of 2 replicas)" in failure["error"]
    assert stores_read(site) == ["cheap", "dear", "cheap", "cheap", "dear"]
    (site / "cheap/V0/f0002.bad").unlink()
    site.samrm("recover", ended["project"], "--wait")
    assert site.lines() == [f"f{number:04}" for number in range(6)]


def test_a_store_that_is_down_is_left_for_another_also_after_a_restart(site):
    (site / "fetch.cheap.down").touch()
    project = site.submit(*EACH)["project"]
    until(lambda: "cheap is down" in site.why(project))
    site.kill_station()
    site.start().wait(project)
    assert stores_read(site) == ["dear"] * 6


def test_ordinary_disk_wins_and_replicas_that_differ_are_refused(site):
    (plain,) = site.files(1, "disk")
    (site / "one.csv").write_text(f"lfn,path\na,cheap/V0/f0000\na,{plain}\n")
    site.submit("--wait", *EACH, dataset="one.csv")
    assert (site.lines(), stores_read(site)) == (["f0000"], [])
    (site / "dear/V0/f0000").write_text("other")
    (site / "two.csv").write_text("lfn,path\na,cheap/V0/f0000\na,dear/V0/f0000\n")
    assert "differ in size" in site.run("sam-submit", "--dataset", "two.csv", *EACH, code=1).stderr


def test_a_unit_goes_on_when_one_of_its_files_has_another_replica(site):
    (site / "cheap/V0/f0000.bad").touch()
    (site / "unit.csv").write_text("lfn,path\na,cheap/V0/f0000\na,dear/V0/f0000\nb,cheap/V0/f0001\n")
    assert site.submit("--wait", "--whole", "--", "true", dataset="unit.csv")["files"]["done"] == 2


def test_a_bad_or_vanished_replica_on_ordinary_disk_is_passed_over(site):
    short, gone = site.files(2, "disk")
    short.write_text("f0000\n")
    rows = f"a,{short},1000\na,cheap/V0/f0000,1000\nb,{gone},\nb,cheap/V0/f0001,\n"
    (site / "two.csv").write_text(f"lfn,path,size\n{rows}")
    site.run("samrm", "dataset", "define", "named", "two.csv")
    gone.unlink()
    site.submit("--wait", *EACH, dataset="named")
    assert stores_read(site) == ["cheap", "cheap"]


def test_a_stalled_recall_does_not_block_a_replica_that_is_cached_meanwhile(site):
    """Pitfall 15."""
    (site / "cheap/V0/f0000.stalled").touch()
    project = site.submit("--first", 1, *EACH)["project"]
    site.run("samrm", "cache", "pin", "dear/V0/f0000", "--wait")
    site.wait(project)


def test_a_store_can_be_taken_out_of_the_file_while_other_replicas_remain(site):
    project = site.submit("--hold", *EACH)["project"]
    site.kill_station()
    (site / "station.toml").write_text((site / "station.toml").read_text().partition("[stores.cheap]")[0])
    site.start().samrm("resume", project)
    site.wait(project)
    assert stores_read(site) == ["dear"] * 6
