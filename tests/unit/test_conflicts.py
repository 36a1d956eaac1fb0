"""The running counts of anti-affinity must match a fresh look at every pod."""

from hypothesis import given
from hypothesis import strategies as st

from bridge.k8s.cache import Cache
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.pod import Needs
from bridge.model.pod_rules import PodTerm
from bridge.model.policy import Policy
from bridge.model.selector import Requirement
from bridge.reconcile.groups.caches.conflicts import Conflicts
from tests.unit.samples import node, pod

APPS = st.sampled_from("ab")
TERMS = st.builds(
    lambda app, namespaces: PodTerm((Requirement("app", "In", (app,)),), namespaces),
    APPS,
    st.sampled_from([None, frozenset({"ns"}), frozenset({"other"})]),
)
PODS = st.builds(
    lambda name, app, terms, node, stopped: pod(
        name, labels={"app": app}, needs=Needs(anti_affinity=terms), node=node, stopped=stopped
    ),
    st.sampled_from("pqrs"),
    APPS,
    st.frozensets(TERMS, max_size=2),
    st.sampled_from([None, "n1", "n2"]),
    st.booleans(),
)


def avoids(one, other):
    return any(term.matches(other.namespace, other.labels) for term in one.needs.anti_affinity)


@given(st.lists(st.tuples(PODS, st.booleans()), max_size=12), PODS)
def test_the_nodes_that_are_ruled_out_after_any_changes(changes, asker):
    cache, told = Cache(None, [], DEFAULT_TABLE), []
    pods = cache.pods
    for name in ("n1", "n2"):
        cache.nodes.set(name, node(name))
    conflicts = Conflicts(cache, Policy(), lambda: told.append(True))
    before = conflicts.of(asker)
    for each, deleted in changes:
        told.clear()
        pods.set(each.uid, None if deleted else each)
        others = (p for p in pods.all if p.active and (avoids(p, asker) or avoids(asker, p)))
        after = conflicts.of(asker)
        assert {name for name, _ in after} == {p.node for p in others}
        assert told or after == before
        before = after


def avoiding(app, name):
    term = PodTerm((Requirement("app", "In", (app,)),), None)
    return pod(name, needs=Needs(anti_affinity=frozenset({term})))


def test_no_answer_outlives_the_counts_that_it_rests_on():
    cache = Cache(None, [], DEFAULT_TABLE)
    cache.nodes.set("n1", node("n1"))
    conflicts, first = Conflicts(cache, Policy(), lambda: None), avoiding("a", "first")
    cache.pods.set(first.uid, first)
    assert not conflicts.of(first)
    cache.pods.set(first.uid, None)
    for number in range(100):
        conflicts.of(avoiding(f"other-{number}", f"p{number}"))

    bound = pod("bound", labels={"app": "a"}, node="n1")
    cache.pods.set(bound.uid, bound)

    assert [name for name, _ in conflicts.of(avoiding("a", "second"))] == ["n1"]
