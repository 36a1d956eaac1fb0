"""The rank that a member is given at its bind."""

from dataclasses import replace

from hypothesis import given
from hypothesis import strategies as st

from bridge.workloads.gang_ranks import ranks_of
from tests.unit.samples import pod

INDEX = "batch.kubernetes.io/job-completion-index"
PART = "jobset.sigs.k8s.io/job-global-index"


def member(name, rank=None, **labels):
    keys = {"index": INDEX, "part": PART, "role": "spark-role"}
    made = pod(name, labels={keys[key]: str(value) for key, value in labels.items()})
    return made if rank is None else replace(made, node="n1", rank=rank)


def alone(new, *others):
    return ranks_of([new], {}, [new, *others])[new.uid]


def test_a_second_round_has_its_indexes_whatever_its_slots():
    pods = [member("c", index=2), member("d", index=3)]
    assert [*ranks_of(pods, {pods[0].uid: 0, pods[1].uid: 1}, pods).values()] == [2, 3]


def test_replacements_in_a_job_set_keep_the_order_whichever_is_bound_first():
    running = [member("a", 0, part=0, index=0), member("d", 3, part=1, index=1)]
    one, two = member("b", part=0, index=1), member("c", part=1, index=0)
    assert (alone(two, one, *running), alone(one, two, *running)) == (2, 1)


def test_rank_0_is_kept_for_a_leader_that_waits():
    driver, executor = member("z", role="driver"), member("a")
    assert (alone(executor, driver), alone(driver, member("a", 1))) == (1, 0)


def test_a_pod_that_is_being_deleted_leaves_its_rank():
    old = replace(member("old", 1, index=1), terminating=True)
    assert alone(member("new", index=1), member("a", 0, index=0), old) == 1


@given(
    st.lists(
        st.dictionaries(st.sampled_from(["index", "part"]), st.integers(0, 3) | st.just("x")),
        min_size=1,
        max_size=8,
    ),
    st.integers(0, 4),
)
def test_ranks_are_unique_whatever_the_labels(labels, together):
    pods = [member(f"p{at}", **each) for at, each in enumerate(labels)]
    alone_first, gang = pods[together:], pods[:together]
    half = len(alone_first) // 2
    turns = [*([p] for p in alone_first[:half]), gang, *([p] for p in alone_first[half:])]
    for turn in filter(None, turns):
        slots = {each.uid: at for at, each in enumerate(gang)} if turn is gang else {}
        ranks = ranks_of(turn, slots, pods)
        pods = [replace(p, node="n1", rank=ranks[p.uid]) if p.uid in ranks else p for p in pods]
    assert len({each.rank for each in pods} - {None}) == len(pods)
