"""The values of a request, each with the annotation, setting or default that it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bridge.client.terms import Terms
from bridge.model.job import Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.topology import NODES
from bridge.workloads.annotations import options_of, sources_of
from bridge.workloads.pod_sets import pod_set_of
from bridge.workloads.request import GroupSpec
from bridge.workloads.tenancy import Rules

_ANNOTATION_FOR_OPTION = {
    "account": "account", "qos": "qos", "reservation": "reservation", "user": "user-id",
    "group": "group-id", "priority": "priority", "licenses": "licenses", "wckey": "wckey",
}  # fmt: skip
NO_TIME_LIMIT = "no annotation timelimit"
_SHARING = {"node": "whole nodes", "label": "with pods only", "any": "with any job"}


@dataclass(frozen=True)
class RequestValue:
    name: str
    value: str
    origin: str


def annotation_origin(pods: Sequence[Pod], option: str) -> str | None:
    source = next(filter(None, (sources_of(pod).get(option) for pod in pods)), None)
    return source and f"the annotation {option} of the {source}"


def settings_origin(*, configured: bool) -> str:
    return "the setting" if configured else "the default of the setting"


def _sizes(spec: GroupSpec, policy: Policy, settings: str, terms: Terms) -> Iterator[RequestValue]:
    for demand in spec.demands:
        pod, size, role = demand.role.pods[0], demand.size, demand.role
        options, own = options_of(pod), "the pod's requests and limits"
        if sum(each.role.count for each in spec.demands) > 1:
            gang = pod.workload.gang
            source = f"the {gang.pod_group}" if gang and gang.pod_group else "the gang's size"
            yield RequestValue("pods", f"{role.count} like {pod.name}", source)
        by_default = policy.partition and f"{settings} `partition`"
        by_tenant = Rules(policy.tenancy, pod.namespace).default("partition") and "`tenants`"
        origin = annotation_origin([pod], "partition") or by_tenant or by_default or "the default"
        yield RequestValue(terms.partition, demand.partition or "the default", origin)
        raised = size.cpus > pod.size.cpus and annotation_origin([pod], "cpu-per-task")
        yield RequestValue(
            "CPUs", str(size.cpus), raised or (own if pod.size.cpus else "the minimum")
        )
        raised = (options.mem_per_node or 0) > pod.size.memory_mib and annotation_origin(
            [pod], "mem-per-node"
        )
        by_setting = size.memory_mib == policy.default_memory_mib
        default = f"{settings} `defaultMemory`" if by_setting else "the partition's default"
        origin = raised or (own if pod.size.memory_mib else default)
        yield RequestValue("memory", f"{size.memory_mib} MiB", origin)
        if demand.gres:
            yield RequestValue(
                "GRES", ",".join(map(str, demand.gres)), annotation_origin([pod], "gres") or own
            )
        if demand.constraints:
            yield RequestValue(
                "constraints", demand.constraints, annotation_origin([pod], "constraints") or ""
            )


def request_values(
    members: Sequence[Pod],
    spec: GroupSpec,
    planned: Request | None,
    policy: Policy,
    terms: Terms,
    *,
    configured: bool,
) -> Iterator[RequestValue]:
    """Without `configured`, the bridge's settings are not known, and `policy` has the defaults."""
    settings = settings_origin(configured=configured)
    request = spec.request
    yield RequestValue(
        "name", request.name, annotation_origin(members, "job-name") or "the namespace and name"
    )
    yield from _sizes(spec, policy, settings, terms)
    if (limit := request.time_limit) is None:
        yield RequestValue("time limit", f"{terms.name}'s default", NO_TIME_LIMIT)
    else:
        deadline = max(pod.workload.deadline or 0 for pod in members)
        by_deadline = (
            0 <= limit * 60 - deadline < 60 and deadline and "the Job's activeDeadlineSeconds"
        )
        origin = annotation_origin(members, "timelimit") or by_deadline or "the setting `tenants`"
        yield RequestValue("time limit", f"{limit} min" if limit else "none", origin)
    for name, option in _ANNOTATION_FOR_OPTION.items():
        if (value := request.spec.get(name)) is not None:
            yield RequestValue(
                name, str(value), annotation_origin(members, option) or "the setting `tenants`"
            )
    for pod_set in dict.fromkeys(filter(None, map(pod_set_of, members))):
        kind = "required" if pod_set.required else "preferred"
        value = f"one {pod_set.key}" + (f" for {pod_set.name}" if pod_set.name else "")
        origin = f"the annotation podset-{kind}-topology of the pod"
        yield RequestValue(
            "topology", value, "its schedulingConstraints" if pod_set.of_group else origin
        )
    if planned is None:
        return
    counts = filter(
        None, (annotation_origin(members, each) for each in ("min-nodes", "spread", "max-nodes"))
    )
    origin = next(counts, "the fewest that hold the pods")
    for part in planned.components:
        yield RequestValue(
            "nodes", f"as {terms.name} packs them" if part.packed else str(part.min_nodes), origin
        )
        if part.excluded:
            more = f" and {len(part.excluded) - 3} more" if part.excluded[3:] else ""
            domains = " and ".join(value for key, value in part.domains if key != NODES)
            why = "they cannot take the pod" + (f", or are outside {domains}" if domains else "")
            if NODES in dict(part.domains):
                why = "other nodes were chosen to meet the rules among the gang's pods"
            yield RequestValue("excluded", ",".join(part.excluded[:3]) + more, why)
        if features := part.one_of or part.prefer:
            yield RequestValue("features", "|".join(features), "Slurm picks one for all nodes")
    chosen = policy.exclusive is not None and "the setting `exclusive`"
    chosen = "the setting `tenants`" if spec.options.exclusive is not None else chosen
    by_node = terms.why_shared if planned.sharing == "any" else terms.why_apart
    yield RequestValue(
        "sharing",
        _SHARING[planned.sharing],
        annotation_origin(members, "exclusive") or chosen or by_node,
    )
