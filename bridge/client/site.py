"""Reads the nodes that a script could run on, from the back end or else from Kubernetes."""

from dataclasses import replace

from bridge.batch.site import Site
from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.k8s import decode
from bridge.k8s.api import KubeError
from bridge.model.errors import BackendError, ConfigError
from bridge.model.inventory import Machine
from bridge.model.quantity import MIB
from bridge.model.resources import Size
from bridge.workloads.tenancy import Rules


async def _from_kubernetes(access: Access, gpu_resource: str) -> list[Machine] | None:
    try:
        nodes = [*map(decode.node, await list_objects(access, access.path("nodes", "")))]
    except (ConfigError, KubeError, ValueError):
        return None
    return [
        Machine(
            node.slurm_name,
            frozenset(),
            Size(
                Size.of(node.allocatable).cpus,
                node.allocatable.get("memory", 0) // MIB,
                node.allocatable.get(gpu_resource, 0),
            ),
            external=False,
        )
        for node in nodes
        if any(map(access.policy.reserves, node.taints))
    ] or None


async def with_nodes(site: Site, access: Access, gpu_resource: str) -> Site:
    """Many users may read neither, and then the site stays as it is."""
    try:
        overviews = await access.ask(lambda _, queries: queries.overview())
    except BackendError:
        overviews = {}
    if not overviews:
        return replace(site, machines=await _from_kubernetes(access, gpu_resource))
    machines, defaults = list[Machine](), set[str]()
    for cluster, overview in overviews.items():
        policy = access.policy_of(cluster)
        any_memory = dict.fromkeys(overview.nodes, 2**40)  # where the back end does not count it
        machines += overview.with_memory(any_memory).inventory.machines.values()
        default = Rules(policy.tenancy, access.namespace).default("partition")
        defaults.update((default or policy.default_partition(overview.inventory) or "").split(","))
    return replace(
        site,
        machines=machines,
        default_partitions=defaults - {""},
        names_are_all=overviews.keys() == access.clusters.keys(),
    )
