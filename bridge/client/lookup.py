"""Looks up pods by a name, or by a Slurm job id."""

import re
from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import replace

from bridge.client.access import Access
from bridge.formats import names
from bridge.k8s import decode
from bridge.k8s.api import Json, RejectedError
from bridge.k8s.owner_cache import OwnerCache
from bridge.model.errors import BridgeError, InputError
from bridge.model.job import DEFAULT_CLUSTER
from bridge.model.pod import Pod
from bridge.model.text import quoted
from bridge.model.workload import POD, Lookup, Ref
from bridge.reconcile.parallel import in_parallel
from bridge.slurmrest import command_queries
from bridge.workloads.owners import describe

_LABEL_LENGTH = 63


def parse_job_id(text: str) -> int | None:
    """squeue shows the components of a heterogeneous job as 68+0, 68+1 and so on."""
    match = re.fullmatch(r"([0-9]{1,10})(\+[0-9]+)?", text.strip())
    return int(match[1]) if match else None


def parse_object_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", name := text.strip().lower()):
        raise InputError(f"{quoted(text)} is not a valid Kubernetes name.")
    return name


async def list_objects(access: Access, path: str, **query: str) -> list[Json]:
    return [raw async for page in access.api.pages(path, query) for raw in page["items"]]


async def our_objects(
    access: Access, namespace: str | None = None, selector: str = ""
) -> AsyncIterator[Json]:
    """The pods that name this scheduler. `selector` is a further field selector."""
    for name in access.policy.scheduler_names:
        query = {"fieldSelector": f"spec.schedulerName={name}{selector and ','}{selector}"}
        async for page in access.api.pages(access.path("pods", namespace), query):
            for raw in page["items"]:
                yield raw


async def our_pods(access: Access, namespace: str | None = None, selector: str = "") -> list[Pod]:
    objects = our_objects(access, namespace, selector)
    return [decode.pod(raw, access.policy.gres) async for raw in objects]


async def with_workloads(
    access: Access,
    owner_cache: OwnerCache,
    pods: Iterable[Pod],
    known: Mapping[Ref, Lookup] | None = None,
) -> list[Pod]:
    """Reads the pods' owners as the scheduler does, but with the user's permissions.

    The objects in `known` are not read again.
    """

    def find(ref: Ref) -> Lookup:
        return (known or {}).get(ref) or (Lookup() if ref.kind == POD else owner_cache.find(ref))

    precedence = access.policy.precedence
    described = [replace(pod, workload=describe(pod, find, precedence)[0]) for pod in pods]
    if unread := list({ref for pod in described for ref in pod.workload.unread}):
        await in_parallel(owner_cache.read, unread)
        return await with_workloads(access, owner_cache, described, known)
    return described


async def _pods_with_job_id(access: Access, job_id: int, namespace: str | None) -> list[Json]:
    """The pods of a job, confirmed by their condition, since anyone can write the label.

    If Slurm has reused the id, the latest job counts.
    """
    label = f"{names.JOB_ID_LABEL}={job_id}"
    found = await list_objects(access, access.path("pods", namespace), labelSelector=label)
    pods = [(decode.pod(raw), raw) for raw in found]
    held = [
        (pod.created, pod.job_ref.nonce, raw)
        for pod, raw in pods
        if pod.job_ref and (pod.job_ref.cluster, pod.job_ref.job_id) == (DEFAULT_CLUSTER, job_id)
        if pod.scheduler in access.policy.scheduler_names  # another may use another Slurm
    ]
    latest = max((each[:2] for each in held), default=(0, ""))[1]
    return [raw for _, nonce, raw in held if nonce == latest]


async def pods_of_job(access: Access, job_id: int) -> list[Json]:
    """Looks in the current namespace, and then in the others, unless the user named one."""
    if found := await _pods_with_job_id(access, job_id, None):
        return found
    where = access.scope
    fix = f"Is the pod still there, and {access.policy.scheduler_names[0]} its scheduler?"
    job = await command_queries.listing(access.slurm, job_id) if access.slurm else None
    if job and not job.namespace:
        raise BridgeError(f"Slurm job {job_id} is not a pod's job.")
    if not (access.target.namespace or access.target.all_namespaces):
        try:
            if found := await _pods_with_job_id(access, job_id, (job and job.namespace) or ""):
                return found
            where = "any namespace"
        except RejectedError:
            fix = "If its pods are in another, name that with -n."
    if job and job.pool and (where == "any namespace" or job.namespace == access.namespace):
        raise BridgeError(
            f"Slurm job {job_id} belongs to the pool {job.pool}, and has no pods. "
            "The bridge releases it when the pool has no use for it."
        )
    raise BridgeError(f"No pod in {where} has Slurm job {job_id}. {fix}")


async def _pods_named(access: Access, text: str) -> list[Json]:
    kind, slash, name = text.strip().lower().rpartition("/")
    name = parse_object_name(name if kind in ("pod", "job") else text)
    found: list[Json] = []
    if kind != "job":
        found = await list_objects(
            access, access.path("pods"), fieldSelector=f"metadata.name={name}"
        )
    if not found and kind != "pod" and len(name) <= _LABEL_LENGTH and name[-1].isalnum():
        label = f"batch.kubernetes.io/job-name={name}"
        found = await list_objects(access, access.path("pods"), labelSelector=label)
    if not found and not slash and (job_id := parse_job_id(name)) is not None:
        return await pods_of_job(access, job_id)
    return found


async def pods_named(access: Access, text: str) -> list[Json]:
    """Finds a pod by its name, or pods by their Job's name or their Slurm job id."""
    job_id = parse_job_id(text) if "+" in text else None  # no name has a plus
    found = await (_pods_named(access, text) if job_id is None else pods_of_job(access, job_id))
    if not found:
        missing = f"There is no pod, or Job with pods, called {quoted(text)} in {access.scope}."
        raise BridgeError(f"{missing} `queue -A` lists them all.")
    if len({raw["metadata"]["namespace"] for raw in found}) > 1:
        raise BridgeError(f"Several namespaces have a {quoted(text)}; choose one with -n.")
    return found
