"""Chooses among the sizes under `firstAvailable`, by what is free when a group asks for its job.

The job's record holds the choice from then on. Slurm cannot resize a pending job, so another
choice would cost the pods their place in the queue.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest

from bridge.formats.job_spec import decode_subrequests
from bridge.k8s.cache import Cache
from bridge.model.backend import Backend
from bridge.model.errors import InvalidRequestError, RefusedError
from bridge.model.job import Component, Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.resources import Size
from bridge.model.role import Demand
from bridge.placement.claims import combinations_of
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.device_selection import members_served
from bridge.placement.domains import Wanted, room_taken
from bridge.reconcile.groups.caches.group_index import GroupIndex
from bridge.reconcile.groups.caches.pod_needs import NeedsResolver
from bridge.reconcile.groups.caches.spread_gangs import SpreadGangs
from bridge.reconcile.groups.first_choice import EXPECTED_SECONDS
from bridge.reconcile.groups.group import gate
from bridge.reconcile.groups.retries import Attempt
from bridge.reconcile.planning import group_spec_of, plan_request
from bridge.workloads.ranks import in_rank_order

Room = Mapping[str, Size]  # by Slurm's name for the node


class SubrequestResolver(NeedsResolver):
    """The scheduler's resolver, which also knows each group's choice."""

    def __init__(
        self,
        cache: Cache,
        policy: Policy,
        on_change: Callable[[], None],
        backend: Backend,
        groups: GroupIndex,
    ) -> None:
        super().__init__(cache, policy, on_change)
        self._backend = backend
        self._groups = groups
        self._spread = SpreadGangs(groups, on_change)
        self._chosen: dict[str, Collection[str]] = {}  # for groups that have no job
        self._expected: dict[str, tuple[float, Room]] = {}  # until when, and what the job will take

    def resolve(self, pods: Iterable[Pod]) -> tuple[Pod, ...]:
        chosen = (self._with_choice(pod) if pod.device_claims else pod for pod in pods)
        return tuple(map(self._spread.resolve, super().resolve(chosen)))

    def _with_choice(self, pod: Pod) -> Pod:
        key = self._groups.key_of(pod)
        jobs = (job for job in self._backend.jobs(key) if job.live)
        recorded = [each for job in jobs for each in decode_subrequests(job.meta.spec)]
        chosen = recorded or self._chosen.get(key)
        return replace(pod, subrequests=frozenset(chosen)) if chosen else pod

    def choose_subrequests(
        self, key: str, cluster: ClusterSnapshot, attempt: Attempt | None
    ) -> None:
        """Takes the first combination that could start now, or else the first that could queue."""
        self._chosen.pop(key, None)
        if any(job.live for job in self._backend.jobs(key)):
            return
        self._expected.pop(key, None)
        ready = [pod for pod in self._groups.members(key) if pod.unbound and not gate(pod)]
        # What is free may be more than Slurm allows this user, where an earlier choice is not.
        refused = attempt and isinstance(attempt.error, RefusedError) and not attempt.hit_a_limit
        fallback: Collection[str] = ()
        for digests in self._candidates(ready):
            self._chosen[key] = digests
            if planned := self._plan(in_rank_order(self.resolve(ready)), cluster):
                fallback = fallback or digests
                if not refused and (room := self._room(*planned, cluster)):
                    self._expected[key] = (time.monotonic() + EXPECTED_SECONDS, room)
                    return
        if self._chosen.pop(key, None) and fallback:
            self._chosen[key] = fallback

    def _candidates(self, pods: Sequence[Pod]) -> list[set[str]]:
        """The members' first combinations, then their second ones, and so on."""
        if not any(pod.device_claims for pod in pods):
            return []
        devices = self._cache.devices.snapshot()
        lists = {combinations_of(pod, devices, self._policy.gres) for pod in pods}
        return [{*filter(None, digests)} for digests in zip_longest(*lists)]

    def _plan(
        self, members: Sequence[Pod], cluster: ClusterSnapshot
    ) -> tuple[Request, Sequence[Demand]] | None:
        try:
            spec = group_spec_of(members, "", cluster, self._policy)
        except InvalidRequestError:
            return None
        request = plan_request(spec, members, cluster, self._cache.volumes.snapshot(), self._policy)
        return (request, spec.demands) if isinstance(request, Request) else None

    def _room(
        self, request: Request, demands: Sequence[Demand], cluster: ClusterSnapshot
    ) -> Room | None:
        """What the job would take, if that much is free."""
        free, devices = self._free(cluster), self._cache.devices.snapshot()

        def wanted() -> Iterator[Wanted]:
            for at, each in enumerate(request.components):
                roles = [d.role for d in (demands[at : at + 1] if request.others else demands)]
                most, places = each.members if each.packed else 1, {}
                found = cluster.candidates(roles[0].needs, each.size, each.partition)
                for name in sorted({m.name for m in found.machines}.difference(each.excluded)):
                    if name in free and each.size.gpus <= free[name].gpus:
                        node = cluster.info(name).node.name
                        places[name] = min(
                            members_served(role.needs, node, devices, most, free=True)
                            for role in roles
                        )
                yield Component.of(each.spec), places

        machines = cluster.inventory.machines
        return room_taken(wanted(), free, machines, whole_nodes=request.sharing == "node")

    def _free(self, cluster: ClusterSnapshot) -> Room:
        """Less what other groups have just counted on, or a burst would all choose alike."""
        ours, nodes, now = self._backend.usage, self._backend.nodes, time.monotonic()
        free = {
            name: machine.size - status.native - ours.get(name, Size())
            for name, machine in cluster.inventory.machines.items()
            if not machine.unusable and (status := nodes.status(name))
        }
        for key, (until, room) in [*self._expected.items()]:
            if until < now or any(job.live and job.shares for job in self._backend.jobs(key)):
                del self._expected[key]
            else:
                free |= {name: free[name] - size for name, size in room.items() if name in free}
        return free
