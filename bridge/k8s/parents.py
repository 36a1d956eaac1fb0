"""From the JSON of owners and PodGroups to Parent values. Raises ValueError on bad input.

Of most kinds we read only the metadata. For the kinds in READERS, we read the spec too.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial

from pydantic import AliasChoices, AliasPath, Field

from bridge.k8s import decode
from bridge.k8s.api import Json
from bridge.k8s.job_failures import retries_left
from bridge.k8s.wire import Metadata, Named, Wire
from bridge.model import workload
from bridge.model.quantity import parse_amount
from bridge.model.workload import Kind, Parent, Ref, StartupGroup

_INDEXES = re.compile(r"([0-9]{1,10})(?:-([0-9]{1,10}))?")  # Kubernetes too skips what is not one
# Volcano repeats minResources under the names that a ResourceQuota uses.
_FOR_QUOTAS = re.compile(r"pods\Z|count/|requests\.|limits\.")
_MAX_IGNORED = 5
_DEFAULTS: Mapping[str, tuple[object, ...]] = {
    "queue": ("default",),
    "disruptionMode": ("Pod", "Single", {"single": {}}),
    "preemptionPolicy": ("PreemptLowerPriority",),
}
_NATIVE_FIELDS = (
    "parentCompositePodGroupName", "podGroupTemplateRef", "resourceClaims",
    "schedulingConstraints", "schedulingPolicy", "workloadRef",
)  # fmt: skip
# A template's fields are judged in the group that is made from it.
_WORKLOAD_FIELDS = ("compositePodGroupTemplates", "controllerRef", "podGroups", "podGroupTemplates")


class _JobSpec(Wire):
    parallelism: int = 1
    completions: int | None = None
    active_deadline_seconds: int | None = None

    def size(self, settled: int = 0) -> int:
        """The lesser of parallelism and the completions still owed."""
        total = self.parallelism if self.completions is None else self.completions
        return max(0, min(self.parallelism, total - settled))


class _Job(Wire):
    spec: _JobSpec = _JobSpec()
    succeeded: int = Field(0, validation_alias=AliasPath("status", "succeeded"))
    failed_indexes: str = Field("", validation_alias=AliasPath("status", "failedIndexes"))


def _job(raw: Json, parent: Parent) -> Parent:
    job = _Job.model_validate(raw)
    spans = filter(None, map(_INDEXES.fullmatch, job.failed_indexes.split(",")))
    failed = sum(max(0, int(span[2] or span[1]) - int(span[1]) + 1) for span in spans)
    size = job.spec.size(job.succeeded + failed)
    deadline = job.spec.active_deadline_seconds
    done, left = job.spec.size() - size, retries_left(raw, job.spec.parallelism)
    return replace(parent, size=size, done=done, deadline=deadline, retries_left=left)


class _ReplicatedJob(Named):
    replicas: int = 1
    spec: _JobSpec = Field(_JobSpec(), validation_alias=AliasPath("template", "spec"))
    depends_on: tuple[dict[str, str], ...] = ()


class _ReplicatedJobStatus(Named):
    succeeded: int = 0


class _JobSet(Wire):
    jobs: tuple[_ReplicatedJob, ...] = Field(
        (), validation_alias=AliasPath("spec", "replicatedJobs")
    )
    order: str = Field(
        "", validation_alias=AliasPath("spec", "startupPolicy", "startupPolicyOrder")
    )
    statuses: tuple[_ReplicatedJobStatus, ...] = Field(
        (), validation_alias=AliasPath("status", "replicatedJobsStatus")
    )


def _job_set(raw: Json, parent: Parent) -> Parent:
    """A Job that is created only after another runs cannot be in that one's gang."""
    job_set = _JobSet.model_validate(raw)
    succeeded = {each.name: each.succeeded for each in job_set.statuses}
    firsts: dict[object, str] = {}
    group_of: dict[str, str] = {}
    sizes: Counter[str] = Counter()
    for job in job_set.jobs:
        after = frozenset(frozenset(each.items()) for each in job.depends_on)
        startup_group = firsts.setdefault(
            job.name if job_set.order == "InOrder" else after, job.name
        )
        group_of[job.name] = startup_group
        sizes[startup_group] += max(0, job.replicas - succeeded.get(job.name, 0)) * job.spec.size()
    startup_groups = {
        job.name: StartupGroup(
            group_of[job.name] if len(firsts) > 1 else "",
            sizes[group_of[job.name]],
            job.spec.size(),
        )
        for job in job_set.jobs
    }
    return replace(parent, startup_groups=startup_groups)


class _LeaderWorkerSet(Wire):
    policy: str = Field("", validation_alias=AliasPath("spec", "startupPolicy"))


def _leader_worker_set(raw: Json, parent: Parent) -> Parent:
    policy = _LeaderWorkerSet.model_validate(raw).policy
    return replace(parent, leader_first=policy == "LeaderReady")


def _ignored(raw: Json, read: Collection[str]) -> tuple[str, ...]:
    """The other fields of the spec, unless they have the values that the API server fills in."""
    spec = raw.get("spec")
    stated = spec.items() if isinstance(spec, dict) else ()
    names = (k for k, v in stated if v and k not in read and v not in _DEFAULTS.get(k, ()))
    return tuple(f"spec.{name[:60]}" for name in sorted(names)[:_MAX_IGNORED])


