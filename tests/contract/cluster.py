"""What the cases need of a cluster, besides the back end under test."""

import abc
import asyncio
import contextlib
from dataclasses import dataclass

from bridge.model.backend import BridgeIdentity


@dataclass(kw_only=True)
class Cluster(abc.ABC):
    """An idle cluster. Its methods act as its admin does, without the back end."""

    instance: str  # a name that no other test uses
    partition: str
    # Those of the partition. The cases for one node get one of 2 CPUs and 4,000 MiB, with no SMT.
    # Those for three get nodes of 4 CPUs.
    nodes: list
    nodes_are_external: bool
    capabilities: dict  # those that the back end must state
    name: str = "west"  # which the back end is to be given

    # What it can do, besides what the back end states in its capabilities.
    updates_in_place: bool = True  # else each update of a pending job is "impossible"
    counts_memory: bool = True  # else the back end is told each node's, as the bridge would

    # Faults, which the cases switch on and off.
    unreachable: bool = False
    loses_the_reply_to_a_request: bool = False

    @abc.abstractmethod
    def connect(self):
        """A new BackendFactory, whose calls suffer the faults above."""

    @abc.abstractmethod
    async def submit_native(self, record=""):
        """Queue a held job of 1 CPU that is no bridge's, and return its id."""

    @abc.abstractmethod
    async def submit_adoptable(self, pods):
        """Likewise for a job of the bridge's predecessor. None if there is no such thing."""

    @abc.abstractmethod
    async def unhold(self, job_id): ...

    @abc.abstractmethod
    async def cancel(self, job_id): ...

    @abc.abstractmethod
    async def make_record_later(self, job_id):
        """Raise the version of our record on a job."""

    @abc.abstractmethod
    async def state(self, job_id):
        """Such as PENDING or CANCELLED."""

    @abc.abstractmethod
    async def excluded_nodes(self, job_id): ...

    @abc.abstractmethod
    async def is_external(self, job_id): ...

    @contextlib.asynccontextmanager
    async def factory(self):
        factory = self.connect()
        try:
            yield factory
        finally:
            await factory.close()

    @contextlib.asynccontextmanager
    async def backend(self, kubernetes_cluster="c", may_write=lambda: True):
        """One that runs, as in a new process, once it has made or failed its first contact."""
        async with self.factory() as factory:
            factory.write_only_if(may_write)
            backend = factory.new_backend(BridgeIdentity(self.instance, kubernetes_cluster))
            for node in () if self.counts_memory else self.nodes:
                backend.nodes.set_memory(node, 4000)
            running = asyncio.create_task(backend.run())
            try:
                await backend.wait_for_first_contact()
                assert self.unreachable or backend.outage is None
                yield backend
            finally:
                running.cancel()
                await asyncio.wait([running])
