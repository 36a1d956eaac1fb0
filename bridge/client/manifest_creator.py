"""Makes the caller the creator of a manifest's pods, as the webhook would."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.client.access import Access
from bridge.formats import creator
from bridge.formats.creator import CREATOR_ANNOTATION, Creator
from bridge.k8s.reads import own_user
from bridge.model.pod import Pod
from bridge.workloads.creators import mapping_tenant


async def with_creator(access: Access, pods: Sequence[Pod]) -> list[Pod]:
    tenancies = [each.tenancy for each in access.policies.values()]
    if not any(mapping_tenant(each, pod.namespace) for each in tenancies for pod in pods):
        return [*pods]
    user = await own_user(access.api)
    record = {CREATOR_ANNOTATION: creator.encode(b"", "", creator.POD, Creator(user))}
    return [replace(pod, annotations={**pod.annotations, **record}) for pod in pods]
