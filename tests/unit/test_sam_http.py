import os
import subprocess
import sys
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.sam_protocol import PROJECT_NAME
from samrm_bs.wrappers.gateway.definitions import parse_query
from samrm_bs.wrappers.sam_http import RECOVERY, parse
from samrm_bs.wrappers.sam_process import Refusal
from tests.system.sam_clients import encoded

NAMES = st.binary(min_size=1).map(os.fsdecode)


@given(NAMES, NAMES)
def test_any_name_survives_the_encoding_of_either_client(segment, value):
    for form in (f"empty&filename={encoded(value)}", urlencode({"filename": value}, errors="surrogateescape")):
        expected = (["a", segment], {"filename": value})
        assert parse(f"/a/{encoded(segment)}", form.encode()) == parse(f"/a/{encoded(segment)}?{form}", b"") == expected


@given(st.text(), st.binary())
def test_any_request_is_read_as_segments_and_filled_fields(target, body):
    path, fields = parse(target, body)
    assert all(path) and all(fields.values())


@given(st.from_regex(PROJECT_NAME, fullmatch=True), st.sampled_from(["{}", "'{}'"]), st.sampled_from([" ", "  ", "\n"]))
def test_the_text_of_a_recovery_names_its_project(name, quoted, space):
    assert parse_query(RECOVERY.format(quoted.format(name)).replace(" ", space)) == ("rest", name)
    assert parse_query(f"defname:{space}{quoted.format(name)}") == ("dataset", name)


@given(st.sampled_from([RECOVERY.format("P"), "defname: D", "snapshot_id 1"]), st.text().filter(str.split))
def test_a_query_that_says_more_is_refused_and_not_cut_short(known, more):
    with pytest.raises(Refusal, match="no catalogue"):
        parse_query(f"{known} {more}")


def test_a_job_does_not_pay_for_the_server():
    code = "import sys, samrm_bs.wrappers.job; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "samrm_bs.wrappers.sam_port" in loaded
    assert not {"http.server", "samrm_bs.wrappers.sam_http", "samrm_bs.wrappers.sam_project"} & set(loaded)
