"""The command adapter's section. Its examples for other systems can only be loaded here."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.adapters.command import _filled
from samrm_bs.batch.choice import new_adapter
from samrm_bs.batch.interface import Refused
from samrm_bs.config import load_config
from samrm_bs.errors import SamError
from tests.unit.test_jobspec import understand

EXAMPLES = Path(__file__).parents[2] / "examples/command"


def adapter(path):
    (settings,) = load_config(str(path)).batch.values()
    return new_adapter(settings, os.environ, "/nonexistent")


@pytest.mark.parametrize("name", ["slurm", "loadleveler", "moab"])
def test_the_examples_take_what_they_have_placeholders_for_and_refuse_the_rest(name):
    example = adapter(EXAMPLES / f"{name}.toml")
    assert example.review(understand("#SBATCH -p short -c 4 --mem=2G -t 10").spec) == []
    for option in ("--gres=gpu:2", "--qos=high", "--dependency=after:7"):
        with pytest.raises(SamError, match=f"'{option}' cannot be translated"):
            example.review(understand(f"#SBATCH {option}").spec)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("{queue}", "{queu}", r"no placeholder \{queu\}; the nearest valid one is 'queue'"),
        ('"--hold{held}", ', "", "would start without data"),
        ("(?P<tag>", "(?P<name>", "groups id, tag and state"),
        ("'^([0-9]+)$'", "'(['", "submitted is not a regular expression"),
        ("own_id", "ownid", "unknown key 'ownid'"),
    ],
)
def test_a_faulty_section_is_refused(tmp_path, old, new, cause):
    (tmp_path / "station.toml").write_text((EXAMPLES / "slurm.toml").read_text().replace(old, new))
    with pytest.raises(SamError, match=cause):
        adapter(tmp_path / "station.toml")


@given(st.text(min_size=1))
def test_a_value_is_a_word_of_its_own_or_plain(value):
    try:
        (line,) = _filled(["# @ class = {queue}"], {"queue": value}, is_code=True)
    except Refused:
        assert value.startswith("-") or _filled(["-q", "{queue}"], {"queue": value}) == ["-q", value]
    else:
        assert line.split() == ["#", "@", "class", "=", value] and not set(value) & set("$`;'\"\\(&|<>")
