import os
import subprocess
import sys
from urllib.parse import urlencode

from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.wrappers.sam_http import parse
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


def test_a_job_does_not_pay_for_the_server():
    code = "import sys, samrm_bs.wrappers.job; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert "samrm_bs.wrappers.sam_port" in loaded
    assert not {"http.server", "samrm_bs.wrappers.sam_http", "samrm_bs.wrappers.sam_project"} & set(loaded)
