"""Which of a running job's devices go to which claim."""

from dataclasses import replace

import pytest

from bridge.formats.names import CLAIM_FINALIZER
from bridge.model.gres import DEFAULT_TABLE
from bridge.model.job import ResourceIds
from bridge.model.resources import Gres
from bridge.model.storage import Storage
from bridge.placement.claims import with_claims
from bridge.reconcile.groups.actions import Binding
from bridge.reconcile.groups.prebind.devices import allocate_devices
from tests.unit import dra, samples
from tests.unit.deciding import snapshot_of
from tests.unit.dra import claim, wanting
from tests.unit.test_device_requests import gpus, model


async def allocated(listed, *claims):
    """For a pod with each claim, in a job that has the whole node. Or else the node's rejection."""
    claims = [replace(each, finalizers=(CLAIM_FINALIZER,)) for each in claims]
    cache = await dra.filled([dra.resource_slice("n1", listed)], [dra.device_class()], claims)
    devices, machine = cache.snapshot(), samples.machine()
    known = samples.inventory(replace(machine, gres=(Gres("gpu", count=len(listed)),)))
    indexes = frozenset(("gpu", n) for n in range(len(listed)))
    job = samples.job(resource_ids={"n1": ResourceIds(devices=indexes)})
    pods = (samples.pod(each.name, device_claims=(each.name,)) for each in claims)
    bindings = [
        Binding(with_claims(pod, Storage(), devices, DEFAULT_TABLE), samples.node(), rank)
        for rank, pod in enumerate(pods)
    ]
    snapshot = replace(snapshot_of([], [], known=known), devices=devices)
    found = allocate_devices(snapshot, job, bindings)
    if isinstance(found, dict):
        return str(found["n1"])
    return {pod.name: [d.name for _, d in each.devices] for each, pod in found[-1].assignments}


async def test_a_member_leaves_the_devices_that_only_another_can_use():
    claims = claim(wanting(2), name="any"), claim(wanting(2, model("h")), name="picky")

    found = await allocated(gpus("h", "h", "a", "a"), *claims)

    assert found == {"any": ["gpu-2", "gpu-3"], "picky": ["gpu-0", "gpu-1"]}


@pytest.mark.parametrize(
    ("made", "named"),
    [
        (claim(wanting(2), constraints=[{"distinctAttribute": "a/b"}]), "distinctAttribute"),
        (claim(*[wanting(1, model("h"))] * 17), "more than 16 requests"),
    ],
)
async def test_a_claim_made_again_with_what_is_not_supported_gets_no_devices(made, named):
    """The pod's job can start before the bridge has withdrawn it."""
    assert named in await allocated(gpus(*"a" * 17), made)
