"""Finds pods by what people know of them: a name, or a number in squeue."""

import re
from collections.abc import Iterable, Mapping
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
from bridge.slurmrest import overview
from bridge.workloads.owners import describe

_LABEL_LENGTH = 63


def job_number(text: str) -> int | None:
    """squeue shows the components of a heterogeneous job as 68+0, 68+1 and so on."""
    match = re.fullmatch(r"([0-9]{1,10})(\+[0-9]+)?", text.strip())
    return int(match[1]) if match else None


def object_name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]{0,252}", name := text.strip().lower()):
        raise InputError(f"{quoted(text)} cannot be the name of anything in Kubernetes.")
    return name


async def listed(access: Access, path: str, **query: str) -> list[Json]:
    return [raw async for page in access.api.pages(path, query) for raw in page["items"]]


async def our_pods(access: Access, namespace: str | None = None, selector: str = "") -> list[Pod]:
    """`selector` is on further fields."""
    found = []
    for name in access.policy.scheduler_names:
        query = {"fieldSelector": f"spec.schedulerName={name}{selector and ','}{selector}"}
        async for page in access.api.pages(access.path("pods", namespace), query):
            found += [decode.pod(raw, access.policy.gres) for raw in page["items"]]
    return found


async def with_workloads(
    owner_cache: OwnerCache, pods: Iterable[Pod], known: Mapping[Ref, Lookup] | None = None
) -> list[Pod]:
    """As the scheduler does, but with this person's rights. `known` objects are not read."""

    def find(ref: Ref) -> Lookup:
        return (known or {}).get(ref) or (Lookup() if ref.kind == POD else owner_cache.find(ref))

    described = [replace(pod, workload=describe(pod, find)[0]) for pod in pods]
    if unread := list({ref for pod in described for ref in pod.workload.unread}):
        await in_parallel(owner_cache.read, unread)
        return await with_workloads(owner_cache, described, known)
    return described


async def _holding(access: Access, job_id: int, namespace: str | None) -> list[Json]:
    """Anyone can write a label, but not a condition. Of jobs that had one id, the latest counts."""
    label = f"{names.JOB_ID_LABEL}={job_id}"
    found = await listed(access, access.path("pods", namespace), labelSelector=label)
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
    """A job's id tells no namespace, so unless one is named, look wherever this person may."""
    if found := await _holding(access, job_id, None):
        return found
    where = access.scope
    mend = f"Is the pod still there, and {access.policy.scheduler_names[0]} its scheduler?"
    job = await overview.listing(access.slurm, job_id) if access.slurm else None
    if job and not job.namespace:
        raise BridgeError(f"Slurm job {job_id} is not a pod's job.")
    if not (access.target.namespace or access.target.everywhere):
        try:
            if found := await _holding(access, job_id, (job and job.namespace) or ""):
                return found
            where = "any namespace"
        except RejectedError:
            mend = "If its pods are in another, name that with -n."
    raise BridgeError(f"No pod in {where} has Slurm job {job_id}. {mend}")


async def _pods_called(access: Access, text: str) -> list[Json]:
    kind, slash, name = text.strip().lower().rpartition("/")
    name = object_name(name if kind in ("pod", "job") else text)
    found: list[Json] = []
    if kind != "job":
        found = await listed(access, access.path("pods"), fieldSelector=f"metadata.name={name}")
    if not found and kind != "pod" and len(name) <= _LABEL_LENGTH and name[-1].isalnum():
        label = f"batch.kubernetes.io/job-name={name}"
        found = await listed(access, access.path("pods"), labelSelector=label)
    if not found and not slash and (job_id := job_number(name)) is not None:
        return await pods_of_job(access, job_id)
    return found


async def one_pod(access: Access, text: str) -> Pod:
    """By its own name, its Job's, or its Slurm job's id. Of several, the oldest that waits."""
    job_id = job_number(text) if "+" in text else None  # no name has a plus
    found = await (_pods_called(access, text) if job_id is None else pods_of_job(access, job_id))
    pods = [decode.pod(raw, access.policy.gres) for raw in found]
    if not pods:
        missing = f"There is no pod, or Job with pods, called {quoted(text)} in {access.scope}."
        raise BridgeError(f"{missing} `queue -A` lists them all.")
    if len({pod.namespace for pod in pods}) > 1:
        raise BridgeError(f"Several namespaces have a {quoted(text)}; choose one with -n.")
    return min(pods, key=lambda pod: (not pod.unbound, pod.done, pod.created, pod.name))
