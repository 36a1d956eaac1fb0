"""The fields that we read from Kubernetes objects. The generated models cost five times as much."""

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from bridge.model.pod import Toleration


class Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, frozen=True)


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
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int = 0


class Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""


class Resources(Wire):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}


class Port(Wire):
    host_port: int = 0
    protocol: str = "TCP"
    host_ip: str = Field("", alias="hostIP")


class Container(Wire):
    resources: Resources = Resources()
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


class NodeAffinity(Wire):
    required: NodeSelector | None = Field(
        None, alias="requiredDuringSchedulingIgnoredDuringExecution"
    )


class PodAffinity(Wire):
    required: tuple[object, ...] = Field((), alias="requiredDuringSchedulingIgnoredDuringExecution")


class Affinity(Wire):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire):
    when_unsatisfiable: str = ""


class Named(Wire):
    name: str


class SchedulingGroup(Wire):  # from Kubernetes 1.36
    pod_group_name: str | None = None


class PodSpec(Wire):
    scheduler_name: str = ""
    scheduling_group: SchedulingGroup = SchedulingGroup()
    node_name: str | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Resources = Resources()
    overhead: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    affinity: Affinity = Affinity()
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[Spread, ...] = ()
    resource_claims: tuple[Named, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()
    termination_grace_period_seconds: int = 30


class PodStatus(Wire):
    phase: str = ""
    conditions: tuple[Condition, ...] = ()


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


class NodeStatus(Wire):
    allocatable: dict[str, str] = {}
    conditions: tuple[Condition, ...] = ()


class Node(Wire):
    metadata: Metadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()
