import contextlib
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs import config
from samrm_bs.errors import SamError
from samrm_bs.jobspec.options import OPTIONS
from samrm_bs.plugins import STORES, load, names
from samrm_bs.quantities import parse_duration, parse_size

CHECKOUT = Path(__file__).parents[2]
CACHE = '[cache]\npath = "c"\nsize = "1GB"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[staton]", "unknown key 'staton' at the top; the nearest valid one is 'station'"),
        ('[station]\nstatedir = "x"', "unknown key 'statedir' in [station]; the nearest valid one is 'state_dir'"),
        (CACHE + '[stores.t]\nkind = "command"\nfecth = []', "'fecth' in [stores.t]; the nearest valid one is 'fetch'"),
        (CACHE + '[stores.t]\nkind = "command"\nroot = "t"\nfetch = ["dmget", "{source}"]', "must name {dest}"),
        (CACHE + '[stores.t]\nkind = "emulated"\nroot = "."', "cache lies inside the root"),
        (CACHE + '[stores.t]\nkind = "floppy"', "installed are: command, copy, emulated"),
        ('[stores.t]\nkind = "emulated"\nroot = "t"', "needs a [cache]"),
        ('[cache]\nsize = "lots"', "'lots' is not a size"),
        ('[batch]\nadapter = "slurm"', "needs a name"),
        ('[batch.b]\nadapter = "local"\nmodel = "ii"', "has no model ii"),
        ('[station]\nlisten = "8480"', "HOST:PORT"),
        ('[station]\nlease = "0s"', "above zero"),
        ("[station", "not valid TOML"),
    ],
)
def test_a_bad_file_is_refused_by_name(text, cause, tmp_path):
    (tmp_path / "station.toml").write_text(text)
    with pytest.raises(SamError, match=re.escape(cause)):
        config.load_config(str(tmp_path / "station.toml"))


@pytest.mark.parametrize("path", sorted(CHECKOUT.glob("examples/*.toml")), ids=lambda path: path.name)
def test_the_examples_are_valid(path):
    assert config.load_config(str(path)).cache.size > 0


def test_the_manual_names_every_setting_and_option():
    shapes = [config.StationSettings, config.BatchSettings, config.CacheSettings, config.HookSettings]
    shapes += [config.GroupSettings, config.ModeSettings]
    keys = {
        key
        for shape in (*shapes, *(load(STORES, kind).Settings for kind in names(STORES)))
        for key in shape.__struct_fields__
    } - {"own"}
    manual = "".join(page.read_text() for page in CHECKOUT.glob("docs/*.md"))
    assert {key for key in keys if f"`{key}`" not in manual} == set()
    assert {flag for flag in OPTIONS if f"`{flag}" not in (CHECKOUT / "docs/submitting.md").read_text()} == set()


@given(st.integers(0, 10**6))
def test_sizes_are_exact(number):
    assert parse_size(f"{number}.5 tb") == number * 10**12 + 5 * 10**11
    assert parse_size(f"{number}GiB") == number << 30
    assert parse_duration(f"{number}m") == 60 * number


@given(st.text("0159. kKiBbsmh-") | st.text())
def test_any_text_is_a_quantity_or_is_refused(text):
    for parse in (parse_size, parse_duration):
        with contextlib.suppress(SamError):
            assert parse(text) >= 0
