import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge import plain_yaml
from bridge.model.errors import NotAllowedError
from bridge.model.policy import Policy
from bridge.model.selector import Requirement
from bridge.workloads.namespace_selector import read_selector
from bridge.workloads.request import read_group_spec
from bridge.workloads.tenants_setting import read_tenants
from tests.unit.samples import inventory, machine, pod

TENANTS = """
"*": {qos: {allowed: [normal, low]}, priority: {max: 10}}
n*: {user: wide, account: {default: shared, allowed: "proj-*"}}
ns:
  user: {default: alice, allowed: [bob]}
  partition: {default: gpu, allowed: batch}
  priorityClasses: {urgent: {qos: high, priority: 900}}
other: {account: art, reservation: {allowed: [show]}}
"""


def ask(tenants=TENANTS, namespace="ns", priority_class="", **job):
    policy = Policy(partition="batch", tenancy=read_tenants(plain_yaml.load(tenants)))
    member = pod(job=job, namespace=namespace, priority_class=priority_class)
    known = inventory(machine(partitions=("batch", "gpu", "big")))
    return read_group_spec([member], "p", policy, known).request


def test_each_option_comes_from_the_most_specific_entry_that_has_it():
    found = ask()
    assert (found.user, found.account, found.partition) == ("alice", "shared", "gpu")
    assert (found.qos, found.priority, found.reservation) == (None, None, None)
    assert (ask(namespace="next").user, ask(namespace="far").user) == ("wide", None)


@pytest.mark.parametrize(
    "job",
    [
        {"user-id": "bob"}, {"account": "PROJ-7"}, {"qos": "low,normal"}, {"priority": "10"},
        {"partition": "batch,gpu"}, {"reservation": "nobodys"},
    ],
)  # fmt: skip
def test_allowed(job):
    ((key, value),) = job.items()
    assert str(getattr(ask(**job), key.removesuffix("-id"))) == value


@pytest.mark.parametrize(
    ("job", "setting"),
    [
        ({"user-id": "wide"}, "ns.user"), ({"user-id": "Bob"}, "ns.user"),
        ({"user-id": "0"}, "ns.user"), ({"group-id": "root"}, "ns.group"),
        ({"account": "art"}, "n*.account"), ({"account": "xproj-1"}, "n*.account"),
        ({"qos": "low,high"}, "*.qos"), ({"priority": "11"}, "*.priority"),
        ({"partition": "gpu,big"}, "ns.partition"), ({"reservation": "a,show"}, "ns.reservation"),
        ({"namespace": "far", "account": "ART"}, "far.account"),
        ({"namespace": "far", "account": "proj-1"}, "far.account"),
        ({"tenants": "ns: {partition: {allowed: gpu}}"}, "ns.partition"),
        ({"tenants": "ns: {account: {allowed: []}}", "account": "any"}, "ns.account"),
    ],
)  # fmt: skip
def test_refused_with_the_setting(job, setting):
    with pytest.raises(NotAllowedError) as error:
        ask(**job)
    assert f"`tenants.{setting}." in str(error.value)


def test_a_priority_class_gives_what_the_namespace_could_not_name():
    found = ask(priority_class="urgent")
    assert (found.qos, found.priority) == ("high", 900)
    found = ask(priority_class="urgent", qos="low", priority="0")
    assert (found.qos, found.priority) == ("low", 0)
    assert ask(namespace="next", priority_class="urgent").priority is None


def test_ordinary_variations_read_the_same():
    plain = "a: {user: x, qos: {allowed: [p, q]}, priorityClasses: {u: {priority: 5}}}"
    varied = "A : {USER: {Default: ' x'}, QoS: {allowed: 'p, q,'}, account: ~, "
    varied += "priority_classes: {U: {Priority: '+5'}}}"
    assert read_tenants(plain_yaml.load(varied)) == read_tenants(plain_yaml.load(plain))


def test_a_selector():
    text = "{matchLabels: {a.io/b: true}, match_expressions: [{key: c, operator: exists}]}"
    found = read_selector(plain_yaml.load(text))
    assert found == (Requirement("a.io/b", "In", ("true",)), Requirement("c", "Exists"))


def test_aliases_cannot_make_a_file_vast():
    levels = (f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9}]" for n in range(1, 12))
    with pytest.raises(ValueError, match="aliases repeat too much"):
        plain_yaml.load("\n".join(["k0: &k0 x", *levels]))


WORDS = st.sampled_from([
    "a", "*", "5", "", "user", "qos", "default", "allowed", "priority", "max", "priorityClasses",
    "matchLabels", "matchExpressions", "key", "operator", "values", "In", "a b",
])  # fmt: skip


@given(st.recursive(WORDS | st.none(), lambda x: st.lists(x) | st.dictionaries(WORDS, x)))
def test_any_yaml_is_read_or_is_a_value_error(value):
    with contextlib.suppress(ValueError):
        assert read_tenants({"a": value}).covering("a")
    with contextlib.suppress(ValueError):
        assert all(each.key for each in read_selector(value))


def test_a_running_pod_whose_job_is_lost_gets_the_defaults_in_place_of_a_refusal():
    policy = Policy(tenancy=read_tenants(plain_yaml.load(TENANTS)))
    member = pod(job={"user-id": "eve", "account": "proj-1", "partition": "big", "priority": "99"})
    found = read_group_spec(
        [member], "p", policy, inventory(machine(partitions=("big",))), running=True
    )
    assert (found.request.user, found.request.account) == ("alice", "proj-1")
    assert found.request.partition == "big"
