"""Which pool a pod joins, if any, and what it asks of that pool."""

from dataclasses import replace

from bridge.formats.group_keys import pool_key
from bridge.model.errors import InvalidRequestError
from bridge.model.job import Request
from bridge.model.pod import Pod
from bridge.model.policy import Policy
from bridge.model.pool import Waiter, booked_for
from bridge.model.reasons import pools
from bridge.model.reasons.base import Reason
from bridge.model.resources import Footprint
from bridge.workloads.annotations import KEYS, Options, options_of


def _needs_own_job(pod: Pod, options: Options) -> Reason | None:
    if pod.workload.gang:
        return pools.InGang()
    if pod.gres or pod.uses_devices or options.gres:
        return pools.AsksForDevices()
    if options.exclusive:
        return pools.AsksForWholeNode()
    of_the_job = {
        "cpu-per-task": options.cpu_per_task,
        "mem-per-node": options.mem_per_node,
        "min-nodes": (options.min_nodes or 1) > 1,
        "max-nodes": (options.max_nodes or 1) > 1,
        "licenses": options.licenses,
    }
    return next((pools.SizesItsJob(KEYS[key]) for key, value in of_the_job.items() if value), None)


def pool_of(pod: Pod) -> str | pools.NotPooled | None:
    """The name of the pool that it joins, or why it cannot. None if it asks for none."""
    try:
        options = options_of(pod)
    except InvalidRequestError:
        return None
    if not options.pool:
        return None
    cause = _needs_own_job(pod, options)
    return pools.NotPooled(options.pool, cause) if cause else options.pool


def job_name(namespace: str, pool: str) -> str:
    return f"{namespace}/pool/{pool}"


def waiter_of(pod: Pod, request: Request, policy: Policy) -> Waiter:
    """`request` is for the job that the pod would have alone."""
    options = options_of(pod)
    name = options.pool or ""
    request = replace(
        request, name=options.job_name or job_name(pod.namespace, name), annotation_hash=None
    )
    shared = {
        "name": request.name,
        "partition": request.partition,
        "sharing": request.sharing,
        "mcs_label": request.mcs_label,
        "account": request.account,
        "constraints": request.constraints,
        "group": request.group,
        "priority": request.priority,
        "qos": request.qos,
        "reservation": request.reservation,
        "user": request.user,
        "wckey": request.wckey,
    }
    return Waiter(
        pod=pod,
        source=(pod.annotations, pod.workload),
        pool=pool_key(pod.namespace, name, shared),
        request=request,
        needs=pod.needs,
        preferences=pod.preferences,
        booked=booked_for(pod, policy),
        requested=Footprint.of(dict(pod.needs.requests)),
        grace=pod.grace,
    )
