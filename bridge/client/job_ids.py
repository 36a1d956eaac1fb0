"""Looks up pods by a job's id, which may name its cluster."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from bridge.client.access import Access
from bridge.client.lookup import list_objects, our_objects
from bridge.client.pod_clusters import StrayRecords, job_refs
from bridge.client.terms import job_name, job_title
from bridge.formats import flux_ids, names
from bridge.k8s import decode
from bridge.k8s.api import Json, RejectedError
from bridge.model.command_queries import CommandQueries, Listing
from bridge.model.errors import BridgeError, InputError
from bridge.model.job import JobRef
from bridge.model.pod import Pod
from bridge.model.text import suggestion

T = TypeVar("T")

_ID = re.compile(r"(?:(?!(?:pod|job|pool)/)([a-z0-9][a-z0-9._-]{0,62})/)?([^/]+)", re.I | re.A)
_NUMBER = re.compile(r"([0-9]{1,10})(\+[0-9]+)?")
_LONG_NUMBER = re.compile(r"[0-9]{11,20}")


class NoSuchPodError(BridgeError):
    """It may have been deleted."""


class NoSuchNameError(NoSuchPodError):
    pass


class _NoSuchJobError(NoSuchPodError):
    pass


@dataclass(frozen=True)
class JobId:
    number: int
    cluster: str | None = None
    backend: str | None = None  # set if only one kind of back end spells an id so
    may_be_name: bool = False  # such as foo, which is an id to Flux

    def __str__(self) -> str:
        return job_name(self.cluster, self.number, self.backend or "")

    def title(self, backend: str = "") -> str:
        return job_title(self.cluster, self.number, self.backend or backend)

    def suits(self, backend: str) -> bool:
        return self.backend in (None, backend)


@dataclass(frozen=True)
class _Holder:
    pod: Pod
    ref: JobRef
    raw: Json


def parse_job_id(text: str) -> JobId | None:
    """squeue shows the components of a heterogeneous job as 68+0, 68+1 and so on."""
    if not (match := _ID.fullmatch(text.strip())):
        return None
    cluster, spelt = match[1] and match[1].lower(), match[2]
    if short := _NUMBER.fullmatch(spelt):
        return JobId(int(short[1]), cluster)
    number = int(spelt) if _LONG_NUMBER.fullmatch(spelt) else flux_ids.read(spelt)
    return None if number is None else JobId(number, cluster, "flux", spelt.isascii())


async def by_name_or_id(
    access: Access,
    text: str,
    by_name: Callable[[], Awaitable[T]],
    by_id: Callable[[JobId], Awaitable[T]],
) -> T:
    """Where the text could be either, the name wins. `by_name` raises NoSuchNameError."""
    if (job_id := parse_job_id(text)) is None:
        return await by_name()
    if not job_id.may_be_name:
        return await by_id(job_id)
    try:
        return await by_name()
    except (NoSuchNameError, InputError) as no_name:
        try:
            return await by_id(job_id)
        except _NoSuchJobError:
            is_word = text == text.lower() and not text.strip().rpartition("/")[2][0].isdigit()
            if is_word or not any(job_id.suits(each.backend) for each in access.clusters.values()):
                raise no_name from None
            raise


def _waits_in_clusters(raw: Json) -> bool:
    conditions = raw.get("status", {}).get("conditions", ())
    return any(each["type"] == names.CLUSTERS_CONDITION for each in conditions)


async def _candidates(access: Access, number: int, namespace: str | None) -> list[Json]:
    """A pod's label shows just one of the jobs that it has in several clusters."""
    label = f"{names.JOB_ID_LABEL}={number}"
    found = await list_objects(access, access.path("pods", namespace), labelSelector=label)
    refs = [ref for raw in found if (ref := decode.job_ref(raw))]
    if access.policy.clusters or not refs or any(ref.cluster for ref in refs):
        unbound = our_objects(access, namespace, "spec.nodeName=")
        found += [raw async for raw in unbound if _waits_in_clusters(raw)]
    return [*{raw["metadata"]["uid"]: raw for raw in found}.values()]


