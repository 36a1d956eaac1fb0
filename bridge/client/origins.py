"""A request's values, each with where it came from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from bridge.model.job import Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.workloads.annotations import options_of, sources_of
from bridge.workloads.request import GroupSpec
from bridge.workloads.tenancy import Rules

_PLAIN = {  # the annotation for each stored term
    "account": "account", "qos": "qos", "reservation": "reservation", "user": "user-id",
    "group": "group-id", "priority": "priority", "licenses": "licenses", "wckey": "wckey",
}  # fmt: skip
_SHARING = {"node": "whole nodes", "label": "with pods only", "any": "with any job"}


@dataclass(frozen=True)
class Value:
    name: str
    value: str
    origin: str


def _annotation(pods: Sequence[Pod], option: str) -> str | None:
    source = next(filter(None, (sources_of(pod).get(option) for pod in pods)), None)
    return source and f"the annotation {option} of the {source}"


def _sizes(order: GroupSpec, policy: Policy, settings: str) -> Iterator[Value]:
    for demand in order.demands:
        pod, size, role = demand.role.pods[0], demand.size, demand.role
        options, own = options_of(pod), "the pod's requests and limits"
        if sum(each.role.count for each in order.demands) > 1:
            gang = pod.workload.gang
            source = f"the {gang.pod_group}" if gang and gang.pod_group else "the gang's size"
            yield Value("pods", f"{role.count} like {pod.name}", source)
        by_default = policy.partition and f"{settings} `partition`"
        by_tenant = Rules(policy.tenancy, pod.namespace).default("partition") and "`tenants`"
        origin = _annotation([pod], "partition") or by_tenant or by_default or "the default"
        yield Value("partition", demand.partition or "the default", origin)
        raised = size.cpus > pod.size.cpus and _annotation([pod], "cpu-per-task")
        yield Value(
            "CPUs", str(size.cpus), raised or (own if pod.size.cpus else "the least there is")
        )
        raised = (options.mem_per_node or 0) > pod.size.memory_mib and _annotation(
            [pod], "mem-per-node"
        )
        origin = raised or (own if pod.size.memory_mib else f"{settings} `defaultMemory`")
        yield Value("memory", f"{size.memory_mib} MiB", origin)
        if demand.gres:
            yield Value("GRES", ",".join(map(str, demand.gres)), _annotation([pod], "gres") or own)
        if demand.constraints:
            yield Value("constraints", demand.constraints, _annotation([pod], "constraints") or "")


def values_of(
    team: Sequence[Pod],
    order: GroupSpec,
    laid_out: Request | None,
    policy: Policy,
    *,
    configured: bool,
) -> Iterator[Value]:
    """Without `configured`, the bridge's settings are not known, and `policy` has the defaults."""
    settings = "the setting" if configured else "the default of the setting"
    request = order.request
    yield Value("name", request.name, _annotation(team, "job-name") or "the namespace and name")
    yield from _sizes(order, policy, settings)
    if (limit := request.time_limit) is None:
        yield Value("time limit", "the partition's", "no annotation timelimit")
    else:
        origin = _annotation(team, "timelimit") or "the Job's activeDeadlineSeconds"
        yield Value("time limit", f"{limit} min" if limit else "none", origin)
    for name, option in _PLAIN.items():
        if (value := request.spec.get(name)) is not None:
            yield Value(name, str(value), _annotation(team, option) or "the setting `tenants`")
    if laid_out is None:
        return
    counts = filter(
        None, (_annotation(team, each) for each in ("min-nodes", "spread", "max-nodes"))
    )
    origin = next(counts, "the fewest that hold the pods")
    for part in laid_out.components:
        yield Value("nodes", "as Slurm packs them" if part.packed else str(part.min_nodes), origin)
        if part.excluded:
            more = f" and {len(part.excluded) - 3} more" if part.excluded[3:] else ""
            yield Value("excluded", ",".join(part.excluded[:3]) + more, "they cannot take the pod")
    chosen = policy.exclusive is not None and "the setting `exclusive`"
    by_node = "no slurmd runs there" if laid_out.sharing == "any" else "slurmd runs there too"
    yield Value(
        "sharing", _SHARING[laid_out.sharing], _annotation(team, "exclusive") or chosen or by_node
    )
