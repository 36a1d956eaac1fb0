"""The parts that keep the cost of following thousands of jobs flat."""

import json
from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from bridge.k8s import decode
from bridge.k8s.store import Store
from bridge.model.job import Job, JobMeta, Phase
from bridge.model.job_cache import JobCache
from bridge.model.pod import Pod
from bridge.model.resources import Size
from bridge.slurmrest.api.replies import JobSplitter
from bridge.slurmrest.tracking.refresh_schedule import RefreshSchedule


def job(number, phase=Phase.PENDING, **fields):
    meta = JobMeta(f"group{number % 2}", "nonce", (), {})
    return Job(id=number, meta=meta, phase=phase, state="", **fields)


TEXT = st.text('"\\[]{},: jobs\né', max_size=12)


@given(
    st.lists(st.dictionaries(TEXT, TEXT | st.lists(st.integers(), max_size=2)), max_size=5),
    st.sampled_from([None, 2]),
    st.integers(1, 40),
)
def test_a_job_list_reads_the_same_however_it_is_cut(jobs, indent, size):
    text, splitter = json.dumps({"jobs": jobs, "errors": [1]}, indent=indent), JobSplitter()
    pieces = (text[at : at + size] for at in range(0, len(text), size))

    found = [each for piece in pieces for each in splitter.feed(piece)]

    assert found + splitter.feed("", last=True) == jobs
    assert json.loads(splitter.rest) == {"jobs": [], "errors": [1]}


@given(
    st.lists(st.tuples(st.integers(1, 4), st.none() | st.sampled_from(Phase), st.integers(1, 3)))
)
def test_the_caches_sums_are_those_of_its_jobs(steps):
    cache = JobCache()
    for number, phase, cpus in steps:
        cache.set(number, phase and job(number, phase, shares={"n": Size(cpus)}))

    assert +cache.phases == Counter(each.phase for each in cache.all)
    assert cache.usage.get("n", Size()) == Size.total(j.shares["n"] for j in cache.all if j.live)
    assert len(cache.of("group0")) + len(cache.of("group1")) == len(cache.by_name)


def test_a_new_job_is_read_soon_though_thousands_are_overdue():
    schedule = RefreshSchedule()
    for number in range(1, 3000):
        schedule.note(job(number, reason="Priority"), 0)
    schedule.note(job(5000), 100)

    assert 5000 in (schedule.next(102), schedule.next(102))


def test_a_job_that_has_ended_is_not_read_again():
    schedule = RefreshSchedule()
    schedule.note(job(1), 0)
    assert schedule.next(5) == 1

    schedule.note(job(1, Phase.ENDED), 5)

    assert schedule.next(500) is None


def test_an_assumed_version_does_not_hide_the_real_one():
    store = Store()
    store.set("u", Pod(namespace="n", name="p", uid="u", version=1))
    assert store.has_seen("u", 1)

    store.assume(Pod(namespace="n", name="p", uid="u", version=2, node="guess"))

    assert not store.has_seen("u", 2)


def test_a_guess_never_replaces_what_the_watch_has_told():
    store = Store()
    store.set("u", Pod(namespace="n", name="p", uid="u", version=2, node="real"))

    store.assume(Pod(namespace="n", name="p", uid="u", version=2, node="guess"))

    assert store.get("u").node == "real"
    assert [store.has_seen("u", version) for version in (1, 2, 3)] == [True, True, False]


def test_pods_share_their_needs_only_if_their_specs_agree():
    def needs(cpu, **spec):
        containers = [{"resources": {"requests": {"cpu": cpu}}}]
        meta = {"name": "p", "uid": "u", "resourceVersion": 1}
        return decode.pod({"metadata": meta, "spec": {"containers": containers, **spec}}).needs

    assert needs("1") is needs("1", nodeName="n1")
    assert needs("2").requests == (("cpu", 2000),)
    assert needs("1", nodeSelector={"a": "b"}).node_selector == (("a", "b"),)
