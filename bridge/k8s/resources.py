"""A pod's requests and limits, which a resize in place can leave different in spec and status."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from bridge.k8s import wire
from bridge.model.quantity import parse_amount
from bridge.model.resources import Amounts, pod_total

_RESIZABLE = ("cpu", "memory")

Quantities = Mapping[str, str]


def amounts(quantities: Quantities) -> Amounts:
    return {name: parse_amount(name, text) for name, text in quantities.items()}


@dataclass(frozen=True, slots=True)
class Totals:
    requests: Counter[str]  # the room that kube-scheduler counts for the pod
    held: Counter[str]  # the larger of the requests and the limits that kubelet has granted


def _requests(resources: wire.Resources) -> Quantities:
    return resources.requests


def _limits(resources: wire.Resources) -> Quantities:
    return resources.limits


def _allocated(status: wire.ResourceStatus) -> Quantities | None:
    return status.allocated_resources or _actuated(status)


def _actuated(status: wire.ResourceStatus) -> Quantities | None:
    return status.resources.requests if status.resources else status.allocated_resources


def _enforced(status: wire.ResourceStatus) -> Quantities | None:
    return status.resources.limits if status.resources else None


def _pending_resize(status: wire.PodStatus) -> str:
    """Infeasible or Deferred, if kubelet has not granted what the spec asks for."""
    reasons = (each.reason for each in status.conditions if each.type == "PodResizePending")
    return next(reasons, status.resize if status.resize in ("Infeasible", "Deferred") else "")


def status_key(status: wire.PodStatus) -> str:
    """All in a status that bears on the totals. It is empty until kubelet has reported."""
    if not (status.container_statuses or status.allocated_resources):
        return ""
    return status.model_dump_json() + _pending_resize(status)


def _total(
    pod: wire.Pod,
    asked: Callable[[wire.Resources], Quantities],
    shown: Callable[[wire.ResourceStatus], Quantities | None] | None = None,
) -> Counter[str]:
    """With `shown`, CPU and memory are the status's. Where it has none, a granted spec counts."""
    spec, status = pod.spec, pod.status
    statuses = {s.name: s for s in (*status.init_container_statuses, *status.container_statuses)}
    pending = _pending_resize(status)

    def of(resources: wire.Resources, own: wire.ResourceStatus | None) -> Amounts:
        found = shown(own) if shown and own else None
        if found is None and not (shown and pending):
            return amounts(asked(resources))
        fixed = {name: text for name, text in asked(resources).items() if name not in _RESIZABLE}
        return amounts(fixed | {k: v for k, v in (found or {}).items() if k in _RESIZABLE})

    # The status of the whole pod is no better than its containers' unless the spec sizes it too.
    whole = {k: v for k, v in of(spec.resources, status).items() if k in asked(spec.resources)}
    total = pod_total(
        (of(each.resources, statuses.get(each.name)) for each in spec.containers),
        (
            (of(each.resources, statuses.get(each.name)), each.restart_policy == "Always")
            for each in spec.init_containers
        ),
        whole,
    )
    # kubelet has counted the overhead in that status already.
    counted = whole if shown and shown(status) else ()
    return total + Counter({k: v for k, v in amounts(spec.overhead).items() if k not in counted})


def totals(pod: wire.Pod) -> Totals:
    """`requests` follows PodRequests of k8s.io/component-helpers, with UseStatusResources."""
    if not status_key(pod.status):
        requests = _total(pod, _requests)
        return Totals(requests, requests | _total(pod, _limits))
    granted = _total(pod, _requests, _allocated) | _total(pod, _requests, _actuated)
    infeasible = _pending_resize(pod.status) == "Infeasible"
    return Totals(
        requests=granted if infeasible else granted | _total(pod, _requests),
        held=granted | _total(pod, _limits, _enforced),
    )