async def _holders(access: Access, number: int, namespace: str | None) -> list[_Holder]:
    """In any cluster. A pod's condition confirms its job, since anyone can write the label."""
    found = await _candidates(access, number, namespace)
    pods = await StrayRecords(access).corrected([*map(decode.pod, found)], ended=True)
    return [
        _Holder(pod, ref, raw)
        for pod, raw in zip(pods, found, strict=True)
        if pod.scheduler in access.policy.scheduler_names  # another may use another Slurm
        for ref in job_refs(pod)
        if ref.job_id == number
    ]


def _choice(holder: _Holder) -> str:
    if holder.ref.cluster:
        name = job_name(holder.ref.cluster, holder.ref.job_id, holder.ref.backend)
        return f"{name} (the pod {holder.pod.path})"
    return f"the name of the pod {holder.pod.path}, whose record names no cluster"


async def pods_with_job_id(access: Access, job_id: JobId, namespace: str | None) -> list[Json]:
    """If Slurm has reused the id, the latest job counts."""
    holders = await _holders(access, job_id.number, namespace)
    holders = [each for each in holders if job_id.suits(each.ref.backend)]
    holders.sort(key=lambda each: (each.pod.created, each.ref.nonce))
    latest = {each.ref.cluster: each for each in holders}
    meant = [
        each
        for name, each in sorted(latest.items())
        if job_id.cluster in (None, name) and access.target.covers(name)
    ]
    if len(meant) > 1:
        choices = " or ".join(map(_choice, meant))
        raise InputError(
            f"Several clusters have a {job_id.title(meant[0].ref.backend)}. Write {choices}."
        )
    if not meant and (unnamed := latest.get("")):
        job = job_title(None, job_id.number, unnamed.ref.backend)
        raise BridgeError(
            f"The pod {unnamed.pod.path} has a {job}, but its record names no "
            "cluster. If that is the job, give the pod's name or the bare id, without --cluster."
        )
    jobs = {(each.ref.cluster, each.ref.nonce) for each in meant}
    return [each.raw for each in holders if (each.ref.cluster, each.ref.nonce) in jobs]


async def _listing(access: Access, job_id: JobId) -> Listing | None:
    """Of the clusters' jobs with that id, one that has pods comes first."""
    if (asked := access.clusters.get(job_id.cluster) if job_id.cluster else access) is None:
        return None

    async def read(own: Access, queries: CommandQueries) -> Listing | None:
        return await queries.listing(job_id.number) if job_id.suits(own.backend) else None

    jobs = [job for job in (await asked.ask(read)).values() if job and job.record is not None]
    if len(with_pods := [job for job in jobs if job.namespace]) == 1:
        return with_pods[0]
    has_all_answers = all(
        each.queries for each in asked.clusters.values() if job_id.suits(each.backend)
    )
    return jobs[0] if jobs and not with_pods and has_all_answers else None


async def pods_of_job(access: Access, job_id: JobId) -> list[Json]:
    """Looks in the current namespace, and then in the others, unless the user named one."""
    if job_id.cluster and not access.target.covers(job_id.cluster):
        raise InputError(f"The job {job_id} is not{access.cluster_scope}; leave out --cluster.")
    if found := await pods_with_job_id(access, job_id, None):
        return found
    where, title = access.scope, job_id.title(access.backend)
    fix = f"Is the pod still there, and {access.policy.scheduler_names[0]} its scheduler?"
    job = await _listing(access, job_id)
    if job and not job.namespace:
        raise BridgeError(f"{title} is not a pod's job.")
    if not (access.target.namespace or access.target.all_namespaces):
        try:
            if found := await pods_with_job_id(access, job_id, (job and job.namespace) or ""):
                return found
            where = "any namespace"
        except RejectedError:
            fix = "If its pods are in another, name that with -n."
    if job and job.pool and (where == "any namespace" or job.namespace == access.namespace):
        raise BridgeError(
            f"{title} belongs to the pool {job.pool}, and has no pods. "
            "The bridge releases it when the pool has no use for it."
        )
    if (name := job_id.cluster) and (known := access.policy.clusters) and name not in known:
        fix = f"The settings have no cluster {name}{suggestion(name, known)}."
    raise _NoSuchJobError(f"No pod in {where} has {title}{access.cluster_scope}. {fix}")