class _PodGroup(Wire, coerce_numbers_to_str=True):
    """scheduler-plugins' and Volcano's."""

    min_member: int = Field(1, validation_alias=AliasPath("spec", "minMember"))
    tasks: dict[str, int] | None = Field(None, validation_alias=AliasPath("spec", "minTaskMember"))
    resources: dict[str, str] | None = Field(
        None, validation_alias=AliasPath("spec", "minResources")
    )
    topology: dict[str, object] | None = Field(
        None, validation_alias=AliasPath("spec", "networkTopology")
    )
    status: dict[str, object] | None = None


def _pod_group(raw: Json, parent: Parent, *, has_tasks: bool = False) -> Parent:
    group = _PodGroup.model_validate(raw)
    hard = group.topology is not None and group.topology.get("mode", "hard") == "hard"
    unsupported = ("a hard networkTopology",) if hard else ()
    tasks = {name: least for name, least in (group.tasks or {}).items() if least > 0}
    # Volcano's Job controller writes each task's replicas there, even if minMember is lower.
    by_task = has_tasks and sum(tasks.values()) <= group.min_member
    read = ("minMember", "minResources", *["minTaskMember"] * by_task, *["networkTopology"] * hard)
    stated = (pair for pair in (group.resources or {}).items() if not _FOR_QUOTAS.match(pair[0]))
    return replace(
        parent,
        size=group.min_member,
        unsupported=unsupported,
        ignored=_ignored(raw, read),
        tasks=tuple(sorted(tasks.items())) if by_task else (),
        min_resources=tuple((name, parse_amount(name, text)) for name, text in sorted(stated)),
        status=group.status or {},
    )


class _TopologyConstraint(Wire):
    key: str


class _NativeSpec(Wire):
    """A PodGroup's or a CompositePodGroup's. With the `basic` policy it has no minimum."""

    minimum: int | None = Field(
        None,
        validation_alias=AliasChoices(
            AliasPath("schedulingPolicy", "gang", "minCount"),
            AliasPath("schedulingPolicy", "gang", "minGroupCount"),
        ),
    )
    parent_composite_pod_group_name: str | None = None
    workload_in_v1alpha2: str = Field(
        "", validation_alias=AliasPath("podGroupTemplateRef", "workload", "workloadName")
    )
    workload: str = Field("", validation_alias=AliasPath("workloadRef", "workloadName"))
    topology: tuple[_TopologyConstraint, ...] | None = Field(
        None, validation_alias=AliasPath("schedulingConstraints", "topology")
    )
    resource_claims: tuple[object, ...] | None = None


def _native_pod_group(raw: Json, parent: Parent) -> Parent:
    spec = _NativeSpec.model_validate(raw.get("spec", {}))
    name, above = spec.workload or spec.workload_in_v1alpha2, spec.parent_composite_pod_group_name
    keys = [*dict.fromkeys(each.key for each in spec.topology or ())]
    present = {"more than one topology key": keys[1:], "resourceClaims": spec.resource_claims}
    return replace(
        parent,
        size=spec.minimum or 1,
        basic=spec.minimum is None,
        composite=Ref(workload.COMPOSITE_POD_GROUP, parent.namespace, above) if above else None,
        template_of=Ref(workload.WORKLOAD, parent.namespace, name) if name else None,
        topology_key=keys[0] if keys else "",
        unsupported=tuple(field for field, value in present.items() if value),
        ignored=_ignored(raw, _NATIVE_FIELDS),
        status=_PodGroup.model_validate(raw).status or {},
    )


class _WorkloadPodGroup(Named):
    min_count: int = Field(1, validation_alias=AliasPath("policy", "gang", "minCount"))


class _Workload(Wire):
    """Kubernetes 1.35's. From 1.36 each pod group is an object of its own."""

    pod_groups: tuple[_WorkloadPodGroup, ...] = Field(
        (), validation_alias=AliasPath("spec", "podGroups")
    )


def _workload(raw: Json, parent: Parent) -> Parent:
    groups = _Workload.model_validate(raw).pod_groups
    return replace(
        parent,
        pod_groups={each.name: each.min_count for each in groups},
        ignored=_ignored(raw, _WORKLOAD_FIELDS),
    )


READERS: Mapping[Kind, Callable[[Json, Parent], Parent]] = {
    workload.JOB: _job,
    workload.JOB_SET: _job_set,
    workload.LEADER_WORKER_SET: _leader_worker_set,
    workload.WORKLOAD: _workload,
    workload.NATIVE_POD_GROUP: _native_pod_group,
    workload.COMPOSITE_POD_GROUP: _native_pod_group,
    workload.PLUGINS_POD_GROUP: _pod_group,
    workload.VOLCANO_POD_GROUP: partial(_pod_group, has_tasks=True),
}


def parent(kind: Kind, raw: Json) -> Parent:
    meta = Metadata.model_validate(raw.get("metadata"))
    found = Parent(
        name=meta.name,
        namespace=meta.namespace,
        uid=meta.uid,
        version=meta.resource_version,
        annotations=decode.annotations(meta),
        controller=decode.controller(meta),
    )
    return READERS[kind](raw, found) if kind in READERS else found
