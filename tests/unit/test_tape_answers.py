"""The parsers for Enstore and HPSS."""

import shlex
import zlib

from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.stores import hsi
from samrm_bs.stores.enstore_answers import failures_in, layer_in
from samrm_bs.stores.errors import FetchError

PIECES = ["\n", "\t", "FILE", "/a", "1", "+", "*** ", " ", "INFILE=", "OUTFILE=", "STATUS=", "get '", "'", "\xb2"]
NOISE = st.lists(st.sampled_from(PIECES), max_size=40).map("".join) | st.text()
NAMES = st.lists(st.sampled_from(["a", " ", "STATUS=ok", "=", ":", "FILE", " from /", "get"])).map("".join)


@given(NOISE)
def test_no_answer_breaks_a_parser(text):
    assert all(failure.status != "ok" and str(failure) for failure in failures_in(text))
    assert (layer := layer_in(text)) is None or layer.size >= 0
    assert all(0 <= facts.position < 2**63 for facts in hsi.listed_in(text).values())
    assert all(words.startswith("hsi: ") for words in hsi.errors_in(text).values())


@given(st.binary(min_size=1), st.sampled_from([1, 70_000]), st.sampled_from([0, 1]))
def test_a_crc_fits_with_either_seed_and_no_other_data(piece, times, seed):
    data = piece[:3] * times
    layer = layer_in(f"V\n0000_000000000_0000007\n{len(data)}L\nf\n/n\n\ni\n\nb\nd\n{zlib.adler32(data, seed)}\n")
    assert layer.position == 7 and layer.fits(zlib.adler32(data))
    assert not layer.fits(zlib.adler32(bytes([data[0] ^ 4]) + data[1:]))


def test_old_and_packaged_files_have_layers_too():
    old = layer_in("VO1\n0000_000000000_0000002\n5\nf\n/n\nmap\ni\nj\nb\n")
    assert (old, old.fits(1)) == (("VO1", 2, 5, None), True)
    assert layer_in("common:e.f.cpio_odc:2020-01-01T00:00:00Z\n/volumes/aggread/cache/a/b/0000AB\n5\n").position is None
    assert layer_in("") is None


@given(NAMES)
def test_no_name_changes_a_report(name):
    report = (
        f"INFILE=/pnfs/{name}\nOUTFILE=/in/{name}\nFILESIZE=1\nLABEL=V1\nTIME2NOW=0.10\nCRC=\nSTATUS={{}}\n\n{{}}\n"
    )
    output = report.format("TOO MANY RETRIES", "('TIMEDOUT', 'lto')") + report.format("ok", "Error after")
    (failure,) = failures_in(output)
    assert failure == (f"/pnfs/{name}", f"/in/{name}", "V1", "TOO MANY RETRIES", "('TIMEDOUT', 'lto')")
    assert failure.is_unanswered and not failure.is_outage


@given(st.text(st.sampled_from("a :;|!\"'\\*?[{^$`#\n\r\t~<\xe9"), max_size=4))
def test_a_name_is_one_plain_word_for_hsi_or_is_refused(name):
    try:
        word = hsi.quoted(f"/{name}")
    except FetchError:
        assert set(name) - {"a", ":"}
    else:
        assert shlex.split(word) == [f"/{name}"] and set(name) <= set("a :")


@given(st.lists(st.tuples(st.integers(0, 10**7), st.integers(0, 10**10)), unique=True), NAMES)
def test_hpss_positions_keep_the_order_of_the_tape(places, name):
    rest = "AB123400,CD567800\t5\t0\t1\t01/02/2020\t03:04:05"
    lines = (
        f"A:/home-> FILE\t/{name}{n}\t9\t9\t{section}+{kilobytes * 1024}\t{rest}"
        for n, (section, kilobytes) in enumerate(places)
    )
    listed = hsi.listed_in("".join(lines))
    facts = [listed[f"/{name}{n}"] for n in range(len(places))]
    assert [place for _, place in sorted(zip((f.position for f in facts), places, strict=True))] == sorted(places)
    assert {(f.size, f.volume, f.stamp) for f in facts} <= {(9, "AB1234", "9 01/02/2020 03:04:05")}


def test_an_hpss_file_on_disk_alone_has_no_volume():
    assert hsi.listed_in("FILE\t/a\t9\t9\t0+0\t        \t5\t0\t1\n")["/a"].volume is None
