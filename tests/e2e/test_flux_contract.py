"""The Flux back end keeps the Backend contract on a real broker."""

import contextlib

import pytest

from lab.flux import Flux, Node
from tests.contract import cases
from tests.contract.flux import FluxCluster
from tests.contract.relay import Relay

pytestmark = [pytest.mark.flux, pytest.mark.usefixtures("can_host")]


@pytest.fixture
def cluster_of(name):
    def start(count, cores, queues=(), **fields):
        nodes = [Node(f"n{number}", cores, properties=queues) for number in range(count)]
        stack.callback((flux := Flux(nodes, queues)).remove)
        flux.start()
        cluster = FluxCluster(
            flux=flux,
            instance=name,
            partition=queues[0] if queues else "default",
            nodes=[node.name for node in nodes],
            capabilities={"external_jobs": True, "registration": False, "shrinks": False},
            **fields,
        )
        stack.callback((relay := Relay(flux.socket, cluster)).close)
        cluster.uri = relay.uri
        return cluster

    with contextlib.ExitStack() as stack:
        yield start


@pytest.mark.parametrize("case", [*cases.BASICS, *cases.ON_ONE_NODE])
async def test_on_one_node(case, cluster_of):
    await case(cluster_of(1, 2))


@pytest.mark.parametrize("case", cases.BASICS[:2])
async def test_with_jobs_that_sleep(case, cluster_of):
    await case(cluster_of(1, 2, executor="sleep"))


@pytest.mark.parametrize("case", cases.ON_THREE_NODES)
async def test_on_three_nodes_in_a_named_queue(case, cluster_of):
    await case(cluster_of(3, 4, ("batch",)))
