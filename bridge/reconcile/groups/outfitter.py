"""Carries out the writes for a pod's volumes and devices."""

from bridge.k8s import storage
from bridge.k8s.api import Api
from bridge.k8s.claims import ClaimWriter
from bridge.k8s.stockroom import Stockroom
from bridge.k8s.writes import Writer
from bridge.model.devices import Assignment
from bridge.model.pod import Pod
from bridge.reconcile.groups import actions
from bridge.reconcile.parallel import in_parallel


class Outfitter:
    def __init__(self, api: Api, stock: Stockroom, writer: Writer) -> None:
        self._api = api
        self._stock = stock
        self._writer = writer
        self._claims = ClaimWriter(api, stock.device_claims)

    async def perform(self, action: actions.Outfit) -> None:
        match action:
            case actions.OrderVolume(order) if order.volume:
                await storage.keep(self._api, self._stock.volumes, order.volume, order.claim)
            case actions.OrderVolume(order):
                claims = self._stock.volume_claims
                await storage.provision(self._api, claims, order.claim, order.node.name)
            case actions.CreateClaim(pod):
                await self._claims.create(pod)
            case actions.ProtectClaim(claim):
                await self._claims.protect(claim)
            case actions.FreeClaim(claim):
                await self._claims.free(claim)
            case actions.AllocateClaims():
                await self._allocate(action)
            case actions.NameClaim(pod):
                await self._writer.name_claim(pod)

    async def _allocate(self, action: actions.AllocateClaims) -> None:
        # Assumed before the first await, so that no other worker picks the same devices.
        undos = [self._claims.assume_allocated(*pair) for pair in action.assignments]

        async def send(pair: tuple[Assignment, Pod]) -> None:
            await self._claims.allocate(*pair)

        try:
            await in_parallel(send, action.assignments)
        finally:
            for undo in undos:  # it does nothing where the server's answer has taken over
                undo()
