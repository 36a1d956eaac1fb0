"""From the API server's JSON to our values. Each function raises ValueError on bad input."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import LRUCache, cached

from bridge.formats import names
from bridge.formats.versions import Unreadable
from bridge.k8s import clusters_condition, job_condition, resources, selectors, wire
from bridge.k8s.api import Json
from bridge.k8s.pod_failure import failure
from bridge.model.devices import DeviceRequest, DeviceUse
from bridge.model.gres import DEFAULT_TABLE, GresTable
from bridge.model.job import JobRef
from bridge.model.node import Node, Taint
from bridge.model.pod import HostPort, Needs, Pod, Waiting
from bridge.model.pod_rules import Preferences
from bridge.model.quantity import parse_amount
from bridge.model.resources import Amounts, Footprint, Gres, Size
from bridge.model.workload import Kind, Ref, WorkloadRef

_RANK = re.compile(r"[0-9]{1,63}")
_JOB_LABELS = re.compile("|".join(map(re.escape, (names.JOB_ID_LABEL, names.CLUSTER_LABEL))))
_NOT_OPTIONS = frozenset(
    (*names.WRITTEN_ANNOTATIONS, names.ARRAY_TASKS_ANNOTATION, names.DEPENDENCY_ANNOTATION)
)


def _device_uses(spec: wire.PodSpec, *, by_class: bool) -> tuple[DeviceUse, ...]:
    """An init container that asks for as many devices as a regular one reuses those devices.

    Without `by_class` these are the other extended resources, whose names stand in for a class.
    """
    long_running = [
        *spec.containers,
        *(c for c in spec.init_containers if c.restart_policy == "Always"),
    ]
    init_only = [each for each in spec.init_containers if each.restart_policy != "Always"]
    uses: list[DeviceUse] = []
    for at, container in enumerate((*long_running, *init_only)):
        for resource, text in sorted(container.resources.requests.items()):
            device_class = resource.removeprefix(names.DEVICE_CLASS_PREFIX)
            wanted = "/" in resource and by_class == (device_class != resource)
            if not wanted or not (count := parse_amount(resource, text)):
                continue
            earlier = (use.request for use in uses if at >= len(long_running))
            alike = (
                each for each in earlier if (each.device_class, each.count) == (device_class, count)
            )
            name = f"{'request' if by_class else 'resource'}-{len(uses)}"
            request = next(alike, DeviceRequest(name, device_class, count))
            uses.append(DeviceUse(container.name, resource, request))
    return tuple(uses)


def _device_claims(parsed: wire.Pod) -> tuple[str | None, ...]:
    made = {each.name: each.resource_claim_name for each in parsed.status.resource_claim_statuses}
    found = (
        each.resource_claim_name or made.get(each.name)
        for each in parsed.spec.resource_claims
        if made.get(each.name, "") is not None  # the controller may find that none is needed
    )
    return tuple(dict.fromkeys(found))


def _volume_claims(parsed: wire.Pod) -> tuple[tuple[str, bool], ...]:
    found = (
        (each.claim or f"{parsed.metadata.name}-{each.name}", not each.claim)
        for each in parsed.spec.volumes
        if each.claim or each.ephemeral
    )
    return tuple(dict.fromkeys(found))


def _host_ports(spec: wire.PodSpec) -> tuple[HostPort, ...]:
    sidecars = [each for each in spec.init_containers if each.restart_policy == "Always"]
    return tuple(
        HostPort(port.host_port, port.protocol, "" if port.host_ip == "0.0.0.0" else port.host_ip)  # noqa: S104
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if port.host_port
    )


def _exit_code(status: wire.PodStatus) -> int | None:
    if status.phase != "Failed":
        return 0 if status.phase == "Succeeded" else None
    containers = (*status.init_container_statuses, *status.container_statuses)
    return next(filter(None, (each.exit_code for each in containers)), None)


def _rank(meta: wire.Metadata) -> int | None:
    match = _RANK.fullmatch(meta.annotations.get(names.RANK_ANNOTATION, ""))
    return int(match[0]) if match else None


def annotations(meta: wire.Metadata) -> dict[str, str]:
    """The annotations that may be meant for the bridge, including misspelt ones."""
    return {
        key: value
        for key, value in meta.annotations.items()
        if (key, value) != (names.CLUSTER_ANNOTATION, meta.labels.get(names.CLUSTER_LABEL))  # ours
        if key in names.GANG_ANNOTATIONS
        or key in names.TOPOLOGY_ANNOTATIONS
        or ("slurm" in key.lower() and key not in _NOT_OPTIONS)
    }


def controller(meta: wire.Metadata) -> Ref | None:
    """The controlling owner. Some operators mark none as such, so a sole owner counts too."""
    owners = [each for each in meta.owner_references if each.controller] or meta.owner_references
    if len(owners) != 1:
        return None
    kind = Kind(owners[0].api_version.rpartition("/")[0], owners[0].kind)
    return Ref(kind, meta.namespace, owners[0].name, owners[0].uid)


@dataclass(frozen=True, slots=True)
class _DerivedFields:
    """Fields computed from a pod's spec and resources. They are cached, as most pods are alike."""

    needs: Needs
    preferences: Preferences | None
    size: Size
    footprint: Footprint
    gres: tuple[Gres, ...]
    amounts: Amounts
    device_uses: tuple[DeviceUse, ...]
    extended_resources: tuple[DeviceUse, ...]


