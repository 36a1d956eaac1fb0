"""The bound on the FAILED records of the fast path, and the signature on tenants' jobs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.formats.signature import Signer
from bridge.slurmrest.submit.fast_path_backoff import FastPathBackoff

SIGNER = Signer(b"key")
SIGNED = "/slurm-bridge/1/1798000000/5f0c2a9be1d34a70/35350f8f3057f171ae81e4bf4a6f1ca3"


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    return now


def failures_in_an_hour(clock, kinds):
    backoff, count = FastPathBackoff(), 0
    for second in range(3600):
        clock[0] += 1
        if backoff.allows("p", kind := second % kinds):
            backoff.record_failure("p", kind)
            count += 1
    return count


def test_one_tenant_that_always_fails_tries_every_two_minutes(clock):
    assert failures_in_an_hour(clock, 1) == 35


def test_a_partition_fails_twice_a_minute_however_many_tenants_it_has(clock):
    assert 120 <= failures_in_an_hour(clock, 500) <= 130


def test_failures_in_one_partition_leave_the_others_alone_and_successes_earn_tries(clock):
    backoff = FastPathBackoff()
    for kind in range(10):
        backoff.record_failure("full", kind)
    assert (backoff.allows("full", "new"), backoff.allows("other", "new")) == (False, True)

    for _ in range(51):
        backoff.record_success("full", "new")

    assert backoff.allows("full", "new")


def test_version_1_of_the_signature_is_read():
    signature = SIGNER.read(SIGNED)
    assert (signature.at, signature.nonce) == (1798000000, "5f0c2a9be1d34a70")
    assert Signer(b"other").read(SIGNED) is None


@given(
    st.integers(0, len(SIGNED)), st.integers(0, 2), st.text(max_size=2) | st.sampled_from("019af/")
)
def test_no_edit_of_a_signature_passes(at, cut, text):
    edited = SIGNED[:at] + text + SIGNED[at + cut :]
    assert (SIGNER.read(edited) is not None) == (edited == SIGNED)
