"""What the webhook refuses. Requests are validated by the same code as in the scheduler."""

from collections.abc import Iterator
from dataclasses import replace

from bridge.formats import names
from bridge.k8s import decode
from bridge.k8s.api import Json
from bridge.model.errors import InvalidRequestError
from bridge.model.inventory import Inventory
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.pool import booked_for
from bridge.model.resources import Size
from bridge.model.workload import Lookup, Workload
from bridge.workloads.annotations import member_settings
from bridge.workloads.gangs import declared_gang
from bridge.workloads.gangs.common import OwnerChain
from bridge.workloads.request import read_group_spec

_UNREAD = Lookup()


def as_pod(raw: Json, namespace: str, policy: Policy) -> Pod:
    """The pod itself, or the pod that a workload would create. Raises ValueError if malformed."""
    if raw.get("kind") == "Pod":
        pod = decode.unsaved_pod(raw, namespace, policy.gres)
        return replace(pod, job_ref=decode.job_ref(raw))
    layers = [raw]
    while nested := next(
        filter(None, map(layers[-1]["spec"].get, ("jobTemplate", "template"))), None
    ):
        layers.append(nested)
    pod = decode.unsaved_pod(layers.pop(), namespace, policy.gres)
    owner_name = f"{raw['kind']} {raw['metadata'].get('name', '')}".strip()
    inherited = tuple(
        (owner_name, each.get("metadata", {}).get("annotations", {})) for each in layers
    )
    return replace(pod, workload=Workload(inherited=inherited[::-1], precedence=policy.precedence))


def names_a_partition(pod: Pod) -> bool:
    return any(name == "partition" for name, _ in member_settings(pod))


def problem(pod: Pod, policy: Policy, inventory: Inventory) -> str | None:
    """Why the pod could never be scheduled, whatever nodes there are."""
    gang = declared_gang(OwnerChain(pod, (), lambda _: _UNREAD))
    if gang and gang.invalid:
        return gang.problem
    if gang and gang.pod_group:  # its annotations may win over the pod's
        return None
    try:
        read_group_spec([pod], pod.path, policy, inventory)
    except InvalidRequestError as error:
        return str(error)
    return None


def protected_key_changes(before: Json | None, after: Json) -> Iterator[str]:
    """Yields a message for each label or annotation of the bridge's that a user has changed.

    The bridge writes these through a pod's status and binding, which the webhook never sees.
    """
    ref = decode.job_ref(before) if before else None
    # Until the bridge has written it, this is a user's slip for `slurm-bridge/clusters`.
    cluster = (names.CLUSTER_LABEL,) if ref and ref.cluster and ref.stage == "granted" else ()
    guarded = (
        ("labels", (names.JOB_ID_LABEL, *cluster)),
        ("annotations", (*names.WRITTEN_ANNOTATIONS, *cluster)),
    )
    for kind, keys in guarded:
        old, new = ((each or {}).get("metadata", {}).get(kind, {}) for each in (before, after))
        for key in keys:
            if old.get(key) != new.get(key):
                fix = "Leave it as it is" if before else "Create the pod without it"
                yield f"Only slurm-bridge writes the {kind[:-1]} {key}. {fix}."


def resize_problem(before: Pod, after: Pod, policy: Policy) -> str | None:
    if before.node and before.in_pool:
        grows = not booked_for(after, policy).fits(booked_for(before, policy))
        fix = "Create a new pod of the larger size."
        return f"A pod in a pool cannot grow, since others share its job. {fix}" if grows else None
    granted = before.size.granted | Size(0, before.size.memory_mib or policy.default_memory_mib)
    if before.node is None or after.size.fits(granted):
        return None
    return (
        f"A Slurm job cannot grow, so a pod can be resized only within the {granted.cpus} CPU and "
        f"{granted.memory_mib} MiB that it has. Create a new pod of the larger size."
    )
