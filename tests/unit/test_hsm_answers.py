from hypothesis import given
from hypothesis import strategies as st

from samrm_bs.hsm import SYSTEMS

PIECES = st.sampled_from(["a", " ", "/", ": (0x0000000d)", " released", "OFL ", ",", "\xe9"])
STATES = st.dictionaries(st.lists(PIECES).map(lambda pieces: "/" + "".join(pieces)), st.booleans())


@given(STATES)
def test_no_name_changes_a_files_state(states):
    lustre = {True: "(0x0000000d) released exists archived, archive_id:1", False: "(0x00000010) never_release"}
    assert SYSTEMS["lustre"].are_offline("".join(f"{path}: {lustre[out]}\n" for path, out in states.items())) == states
    dmf = {True: "OFL", False: "DUL"}
    assert SYSTEMS["dmf"].are_offline("".join(f"{dmf[out]} {path}\n" for path, out in states.items())) == states
