import base64
import contextlib
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.flux import frames
from bridge.flux.constraints import constraint_of
from bridge.flux.jobspec import cores_for, placeholder, unwrap, wrap
from bridge.model.errors import RefusalCause, RefusedError
from bridge.model.inventory import Machine
from bridge.model.job import TOP_PRIORITY
from bridge.model.resources import Size
from tests.unit.samples import inventory, machine, request

# Each has 4 cores, 8 GiB and 2 GPUs.
NODES = inventory(*map(machine, ("n1", "n2", "n3")), machine("n4", partitions=("debug",)))
RANKS = {"n1": 0, "n2": 1, "n3": 5, "n4": 6}


def job(nodes=NODES, sleeps=False, **fields):
    return placeholder(request(**fields), "record", nodes, RANKS, sleeps=sleeps)


def system(**fields):
    return job(**fields).jobspec["attributes"]["system"]


def shape(**fields):
    def spelt(each):
        inside = "".join(f" {spelt(child)}" for child in each.get("with", ()))
        return f"{each['count']}{'!' * each.get('exclusive', False)} {each['type']}{inside}"

    [top] = job(**fields).jobspec["resources"]
    return spelt(top)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "1 node 1 slot 1 core"),
        ({"memory_mib": 4097}, "1 node 1 slot 3 core"),
        ({"gpus": 2, "gres": "gres/gpu:2"}, "1 node 1 slot 1 core 2 gpu"),
        ({"min_nodes": 2, "sharing": "node", "memory_mib": 8192}, "2! node 1 slot 1 core"),
        ({"members": 5, "packed": True}, "5 slot 1 core"),
        ({"members": 5, "packed": True, "sharing": "node"}, "2! node 4 slot 1 core"),
        ({"members": 3, "packed": True, "sharing": "node", "gpus": 1},
         "2! node 2 slot 1 core 1 gpu"),
        ({"members": 3, "packed": True, "required": ("n1", "n2", "n1")}, "2 node 2 slot 1 core"),
    ],
)  # fmt: skip
def test_the_shape(fields, expected):
    assert shape(**fields) == expected


@given(
    st.integers(1, 8),
    st.integers(0, 5000),
    st.lists(st.builds(Size, st.integers(1, 64), st.integers(0, 9000)), max_size=3),
)
def test_jobs_that_fit_a_nodes_cores_fit_its_memory(cpus, memory, sizes):
    machines = [Machine("n", frozenset(), size, external=False) for size in sizes]
    cores = cores_for(request(cpus=cpus, memory_mib=memory), machines)

    def suffice(count):
        fits = (size for size in sizes if size.memory_mib >= memory)
        return all(count * size.memory_mib >= memory * size.cpus for size in fits)

    assert cores >= cpus
    assert suffice(cores)
    assert cores == cpus or not suffice(cores - 1)


def test_options_take_fluxs_names():
    found = system(time_limit=2, account="physics", constraints="fast", excluded=("n2",))
    assert (found["duration"], found["bank"], found["queue"]) == (120, "physics", "batch")
    assert found["constraints"] == {"and": [{"ranks": ["0,5"]}, {"properties": ["fast"]}]}
    assert system(required=("n3",))["constraints"] == {"and": [{"ranks": ["5"]}]}
    assert (system()["duration"], "bank" in system()) == (0, False)
    assert [job(priority=each).urgency for each in (None, 0, 31, TOP_PRIORITY)] == [16, 0, 31, 31]


def test_an_instance_with_no_named_queues_is_given_none():
    nodes = inventory(machine(partitions=("default",)), default_partition="default")
    assert "queue" not in system(nodes=nodes, partition="default")
    named = replace(nodes, default_partition=None)
    assert system(nodes=named, partition="default")["queue"] == "default"


