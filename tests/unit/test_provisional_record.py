from hypothesis import given
from hypothesis import strategies as st

from bridge.formats.provisional_record import decode, encode

MESSAGE = '{"version":1,"jobId":7,"gang":"pool/ns/web/d/n"}'
STORED = "1/ec2361172a6cc476ecd7f206b070c6f3/" + MESSAGE


def test_the_stored_form_is_as_released():
    assert encode(b"key", "uid", "n1", MESSAGE) == STORED
    assert decode(b"key", "uid", "n1", STORED) == MESSAGE


def test_it_holds_only_for_its_key_its_pod_and_its_node():
    for arguments in ((b"other", "uid", "n1"), (b"key", "other", "n1"), (b"key", "uid", "n2")):
        assert decode(*arguments, STORED) is None


@given(st.integers(0, len(STORED)), st.integers(0, 3), st.text(max_size=3))
def test_no_edit_is_accepted(at, removed, added):
    edited = STORED[:at] + added + STORED[at + removed :]
    assert (decode(b"key", "uid", "n1", edited) is None) == (edited != STORED)