def _derive_key(parsed: wire.Pod, table: GresTable) -> Hashable:
    text = parsed.spec.model_dump_json() + resources.status_key(parsed.status)
    return hashlib.blake2b(text.encode()).digest(), parsed.metadata.namespace, table


@cached(LRUCache(maxsize=1024), key=_derive_key)
def _derive(parsed: wire.Pod, table: GresTable) -> _DerivedFields:
    spec, namespace = parsed.spec, parsed.metadata.namespace
    totals, uses = resources.totals(parsed), _device_uses(spec, by_class=True)
    claimed: Counter[str] = Counter()
    for request in {use.request for use in uses}:
        claimed[names.DEVICE_CLASS_PREFIX + request.device_class] += request.count
    size, gres = table.measure(amounts := totals.held | claimed)
    system = {"kubernetes.io/os": spec.os.name} if spec.os else {}  # kubelet checks it
    needs = Needs(
        requests=tuple(sorted((totals.requests | claimed).items())),
        node_selector=tuple(sorted({*spec.node_selector.items(), *system.items()})),
        affinity=selectors.of_nodes(spec.affinity.node_affinity.required),
        tolerations=spec.tolerations,
        host_ports=_host_ports(spec),
        pod_affinity=selectors.required_terms(spec.affinity.pod_affinity, namespace),
        spread=selectors.spread_constraints(spec, namespace, "DoNotSchedule"),
        anti_affinity=selectors.required_terms(spec.affinity.pod_anti_affinity, namespace),
    )
    preferences, extended = (
        selectors.preferences(spec, namespace),
        _device_uses(spec, by_class=False),
    )
    return _DerivedFields(
        needs, preferences, size, Footprint.of(totals.held), gres, amounts, uses, extended
    )


