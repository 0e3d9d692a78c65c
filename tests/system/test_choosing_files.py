"""Choosing, naming and describing datasets."""

import json

import pytest

RECORD = ["--wait", "--each", "--", "sh", "-c", 'basename "$SAM_FILE" >> processed']


def test_a_defined_name_is_frozen(lab):
    lab.files(3, "disk")
    lab.run("samrm", "dataset", "define", "run1", "disk")
    (lab / "disk" / "late").touch()
    assert lab.run("samrm", "dataset", "list").stdout == "run1: 3 files\n"
    assert lab.submit("--wait", "--each", "--", "true", dataset="run1")["files"]["done"] == 3


@pytest.mark.parametrize(
    ("dataset", "options", "numbers"),
    [
        ("tape/**/f001[0-2]", [], [10, 11, 12]),
        ("tape", ["--first", 2], [0, 1]),
        ("tape", ["--fraction", "20%"], [0, 5, 10, 15]),
        ("tape", ["--fraction", "0.2", "--first", 3], [0, 5, 10]),
        ("tape", ["--fraction", "0.001"], [0]),
    ],
)
def test_only_the_chosen_part_is_read_and_run(lab, dataset, options, numbers):
    lab.configure().start()
    lab.files(20, volumes=1)
    lab.submit(*options, *RECORD, dataset=dataset)
    assert lab.lines() == [f"f{number:04}" for number in numbers]
    assert len(lab.reads()) == len(numbers)


def test_a_pattern_that_matches_nothing_is_refused(lab):
    assert "matches none" in lab.run("sam-submit", "--dataset", "*.root", *RECORD, code=1).stderr


def test_a_catalogue_defines_a_name_unless_it_fails(lab):
    lab.files(3, "disk")
    lab.run("samrm", "dataset", "define", "run1", "--command", "find disk -type f")
    for command, cause in [
        ("sh -c 'find disk -type f | head -1; exit 3'", "exit code 3"),
        ("no-such-catalogue", "no-such-catalogue"),
        ("true", "is empty"),
        ("echo 'open", "quotation"),
    ]:
        assert cause in lab.run("samrm", "dataset", "define", "run1", "--command", command, code=1).stderr
    assert lab.submit(*RECORD, dataset="run1")["files"]["done"] == 3


def test_a_description_counts_by_store_and_recalls_nothing(lab):
    lab.configure().start()
    taped = lab.files(4)
    (lab / "plain").write_text("12345")
    rows = "".join(f"{path},{path.parent.name}\n" for path in taped)
    (lab / "both.csv").write_text(f"path,volume\n{rows}plain,\n")
    store, disk = json.loads(lab.run("samrm", "dataset", "describe", "--json", "both.csv").stdout)["places"]
    assert (store["files"], store["bytes"]) == (4, sum(path.stat().st_size for path in taped))
    assert store["tapes"] == len({path.parent for path in taped})
    assert (disk["store"], disk["files"], disk["bytes"]) == (None, 1, 5)
    assert "  ordinary disk: 1 file, 5 B\n" in lab.run("samrm", "dataset", "describe", "both.csv").stdout
    assert not lab.reads()
