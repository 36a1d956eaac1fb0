"""A script with no --mem gets what its partition would give it."""

import pytest

from bridge.formats.names import SUBMITTED_LABEL
from bridge.model.default_memory import DefaultMemory
from bridge.slurmrest.api import wire
from bridge.slurmrest.nodes.default_memory import by_partition
from tests.unit.samples import asking, inventory, pod
from tests.unit.test_request import build


def number(value):
    return {"set": True, "number": value}


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"partition_memory_per_node": number(0)}, DefaultMemory(50, 7, 0)),
        ({"partition_memory_per_node": number(900)}, DefaultMemory(50, 0, 900)),
        ({"partition_memory_per_cpu": number(9), "job": "DefMemPerGPU=3"}, DefaultMemory(3, 9, 0)),
    ],
)
def test_a_partitions_own_default_wins_over_the_clusters(own, expected):
    general = {"DefMemPerCPU": number(7), "JobDefaults": [{"type": ["DefMemPerGPU"], "value": 50}]}
    partition = wire.Partition.model_validate({"name": "p", "defaults": own})

    assert by_partition([partition], wire.Conf.Values.model_validate(general)) == {"p": expected}


@pytest.mark.parametrize(
    ("default", "more", "is_script", "memory_mib"),
    [
        (DefaultMemory(5000, 300), {}, True, 600),
        (DefaultMemory(5000, 300), {"nvidia.com/gpu": "2"}, True, 10_000),
        (DefaultMemory(per_node=70), {}, True, 70),
        (DefaultMemory(per_node=70), {"memory": "20Mi"}, True, 20),
        (DefaultMemory(per_node=70), {}, False, 1024),
        (DefaultMemory(), {}, True, 1024),
    ],
)
def test_only_a_script_that_asks_for_no_memory_gets_it(default, more, is_script, memory_mib):
    labels = {SUBMITTED_LABEL: "job"} if is_script else {}
    asker = pod(spec={"containers": [asking({"cpu": "2", **more})]}, labels=labels)

    assert build(asker, inventory(default_memory={"batch": default})).memory_mib == memory_mib