def pod(raw: Json, table: GresTable = DEFAULT_TABLE) -> Pod:
    parsed = wire.Pod.model_validate(raw)
    meta, spec = parsed.metadata, parsed.spec
    conditions = {each.type: each for each in parsed.status.conditions}
    scheduled, record = conditions.get("PodScheduled"), conditions.get(names.JOB_CONDITION)
    job_ref = job_condition.read(record.message) if record else None
    unreadable = job_condition.unreadable(record.message) if record and not job_ref else None
    statuses = None if spec.node_name else conditions.get(names.CLUSTERS_CONDITION)
    if isinstance(
        clusters := clusters_condition.read(statuses.message) if statuses else (), Unreadable
    ):
        unreadable, clusters = unreadable or clusters, ()
    derived = _derive(parsed, table)
    return Pod(
        namespace=meta.namespace,
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        scheduler=spec.scheduler_name,
        created=meta.creation_timestamp.timestamp() if meta.creation_timestamp else 0,
        priority_class=spec.priority_class_name,
        labels=meta.labels,
        annotations=annotations(meta),
        controller=controller(meta),
        pod_group=spec.scheduling_group.pod_group_name,
        workload_ref=WorkloadRef(ref.name, ref.pod_group, ref.pod_group_replica_key)
        if (ref := spec.workload_ref)
        else None,
        gates=tuple(gate.name for gate in spec.scheduling_gates),
        needs=derived.needs,
        preferences=derived.preferences,
        size=derived.size,
        footprint=derived.footprint,
        gres=derived.gres,
        amounts=derived.amounts,
        volume_claims=_volume_claims(parsed),
        device_claims=_device_claims(parsed),
        device_uses=derived.device_uses,
        extended_resources=derived.extended_resources,
        has_extended_claim_status=parsed.status.extended_resource_claim_status is not None,
        long_running=spec.restart_policy == "Always",
        grace=spec.termination_grace_period_seconds,
        node=spec.node_name or None,
        scheduled_at=(spec.node_name and scheduled and scheduled.last_transition_time) or "",
        rank=_rank(meta) if spec.node_name else None,
        running=parsed.status.phase == "Running",
        ready=spec.restart_policy == "Always"
        and "Ready" in conditions
        and conditions["Ready"].status == "True",
        succeeded=parsed.status.phase == "Succeeded",
        exit_code=_exit_code(parsed.status),
        failure=failure(parsed, raw),
        stopped=parsed.status.phase in ("Succeeded", "Failed"),
        terminating=meta.deletion_timestamp is not None,
        deletion_grace=meta.deletion_grace_period_seconds,
        stop_by=meta.deletion_timestamp.timestamp() if meta.deletion_timestamp else None,
        has_schedmd_finalizer=names.SCHEDMD_FINALIZER in meta.finalizers,
        job_ref=job_ref,
        reads_job_label=not spec.node_name and bool(_JOB_LABELS.search(str(raw.get("spec")))),
        unreadable_record=unreadable,
        waiting=Waiting(scheduled.reason, scheduled.message)
        if scheduled and scheduled.status == "False"
        else None,
        clusters=clusters,
    )


def job_ref(raw: Json) -> JobRef | None:
    """Only a pod's record of its job."""
    conditions = wire.PodStatus.model_validate(raw.get("status") or {}).conditions
    records = (each.message for each in conditions if each.type == names.JOB_CONDITION)
    return next(map(job_condition.read, records), None)


def unsaved_pod(raw: Json, namespace: str, table: GresTable) -> Pod:
    """A pod that has not been stored yet, or a template. Its size is what its spec asks for."""
    meta = {"name": "", "uid": "", "resourceVersion": 0, **raw.get("metadata", {})}
    status = {"phase": (raw.get("status") or {}).get("phase", "")}
    return pod({**raw, "metadata": {**meta, "namespace": namespace}, "status": status}, table)


def foreign_pod(raw: Json) -> Pod:
    return pod(raw).as_foreign()


def node(raw: Json) -> Node:
    parsed = wire.Node.model_validate(raw)
    meta = parsed.metadata
    true_conditions = {each.type for each in parsed.status.conditions if each.status == "True"}
    return Node(
        name=meta.name,
        uid=meta.uid,
        version=meta.resource_version,
        labels=meta.labels,
        taints=tuple(Taint(t.key, t.value, t.effect, t.time_added) for t in parsed.spec.taints),
        tainted_by=meta.annotations.get(names.TAINT_OWNER_ANNOTATION),
        tainted_for=meta.annotations.get(names.TAINT_CLUSTER_ANNOTATION),
        claimed_by=(
            *filter(None, meta.annotations.get(names.CLAIMANTS_ANNOTATION, "").split(",")),
        ),
        allocatable=resources.amounts(parsed.status.allocatable),
        ready="Ready" in true_conditions,
        cordoned=parsed.spec.unschedulable,
        pressure=min(true_conditions & {"DiskPressure", "PIDPressure"}, default=None),
        address=next((a.address for a in parsed.status.addresses if a.type == "InternalIP"), ""),
        partitions=meta.annotations.get(names.PARTITIONS_ANNOTATION, ""),
        topology=meta.annotations.get(names.TOPOLOGY_ANNOTATION, ""),
        features=meta.annotations.get(names.FEATURES_ANNOTATION, ""),
        report={key: meta.annotations[key] for key in names.NODE_REPORT if key in meta.annotations},
    )
