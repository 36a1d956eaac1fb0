"""As much of a pod as scheduling needs."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Self

from bridge.model.job import Member, Placeholder
from bridge.model.node import Taint
from bridge.model.resources import Size
from bridge.model.workload import Ref, Workload

_UNOWNED = Workload()


@dataclass(frozen=True, slots=True)
class Toleration:
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or self.value == taint.value)
        )


@dataclass(frozen=True, slots=True)
class Requirement:
    """One expression of a node selector term."""

    key: str
    operator: str
    values: tuple[str, ...] = ()
    on_name: bool = False  # from matchFields, whose only field is the node's name


@dataclass(frozen=True, slots=True)
class HostPort:
    port: int
    protocol: str = "TCP"
    address: str = ""  # empty for all addresses


@dataclass(frozen=True, slots=True, kw_only=True)
class Needs:
    """What a pod needs of its node. Pods with equal needs may use the same nodes."""

    requests: tuple[tuple[str, int], ...] = ()
    node_selector: tuple[tuple[str, str], ...] = ()
    affinity: tuple[tuple[Requirement, ...], ...] | None = None  # any one term must hold
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    pods: int = 1

    @classmethod
    def together(cls, counts: Iterable[tuple["Needs", int]]) -> Self:
        """The room that so many pods of each kind take on one node."""
        requests: Counter[str] = Counter()
        ports: list[HostPort] = []
        pods = 0
        for needs, count in counts:
            requests.update({name: amount * count for name, amount in needs.requests})
            ports += needs.host_ports * min(count, 2)  # two are enough to show a clash
            pods += count
        return cls(requests=tuple(sorted((+requests).items())), host_ports=tuple(ports), pods=pods)

    @classmethod
    def most(cls, several: Iterable["Needs"]) -> Self:
        """Room that is enough for any one of these."""
        requests: Counter[str] = Counter()
        ports: Counter[HostPort] = Counter()
        pods = 0
        for needs in several:
            requests |= Counter(dict(needs.requests))
            ports |= Counter(needs.host_ports)
            pods = max(pods, needs.pods)
        return cls(
            requests=tuple(sorted(requests.items())), host_ports=(*ports.elements(),), pods=pods
        )

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


@dataclass(frozen=True, slots=True)
class Waiting:
    """Why a pod is not bound: the reason and message of its PodScheduled condition."""

    reason: str
    message: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod:
    namespace: str
    name: str
    uid: str
    version: int = field(default=0, compare=False)
    scheduler: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)  # only those that concern us
    controller: Ref | None = None
    pod_group: str | None = None  # from spec.schedulingGroup
    workload: Workload = _UNOWNED  # filled in by the roster
    gates: tuple[str, ...] = ()
    needs: Needs = Needs()
    unsupported: tuple[str, ...] = ()  # hard constraints that we cannot honour, by field name
    size: Size = field(default_factory=Size)  # the larger of requests and limits
    grace: int = 30
    node: str | None = None
    running: bool = False
    stopped: bool = False
    succeeded: bool = False
    terminating: bool = False
    deletion_grace: int = 0  # 0 unless a graceful delete is under way
    placeholder: Placeholder | None = None
    waiting: Waiting | None = None

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def member(self) -> Member:
        return Member(self.namespace, self.name, self.uid, self.grace)

    @property
    def done(self) -> bool:
        """It runs nothing, and never will again."""
        return self.stopped or (self.terminating and self.node is None)

    @property
    def unbound(self) -> bool:
        """It waits for a node."""
        return self.node is None and not self.done

    @property
    def active(self) -> bool:
        """It has a node, and has not been told to stop."""
        return self.node is not None and not self.stopped and not self.terminating

    @property
    def finished(self) -> bool:
        """It did its work. A pod that is deleted can exit with 0 as well."""
        return self.succeeded and not self.terminating
