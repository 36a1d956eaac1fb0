"""How `explain` words the resource that a partition is short of."""

import pytest

from bridge.client.fit import fit_of
from bridge.model.command_queries import Occupancy, Overview, Partition
from bridge.model.resources import Gres, Size
from tests.unit.samples import inventory, machine, request


def explained(used, **fields):
    """On two nodes that each have 4 CPUs and 2 GPUs, of which `used` is taken."""
    machines = [machine("n1"), machine("n2")]
    gpus = (Gres("gpu", count=used.gpus),)
    nodes = {each.name: Occupancy(each, None, True, used, gpus) for each in machines}
    partition = Partition("batch")
    view = Overview(inventory(*machines), nodes, {"batch": partition})
    fit = fit_of(request(**fields), view, "batch", requested=True)
    return f"{fit.fits}: {fit.why}"


@pytest.mark.parametrize(
    ("used", "fields", "text"),
    [
        (Size(4), {"cpus": 1}, "later: it needs 1 CPU, but no node has any free"),
        (Size(3), {"cpus": 2}, "later: it needs 2 CPUs, but no node has more than 1 free"),
        (Size(), {"cpus": 5}, "never: it needs 5 CPUs, but no node has more than 4"),
        (Size(1, 0, 2), {"gres": "gpu:1"}, "later: it needs 1 GPU, but no node has any free"),
        (
            Size(2),
            {"cpus": 2, "members": 3, "packed": True},
            "later: it needs 2 CPUs for each of 3 pods, but there is room for 2",
        ),
        (
            Size(4),
            {"cpus": 1, "min_nodes": 2},
            "later: it needs 1 CPU for each of 2 nodes, but there is room for none",
        ),
    ],
)
def test_a_shortage_is_a_plain_sentence(used, fields, text):
    assert explained(used, **fields) == text
