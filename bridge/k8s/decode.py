"""From the API server's JSON to our values. Each function raises ValueError on nonsense."""

from collections import Counter
from collections.abc import Callable, Mapping

from bridge.k8s import condition, wire
from bridge.k8s.api import Json
from bridge.model import names
from bridge.model.node import Node, Taint
from bridge.model.pod import HostPort, Needs, Pod, Requirement, Waiting
from bridge.model.quantity import parse_amount
from bridge.model.resources import Amounts, Size, pod_total
from bridge.model.workload import Kind, Ref


def _amounts(quantities: Mapping[str, str]) -> Amounts:
    return {name: parse_amount(name, text) for name, text in quantities.items()}


def _total(spec: wire.PodSpec, pick: Callable[[wire.Resources], Mapping[str, str]]) -> Counter[str]:
    total = pod_total(
        (_amounts(pick(each.resources)) for each in spec.containers),
        ((_amounts(pick(c.resources)), c.restart_policy == "Always") for c in spec.init_containers),
        _amounts(pick(spec.resources)),
    )
    return total + Counter(_amounts(spec.overhead))


def _affinity(selector: wire.NodeSelector | None) -> tuple[tuple[Requirement, ...], ...] | None:
    if selector is None:
        return None
    return tuple(
        (
            *(Requirement(e.key, e.operator, e.values) for e in term.match_expressions),
            *(Requirement(e.key, e.operator, e.values, on_name=True) for e in term.match_fields),
        )
        for term in selector.node_selector_terms or ()
    )


def _host_ports(spec: wire.PodSpec) -> tuple[HostPort, ...]:
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    return tuple(
        HostPort(port.host_port, port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip)  # noqa: S104
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if port.host_port
    )


def _unsupported(spec: wire.PodSpec) -> tuple[str, ...]:
    spreads = (each.when_unsatisfiable for each in spec.topology_spread_constraints)
    present = {
        "a required podAffinity": spec.affinity.pod_affinity.required,
        "a required podAntiAffinity": spec.affinity.pod_anti_affinity.required,
        "topologySpreadConstraints with DoNotSchedule": "DoNotSchedule" in spreads,
        "resourceClaims": spec.resource_claims,
    }
    return tuple(name for name, value in present.items() if value)


def annotations(meta: wire.Metadata) -> dict[str, str]:
    """Those that may be meant for us, misspelt or not."""
    return {
        key: value
        for key, value in meta.annotations.items()
        if key in names.GANG_ANNOTATIONS
        or ("slurm" in key.lower() and key not in names.WRITTEN_ANNOTATIONS)
    }


def controller(meta: wire.Metadata) -> Ref | None:
    """The controlling owner. Some operators mark none as such, so a sole owner counts too."""
    owners = [each for each in meta.owner_references if each.controller] or meta.owner_references
    if len(owners) != 1:
        return None
    kind = Kind(owners[0].api_version.rpartition("/")[0], owners[0].kind)
    return Ref(kind, meta.namespace, owners[0].name, owners[0].uid)


def pod(raw: Json) -> Pod:
    whole = wire.Pod.model_validate(raw)
    meta, spec = whole.metadata, whole.spec
    conditions = {each.type: each for each in whole.status.conditions}
    scheduled, record = conditions.get("PodScheduled"), conditions.get(names.JOB_CONDITION)
    requests = _total(spec, lambda resources: resources.requests)
    return Pod(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        scheduler=spec.scheduler_name,
        labels=meta.labels,
        annotations=annotations(meta),
        controller=controller(meta),
        pod_group=spec.scheduling_group.pod_group_name,
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        needs=Needs(
            requests=tuple(sorted(requests.items())),
            node_selector=tuple(sorted(spec.node_selector.items())),
            affinity=_affinity(spec.affinity.node_affinity.required),
            tolerations=spec.tolerations,
            host_ports=_host_ports(spec),
        ),
        unsupported=_unsupported(spec),
        size=Size.of(requests | _total(spec, lambda resources: resources.limits)),
        grace=spec.termination_grace_period_seconds,
        node=spec.node_name or None,
        running=whole.status.phase == "Running",
        succeeded=whole.status.phase == "Succeeded",
        stopped=whole.status.phase in ("Succeeded", "Failed"),
        terminating=meta.deletion_timestamp is not None,
        deletion_grace=meta.deletion_grace_period_seconds,
        placeholder=condition.read(record.message) if record else None,
        waiting=Waiting(scheduled.reason, scheduled.message)
        if scheduled and scheduled.status == "False"
        else None,
    )


def foreign_pod(raw: Json) -> Pod:
    """Only the room that it takes, so that its other changes cost nothing."""
    whole = pod(raw)
    needs = Needs(requests=whole.needs.requests, host_ports=whole.needs.host_ports)
    return Pod(
        namespace=whole.namespace,
        name=whole.name,
        uid=whole.uid,
        version=whole.version,
        needs=needs,
        node=whole.node,
    )


def node(raw: Json) -> Node:
    whole = wire.Node.model_validate(raw)
    meta = whole.metadata
    return Node(
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        labels=meta.labels,
        taints=tuple(Taint(t.key, t.value, t.effect, t.time_added) for t in whole.spec.taints),
        tainted_by=meta.annotations.get(names.TAINT_OWNER_ANNOTATION),
        allocatable=_amounts(whole.status.allocatable),
        ready=any(c.type == "Ready" and c.status == "True" for c in whole.status.conditions),
        cordoned=whole.spec.unschedulable,
    )
