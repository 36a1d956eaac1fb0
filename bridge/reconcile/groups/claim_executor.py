"""Carries out the actions on a pod's volume claims and device claims."""

from bridge.k8s import storage
from bridge.k8s.api import Api
from bridge.k8s.cache import Cache
from bridge.k8s.resource_claim_writes import ClaimWriter
from bridge.k8s.writes import Writer
from bridge.model.reservation import ClaimDevices, Reservation
from bridge.reconcile.groups import actions
from bridge.reconcile.parallel import in_parallel
from bridge.reconcile.reservations import Reservations


class ClaimExecutor:
    def __init__(self, api: Api, cache: Cache, writer: Writer, reservations: Reservations) -> None:
        self._api = api
        self._volumes = cache.volumes
        self._writer = writer
        self._reservations = reservations
        self._claims = ClaimWriter(api, cache.devices.claims)

    async def perform(self, action: actions.ClaimAction) -> None:
        match action:
            case actions.BindVolume(binding) if binding.volume:
                await storage.prebind(
                    self._api, self._volumes.volumes, binding.volume, binding.claim
                )
            case actions.BindVolume(binding):
                claims = self._volumes.claims
                await storage.provision(self._api, claims, binding.claim, binding.node.name)
            case actions.CreateClaim(pod):
                await self._claims.create(pod)
            case actions.ProtectClaim(claim):
                await self._claims.add_finalizer(claim)
            case actions.FreeClaim(claim):
                await self._claims.free(claim)
            case actions.AllocateClaims():
                await self._allocate(action)
            case actions.NameClaim(pod):
                await self._writer.name_claim(pod)

    async def _allocate(self, action: actions.AllocateClaims) -> None:
        reserved = []
        for assignment, pod in action.assignments:
            reserved.append(Reservation(pod.uid, ClaimDevices(assignment.claim.uid)))
            self._reservations.reserve(reserved[-1], self._claims.assume_allocated(assignment, pod))
        try:
            await in_parallel(lambda pair: self._claims.allocate(*pair), action.assignments)
        finally:
            for reservation in reserved:  # the server's answers are in the cache by now
                self._reservations.unreserve(reservation)
