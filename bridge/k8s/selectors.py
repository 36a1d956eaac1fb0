"""From the JSON of selectors to our values."""

from bridge.k8s import wire
from bridge.model.pod_rules import NO_POD, PodTerm, Preferences, SpreadConstraint
from bridge.model.selector import NodeSelector, Requirement


def _of_term(term: wire.Term) -> tuple[Requirement, ...]:
    return (
        *(Requirement(e.key, e.operator, e.values) for e in term.match_expressions),
        *(Requirement(e.key, e.operator, e.values, on_name=True) for e in term.match_fields),
    )


def of_nodes(selector: wire.NodeSelector | None) -> NodeSelector | None:
    return None if selector is None else tuple(map(_of_term, selector.node_selector_terms or ()))


def of_labels(selector: wire.LabelSelector) -> tuple[Requirement, ...]:
    return (
        *(Requirement(key, "In", (value,)) for key, value in sorted(selector.match_labels.items())),
        *(Requirement(e.key, e.operator, e.values) for e in selector.match_expressions),
    )


def _pod_term(term: wire.PodTerm, namespace: str) -> PodTerm:
    """An empty namespaceSelector selects every namespace."""
    selector = of_labels(term.namespace_selector) if term.namespace_selector else None
    listed = term.namespaces or ((namespace,) if selector is None else ())
    return PodTerm(
        of_labels(term.label_selector) if term.label_selector else NO_POD,
        None if selector == () else frozenset(listed),
        term.topology_key,
        selector or None,
        (
            *((key, "In") for key in term.match_label_keys),
            *((key, "NotIn") for key in term.mismatch_label_keys),
        ),
    )


def required_terms(affinity: wire.PodAffinity, namespace: str) -> frozenset[PodTerm]:
    return frozenset(_pod_term(term, namespace) for term in affinity.required)


def spread_constraints(
    spec: wire.PodSpec, namespace: str, when: str
) -> tuple[SpreadConstraint, ...]:
    return tuple(
        SpreadConstraint(
            PodTerm(
                of_labels(each.label_selector) if each.label_selector else NO_POD,
                frozenset({namespace}),
                each.topology_key,
                label_keys=tuple((key, "In") for key in each.match_label_keys),
            ),
            each.max_skew,
            each.min_domains,
            honors_affinity=each.node_affinity_policy == "Honor",
            honors_taints=each.node_taints_policy == "Honor",
        )
        for each in spec.topology_spread_constraints
        if each.when_unsatisfiable == when
    )


def preferences(spec: wire.PodSpec, namespace: str) -> Preferences | None:
    affinity = spec.affinity
    found = Preferences(
        tuple(
            (each.weight, _of_term(each.preference)) for each in affinity.node_affinity.preferred
        ),
        tuple(
            (sign * each.weight, _pod_term(each.pod_affinity_term, namespace))
            for sign, terms in ((1, affinity.pod_affinity), (-1, affinity.pod_anti_affinity))
            for each in terms.preferred
        ),
        spread_constraints(spec, namespace, "ScheduleAnyway"),
    )
    return None if found == Preferences() else found
