"""Keeps a forged record of a pod's creator out of the cache."""

from dataclasses import replace

from bridge.formats import creator
from bridge.formats.creator import CREATOR_ANNOTATION
from bridge.model.pod import Pod

_MAX_SKEW_SECONDS = 60  # between the webhook's clock and the API server's


def verified(pod: Pod, key: bytes | None) -> Pod:
    """A pod has no UID yet when it is admitted, so it is the time that tells a copied record."""
    if (text := pod.annotations.get(CREATOR_ANNOTATION)) is None:
        return pod
    found = creator.decode(key, pod.namespace, creator.POD, text) if key else None
    if found and abs(found.at - pod.created) <= _MAX_SKEW_SECONDS:
        return pod
    kept = {name: value for name, value in pod.annotations.items() if name != CREATOR_ANNOTATION}
    return replace(pod, annotations=kept)
