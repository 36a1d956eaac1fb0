"""What `explain` shows of limits: which one is in the way, and where the time limit is from."""

from collections.abc import Sequence
from dataclasses import replace

from bridge.client.access import Access
from bridge.client.fit import Fit, Judge
from bridge.client.request_origins import NO_TIME_LIMIT, RequestValue, annotation_origin
from bridge.formats.pod_condition import REQUESTED
from bridge.model.command_queries import Overview
from bridge.model.errors import BackendError, InvalidRequestError
from bridge.model.job import JobRef, Request
from bridge.model.limit_checks import Ask, asks_of, may_be_lifted, over_limit
from bridge.model.limits import TIME, Limit, Limits
from bridge.model.pod import Pod
from bridge.model.reasons.queued import queue_status
from bridge.workloads.request import read_group_spec

_UNKNOWN = "the default of its QOS, association or partition"


def _users(access: Access, pods: Sequence[Pod], view: Overview) -> set[str]:
    charged = {pod.job_ref.charge.user for pod in pods if pod.job_ref and pod.job_ref.charge}
    try:
        spec = read_group_spec(pods[:1], "", access.policy, view.inventory)
    except InvalidRequestError:
        return charged
    return {*charged, spec.request.user or ""}


async def read_limits(
    access: Access, pods: Sequence[Pod], view: Overview | None
) -> tuple[Limits | None, list[str]]:
    """With the notes on what could not be read."""
    if view is None or access.queries is None:
        return None, []
    try:
        return await access.queries.limits(_users(access, pods, view)), []
    except BackendError as error:
        return None, [f"The limits of accounting are not counted: {str(error).rstrip('.')}."]


def _asks(request: Request, view: Overview | None, pod: Pod) -> list[Ask]:
    asks = asks_of(request.spec, view.inventory.machines if view else {})
    charge = pod.job_ref and pod.job_ref.charge
    if charge and asks[0].charge.user.isdecimal():  # accounting knows a user only by name
        return [replace(each, charge=replace(each.charge, user=charge.user)) for each in asks]
    return asks


def within_limits(judge: Judge, limits: Limits | None, pod: Pod) -> Judge:
    """Only Slurm knows how much of a shared limit is in use, and it tells only of a queued job."""
    queue = queue_status(pod)

    def limited(request: Request, view: Overview, name: str, *, requested: bool) -> Fit:
        fit = judge(request, view, name, requested=requested)
        asks = [replace(each, partition=name) for each in _asks(request, view, pod)]
        over = over_limit(limits, asks) if limits and fit.fits != "never" else None
        if over and limits and not may_be_lifted(over, limits, asks):
            why = over.comparison + over.proviso
            return Fit(name, requested, "never", why, [_resource(over.limit)])
        if fit.fits != "never" and requested and queue and queue.limit:
            return Fit(name, requested, "never" if queue.never else "later", queue.limit, ["limit"])
        return fit

    return limited


def _resource(limit: Limit) -> str:
    names = {"cpu": "CPUs", "mem": "memory", "node": "nodes", "gres/gpu": "GPUs", TIME: "time"}
    return names.get(limit.resource, limit.resource)


def _minutes(minutes: int) -> str:
    return f"{minutes} min" if minutes else "none"


def _default(limits: Limits, ask: Ask) -> tuple[str, str]:
    found = dict.fromkeys(limits.default_time(*choice) for choice in ask.choices())
    values = dict.fromkeys(_minutes(each.value if each else 0) for each in found)
    sources = (each.source if each else "no limit applies" for each in found)
    return " or ".join(values), ", or ".join(sources)


def _of_job(
    asked: RequestValue, ref: JobRef, pods: Sequence[Pod], default: tuple[str, str] | None
) -> tuple[str, str]:
    value, source = _minutes(ref.time_limit or 0), ref.time_limit_source
    edits = (pod for pod in pods if pod.job_ref and pod.job_ref.timelimit_seen == ref.time_limit)
    if edited := annotation_origin([*edits], "timelimit"):
        return value, edited
    if value == asked.value:
        return value, asked.origin
    if source == REQUESTED:  # the settings may be unknown here
        is_unset = asked.origin == NO_TIME_LIMIT
        return value, "the setting `tenants`" if is_unset else "what its job was requested with"
    if source or asked.origin != NO_TIME_LIMIT:
        return value, source or "a change since its job was requested"
    if default and default[0] == value:
        return default
    return value, _UNKNOWN if ref.time_limit else "no limit applies"


def with_time_limit(
    values: Sequence[RequestValue], pods: Sequence[Pod], request: Request, limits: Limits | None
) -> list[RequestValue]:
    """Puts the time limit that applies in place of the one that was asked for."""

    def applying(asked: RequestValue) -> RequestValue:
        is_unset, ref = asked.origin == NO_TIME_LIMIT, pods[0].job_ref
        default = (
            _default(limits, _asks(request, None, pods[0])[0]) if limits and is_unset else None
        )
        if ref and ref.stage != "returned" and ref.time_limit is not None:
            return RequestValue(asked.name, *_of_job(asked, ref, pods, default))
        return RequestValue(asked.name, *default) if default else asked

    return [applying(each) if each.name == "time limit" else each for each in values]
