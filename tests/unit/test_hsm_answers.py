from hypothesis import given
from hypothesis import strategies as st

from samrm_bs import hsm

PIECES = st.sampled_from(["a", " ", "/", ": (0x0000000d)", " released", "OFL ", ",", "\xe9", "\n"])
STATES = st.dictionaries(st.lists(PIECES).map(lambda pieces: "/" + "".join(pieces)), st.booleans())
LINES = {
    "lustre": {True: "{}: (0x0000000d) released exists archived, archive_id:1\n", False: "{}: (0x00000000)\n"},
    "dmf": {True: "OFL {}\n", False: "DUL {}\n"},
}


@given(STATES, st.sampled_from(sorted(LINES)))
def test_no_name_changes_a_files_state(offline, name):
    system, found = hsm.SYSTEMS[name], {}
    for paths in hsm.calls(list(offline)):
        found |= system.states("".join(LINES[name][offline[path]].format(path) for path in paths), paths)
    assert {path: system.is_offline(state) for path, state in found.items()} == offline
