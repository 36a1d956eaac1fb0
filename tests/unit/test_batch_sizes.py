"""How a script's tasks, GPUs and memory are divided among its nodes."""

import pytest

from tests.unit.test_batch import plan


@pytest.mark.parametrize(
    ("line", "counts"),
    [
        ("", (1,)),
        ("-N2 -n5", (3, 2)),
        ("-N4 -n6", (2, 2, 1, 1)),
        ("-n10 --ntasks-per-node=4", (4, 3, 3)),
        ("-N3 --ntasks-per-node=2", (2, 2, 2)),
    ],
)
def test_the_tasks_of_each_node(line, counts):
    assert plan(line).task_counts == counts
