"""The fields that we read from Kubernetes objects. The generated models cost five times as much."""

from datetime import datetime
from typing import Annotated

from pydantic import AliasPath, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from bridge.k8s.store import Versioned
from bridge.model.pod import Toleration

# A default that cannot be hashed comes from a factory, or pydantic would copy it in depth.
Strings = Annotated[dict[str, str], Field(default_factory=dict)]


def as_seen(item: Versioned) -> dict[str, object]:
    """Metadata that makes a write fail with a conflict if the object has changed since."""
    return {"uid": item.uid, "resourceVersion": str(item.version)}


class Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True, defer_build=True)


class OwnerReference(Wire):
    api_version: str
    kind: str
    name: str
    uid: str
    controller: bool = False


class Metadata(Wire):
    name: str
    uid: str
    resource_version: int
    namespace: str = ""
    labels: Strings
    annotations: Strings
    owner_references: tuple[OwnerReference, ...] = ()
    finalizers: tuple[str, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int = 0


class Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Resources(Wire, coerce_numbers_to_str=True):  # a manifest may say `cpu: 2`
    requests: Strings
    limits: Strings


_NO_RESOURCES = Resources.model_validate({})


class Port(Wire):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = Field("", alias="hostIP")


class Container(Wire):
    name: str = ""
    resources: Resources = Field(default_factory=lambda: _NO_RESOURCES)
    restart_policy: str = ""
    ports: tuple[Port, ...] = ()


class Expression(Wire):
    key: str
    operator: str
    values: tuple[str, ...] = ()


class Term(Wire):
    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[Expression, ...] = ()


class NodeSelector(Wire):
    node_selector_terms: tuple[Term, ...] | None = None


class PreferredTerm(Wire):
    weight: int = 0
    preference: Term = Term()


class NodeAffinity(Wire):
    preferred: tuple[PreferredTerm, ...] = Field(
        (), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )
    required: NodeSelector | None = Field(
        None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class LabelSelector(Wire):
    match_labels: Strings
    match_expressions: tuple[Expression, ...] = ()


class PodTerm(Wire):
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    topology_key: str = ""
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class WeightedPodTerm(Wire):
    weight: int = 0
    pod_affinity_term: PodTerm = PodTerm()


class PodAffinity(Wire):
    preferred: tuple[WeightedPodTerm, ...] = Field(
        (), alias="preferredDuringSchedulingIgnoredDuringExecution"
    )
    required: tuple[PodTerm, ...] = Field(
        (), alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class Affinity(Wire):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire):
    when_unsatisfiable: str = ""
    topology_key: str = ""
    max_skew: int = 1
    min_domains: int = Field(1, ge=1)
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Named(Wire):
    name: str


class PodVolume(Named):
    claim: str | None = Field(
        None, validation_alias=AliasPath("persistentVolumeClaim", "claimName")
    )
    ephemeral: object = None


class PodClaim(Named):
    resource_claim_name: str | None = None


class SchedulingGroup(Wire):  # from Kubernetes 1.36
    pod_group_name: str | None = None


class WorkloadReference(Named):  # only in Kubernetes 1.35
    pod_group: str = ""
    pod_group_replica_key: str = ""


class PodSpec(Wire):
    scheduler_name: str = ""
    priority_class_name: str = ""
    scheduling_group: SchedulingGroup = Field(SchedulingGroup(), exclude=True)
    workload_ref: WorkloadReference | None = Field(None, exclude=True)
    node_name: str | None = Field(None, exclude=True)  # a dump is a cache key in decode.py
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Field(default_factory=lambda: _NO_RESOURCES)
    overhead: Strings
    node_selector: Strings
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    resource_claims: tuple[PodClaim, ...] = ()
    volumes: tuple[PodVolume, ...] = Field((), exclude=True)
    os: Named | None = None
    restart_policy: str = "Always"
    scheduling_gates: tuple[Named, ...] = ()
    termination_grace_period_seconds: int = 30


class ResourceStatus(Wire):
    allocated_resources: dict[str, str] | None = None  # the requests that kubelet has admitted
    resources: Resources | None = None  # what is in force


class ContainerStatus(ResourceStatus):
    name: str = ""
    exit_code: int = Field(
        0, validation_alias=AliasPath("state", "terminated", "exitCode"), exclude=True
    )


class PodStatus(ResourceStatus):
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resize: str = ""  # a condition from Kubernetes 1.33
    # The rest is left out of a dump, which is part of a cache key in decode.py.
    phase: str = Field("", exclude=True)
    conditions: tuple[Condition, ...] = Field((), exclude=True)
    resource_claim_statuses: tuple[PodClaim, ...] = Field((), exclude=True)
    extended_resource_claim_status: object = Field(None, exclude=True)


class Pod(Wire):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()


class Taint(Wire):
    key: str
    value: str = ""
    effect: str
    time_added: str | None = None


class NodeSpec(Wire):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Address(Wire):
    type: str
    address: str


class NodeStatus(Wire):
    addresses: tuple[Address, ...] = ()
    allocatable: Strings
    conditions: tuple[Condition, ...] = ()


class Node(Wire):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = Field(default_factory=lambda: NodeStatus.model_validate({}))
