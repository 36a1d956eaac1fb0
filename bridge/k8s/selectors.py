"""From the JSON of selectors to our values."""

from bridge.k8s import wire
from bridge.model.selector import NodeSelector, PodTerm, Requirement


def of_nodes(selector: wire.NodeSelector | None) -> NodeSelector | None:
    if selector is None:
        return None
    return tuple(
        (
            *(Requirement(e.key, e.operator, e.values) for e in term.match_expressions),
            *(Requirement(e.key, e.operator, e.values, on_name=True) for e in term.match_fields),
        )
        for term in selector.node_selector_terms or ()
    )


def of_labels(selector: wire.LabelSelector) -> tuple[Requirement, ...]:
    return (
        *(Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items())),
        *(Requirement(e.key, e.operator, e.values) for e in selector.match_expressions),
    )


def anti_affinity_terms(affinity: wire.PodAffinity, namespace: str) -> frozenset[PodTerm]:
    """Any namespaceSelector stands for all namespaces. We refuse it in our own pods."""
    return frozenset(
        PodTerm(
            of_labels(term.label_selector),
            None if term.namespace_selector else frozenset(term.namespaces or (namespace,)),
            term.topology_key,
        )
        for term in affinity.required
        if term.label_selector  # with none, it matches no pod
    )