def test_a_job_that_sleeps_names_no_executor():
    assert system()["exec"]["test"]["override"] == 1
    assert "exec" not in system(sleeps=True)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"qos": "a", "wckey": "b"}, "a QOS or a wckey"),
        ({"reservation": "a"}, "a reservation"),
        ({"licenses": "a"}, "licenses"),
        ({"group": "a"}, "a group-id"),
        ({"mcs_label": "a"}, "an MCS label"),
        ({"others": (request(),)}, "several shapes"),
        ({"one_of": ("a",)}, "a choice among features"),
        ({"gres": "gres/gpu:a100:1"}, "the gres gres/gpu:a100:1"),
        ({"partition": "batch,debug"}, "name one queue"),
        ({"partition": "other"}, "no queue other"),
        ({"priority": 32}, "the priority 32"),
    ],
)
def test_what_flux_cannot_honour_is_refused_by_name(fields, named):
    with pytest.raises(RefusedError, match=named):
        job(**fields)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"required": ("n9",)}, RefusalCause.UNKNOWN_NODE),
        ({"required": ("n4",)}, RefusalCause.TOO_FEW_NODES),
        ({"excluded": ("n1", "n2", "n3")}, RefusalCause.TOO_FEW_NODES),
    ],
)
def test_a_job_with_no_candidate_is_refused(fields, cause):
    with pytest.raises(RefusedError) as refusal:
        job(**fields)
    assert refusal.value.cause is cause


@given(st.dictionaries(st.text(max_size=5), st.text(max_size=5), max_size=2), st.integers(0, 2**32))
def test_our_envelope_reads_as_the_owners(jobspec, user):
    text, is_owners = unwrap(wrap(jobspec, user))
    assert (json.loads(text), is_owners) == (jobspec, True)


@pytest.mark.parametrize(
    "header",
    [
        b"",
        b"mechanism\0smunge\0",
        b"mechanism\0smunge\0mechanism\0snone\0",
        b"mechanism\0snone\0mechanism\0smunge\0",
        b"a\0mechanism\0snone\0sb\0mechanism\0smunge\0",
    ],
)
def test_no_other_envelope_does(header):
    assert unwrap(f"{base64.b64encode(header).decode()}.e30=.none") == (b"{}", False)


def satisfies(constraint, properties):
    [(operator, operands)] = constraint.items()
    if operator == "properties":
        return properties.issuperset(operands)
    return {"and": all, "or": any}[operator](satisfies(each, properties) for each in operands)


@given(st.data(), st.sets(st.sampled_from("abc")))
def test_constraints_are_read_from_left_to_right(data, properties):
    def operand(depth):
        if depth and data.draw(st.booleans()):
            text, holds = expression(depth - 1)
            return f"({text})", holds
        name = data.draw(st.sampled_from("abc"))
        return name, name in properties

    def expression(depth):
        text, holds = operand(depth)
        for operator in data.draw(st.text("&|,", max_size=3)):
            more, also = operand(depth)
            text, holds = text + operator + more, holds | also if operator == "|" else holds & also
        return text, holds

    text, holds = expression(1)
    assert satisfies(constraint_of(text), properties) == holds


@pytest.mark.parametrize(
    "text",
    ["", "a&", "|a", "(a", "a)", "()", "a(b)", "a*2", "[a|b]", "^a", "!a", "(" * 5000 + "a"],
    ids=lambda text: text[:9],
)
def test_other_constraints_are_refused(text):
    with pytest.raises(RefusedError, match=r"^Flux cannot honour the constraints .{,170}$"):
        constraint_of(text)


@given(st.sampled_from([0, 1, 5, 19]), st.sampled_from([0, 1, 5, 19, 100]))
def test_no_constraint_is_too_deep_to_be_read_back(parentheses, changes):
    text = "a"
    for _ in range(parentheses + 1):
        text = f"({text}{'&a|b' * changes})"
    with contextlib.suppress(RefusedError):
        entry = json.dumps({"jobspec": job(constraints=text).jobspec}).encode()
        assert frames.shallow(entry) == entry


def test_a_long_list_of_properties_is_not_deep():
    assert len(constraint_of("|".join("a" * 500))["or"]) == 500
