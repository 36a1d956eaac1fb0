"""The rules that relate a pod to other pods, and a pod's preferences among nodes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Protocol

from bridge.model.node import Node
from bridge.model.selector import HOSTNAME, Requirement, selects

NO_POD = (Requirement("", "In"),)  # what a missing labelSelector selects
Labels = Mapping[str, str]


def domain(node: Node, topology: str) -> str | None:
    """The node's zone, rack or the like. None if it lacks that label."""
    return node.name if topology == HOSTNAME else node.labels.get(topology)


@dataclass(frozen=True, slots=True)
class PodTerm:
    """Some pods, and the node label whose domains they are counted in."""

    selector: tuple[Requirement, ...]
    namespaces: frozenset[str] | None  # None for all
    topology: str = HOSTNAME
    # `resolved` folds these into the first two fields:
    namespace_selector: tuple[Requirement, ...] | None = None
    label_keys: tuple[tuple[str, str], ...] = ()  # each with In, or NotIn for mismatchLabelKeys

    def matches(self, namespace: str, labels: Labels) -> bool:
        within = self.namespaces is None or namespace in self.namespaces
        return within and selects(self.selector, labels)

    def resolved(self, labels: Labels, selected: frozenset[str]) -> "PodTerm":
        """For a pod with these labels. `selected` are the namespaces that its selector picks."""
        if self.namespace_selector is None and not self.label_keys:
            return self
        present = {each.key for each in self.selector}  # the API server may have added them
        added = tuple(
            Requirement(key, operator, (labels[key],))
            for key, operator in self.label_keys
            if key in labels and key not in present
        )
        namespaces = None if self.namespaces is None else self.namespaces | selected
        return PodTerm((*self.selector, *added), namespaces, self.topology)


class Labelled(Protocol):
    @property
    def namespace(self) -> str: ...
    @property
    def labels(self) -> Labels: ...


@dataclass(frozen=True, slots=True)
class PodQuery:
    """The pods that one rule counts: those that match all of these terms."""

    terms: frozenset[PodTerm]
    terminating: Literal["all", "foreign", "none"] = "all"  # the terminating pods that count

    def matches(self, pod: Labelled) -> bool:
        return all(term.matches(pod.namespace, pod.labels) for term in self.terms)


Counts = Mapping[PodQuery, Mapping[str, int]]  # how many such pods each node has


@dataclass(frozen=True, slots=True)
class SpreadConstraint:
    term: PodTerm
    max_skew: int = 1
    min_domains: int = 1
    honors_affinity: bool = True  # only the nodes that the pod selects count
    honors_taints: bool = False  # only the nodes that it tolerates count

    def with_term(self, term: PodTerm) -> "SpreadConstraint":
        return self if term is self.term else replace(self, term=term)


@dataclass(frozen=True, slots=True)
class Preferences:
    """Each entry but those of `spread` comes with its weight."""

    nodes: tuple[tuple[int, tuple[Requirement, ...]], ...] = ()
    pods: tuple[tuple[int, PodTerm], ...] = ()  # a negative weight is an anti-affinity
    spread: tuple[SpreadConstraint, ...] = ()
