"""Maps a Request to Slurm's job description, and Slurm's job to the model's Job."""

import time
from collections.abc import Collection, Iterator, Sequence

from bridge.formats.job_spec import JobSpec, split_spec
from bridge.model.job import Component, Job, JobMeta, Phase, Request, ResourceIds
from bridge.model.limits import Charge
from bridge.model.resources import Size
from bridge.slurmrest import gres
from bridge.slurmrest.api import wire
from bridge.slurmrest.jobs.removable_nodes import removable_nodes

# Backfill plans a job with no time limit to last a year, so a start so late means "unknown".
_HORIZON = 300 * 86400

# Where Slurm has no external jobs. It must never run again by itself, once its pods have gone.
_SLEEP_SCRIPT = {
    "script": "#!/bin/sh\nwhile :; do sleep 86400; done\n",
    "environment": ["PATH=/usr/bin:/bin"],
    "standard_output": "/dev/null",
    "requeue": False,
}
# slurmrestd's name for each key of a JobSpec that is plain text.
_TEXT_FIELDS = {
    "account": "account",
    "constraints": "constraints",
    "group": "group_id",
    "licenses": "licenses",
    "mcs_label": "mcs_label",
    "name": "name",
    "partition": "partition",
    "qos": "qos",
    "reservation": "reservation",
    "user": "user_id",
    "wckey": "wckey",
}
# Slurm accepts a new size too, but goes on charging the old one.
_AMENDABLE = {
    "account", "constraints", "excluded", "licenses", "name", "partition", "priority", "qos",
    "reservation", "time_limit", "wckey",
}  # fmt: skip
# slurmrestd's name for each key that lists features. An empty text clears the field.
_MATCHING_OR = {"one_of": "constraints", "prefer": "prefer"}
_FREELY_AMENDABLE = {"edition", "domains", "subrequests", *_MATCHING_OR}


def _fields(request: Request, spec: Collection[str]) -> dict[str, object]:
    values = request.spec
    body: dict[str, object] = {
        name: values[key] for key, name in _TEXT_FIELDS.items() if key in spec
    }
    for key, name in _MATCHING_OR.items():
        if key in spec:
            body.setdefault(name, f"[{values[key]}]" if key in values else "")
    if "priority" in spec:
        body["priority"] = {"set": True, "number": request.priority}
    if "time_limit" in spec:
        # Unlike sbatch, the API takes 0 to mean no time at all.
        limit = request.time_limit
        body["time_limit"] = {"set": True, "infinite": limit == 0, "number": limit}
    if "excluded" in spec:
        # Not `required_nodes`: deleting any node on that list would kill the running job.
        body["excluded_nodes"] = list(request.excluded) or [""]  # [] would not clear the list
    if "required" in spec:  # the job gets every one of these, so it is no list of candidates
        body["required_nodes"] = list(request.required)
    return body


def _shape(request: Request) -> dict[str, object]:
    if not request.packed:
        return {
            "minimum_nodes": request.min_nodes,
            "maximum_nodes": request.max_nodes,
            "tasks_per_node": 1,
            "memory_per_node": {"set": True, "number": request.memory_mib},
            **({"tres_per_node": request.gres} if request.gres else {}),
        }
    # No count of nodes: Slurm would spread the tasks over as many as it may.
    if request.sharing == "node":  # memory by the CPU would be charged for all of the node's CPUs
        memory = {"memory_per_node": {"set": True, "number": 0}}
    else:
        memory = {"memory_per_cpu": {"set": True, "number": request.memory_mib // request.cpus}}
    devices = {"tres_per_task": request.gres} if request.gres else {}
    listed = {"distribution": "arbitrary"} if request.required else {}
    return {"tasks": request.members, **memory, **devices, **listed}


def describe(
    request: Request, comment: str, *, external: bool, no_kill: bool = False
) -> dict[str, object]:
    """The `job` of a submit or an allocate, or one of its `jobs`."""
    spec = set(request.spec) - (set() if request.excluded else {"excluded"})
    shared = {"node": {"shared": ["none"]}, "label": {"shared": ["mcs"]}, "any": {}}
    return {
        **({"flags": ["EXTERNAL_JOB"]} if external else _SLEEP_SCRIPT),
        "current_working_directory": "/",
        "admin_comment": comment,
        **({"kill_on_node_fail": False} if no_kill else {}),
        "cpus_per_task": request.cpus,
        **_shape(request),
        **shared[request.sharing],
        **_fields(request, spec),
    }


def amendments(spec: JobSpec, request: Request) -> list[dict[str, object]] | None:
    """The fields to update in each component, or None if only a new job will do."""
    earlier, updates = split_spec(spec), []
    if len(earlier) != len(request.components):
        return None
    for before, component in zip(earlier, request.components, strict=True):
        after = component.spec
        changed = {key for key in {*before, *after} if before.get(key) != after.get(key)}
        if not changed - _FREELY_AMENDABLE <= _AMENDABLE & set(after):  # a field cannot be unset
            return None
        updates.append(_fields(component, changed))
    return updates


def phase(state: Collection[str]) -> Phase:
    """A state that we do not know never reads as ended, or as ready to bind."""
    if "RUNNING" in state:
        return Phase.STARTING if {"CONFIGURING", "POWER_UP_NODE"} & {*state} else Phase.RUNNING
    if "PENDING" in state:
        return Phase.PENDING
    if "SUSPENDED" in state:
        return Phase.SUSPENDED
    return Phase.ENDED if _ENDINGS.intersection(state) else Phase.STARTING


_ENDINGS = frozenset({
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY",
    "PREEMPTED", "TIMEOUT",
})  # fmt: skip


def _allocation(job: wire.Job) -> Iterator[tuple[wire.Share, str]]:
    """Each node's share, with its GRES."""
    allocation = job.job_resources.nodes.allocation if job.job_resources else []
    details = job.gres_detail if len(job.gres_detail) == len(allocation) else [""] * len(allocation)
    return zip(allocation, details, strict=True)


def _resource_ids(components: Sequence[wire.Job]) -> dict[str, ResourceIds]:
    resource_ids: dict[str, ResourceIds] = {}
    for share, detail in (pair for each in components for pair in _allocation(each)):
        cores = enumerate(core for socket in share.sockets for core in socket.cores)
        taken = frozenset(at for at, core in cores if "ALLOCATED" in core.get("status", ()))
        resource_ids[share.name] = resource_ids.get(share.name, ResourceIds()) | ResourceIds(
            taken, gres.indexes(detail)
        )
    return resource_ids


def _shares(job: wire.Job, asked: Component) -> dict[str, Size]:
    shares = {}
    for share, detail in _allocation(job):
        times = share.cpus.count // max(asked.size.cpus, 1) if asked.packed else 1
        gpus = (
            gres.count_gpus(detail) or asked.size.gpus * times
        )  # a GRES with no files has no detail
        # Where memory is not a consumable resource, Slurm allocates none.
        memory = share.memory.allocated or asked.size.memory_mib * times
        shares[share.name] = Size(share.cpus.count, memory, gpus)
    return shares


def _removable(components: Sequence[wire.Job], meta: JobMeta) -> frozenset[str]:
    """A node that two components share must be able to leave both."""
    nodes, staying = set[str](), set[str]()
    for each, spec in zip(components, split_spec(meta.spec), strict=False):
        own = {share.name for share, _ in _allocation(each)}
        nodes |= own
        may_go = removable_nodes(each, has_gres="gres" in spec, exclusive=meta.sharing == "node")
        staying |= own.difference(may_go)
    return frozenset(nodes - staying)


def _overall(components: Sequence[wire.Job]) -> tuple[Phase, wire.Job]:
    """The phase of the whole, and the component that has most to say about it."""
    phases = [phase(each.job_state) for each in components]
    order = (Phase.ENDED, Phase.SUSPENDED, Phase.PENDING, Phase.STARTING, Phase.RUNNING)
    worst = min(phases, key=order.index)
    broken = worst is Phase.ENDED and len(set(phases)) > 1
    return Phase.SUSPENDED if broken else worst, components[phases.index(worst)]


def expected_start(job: wire.Job) -> int | None:
    now, start = time.time(), job.start_time.value or 0
    return start if "PENDING" in job.job_state and now < start < now + _HORIZON else None


def translate(components: Sequence[wire.Job], meta: JobMeta, cluster: str) -> Job:
    """Take a job, or all components of one, its leader first."""
    current, job = _overall(components)
    if current is Phase.RUNNING and job.state_reason == "Prolog":  # a batch job's, on its nodes
        current = Phase.STARTING
    start = job.start_time.value or 0
    ends = [
        each.end_time.value
        for each in components
        if current is not Phase.PENDING
        and (each.time_limit.value is not None or each.preempt_time.value)
        and each.end_time.value
    ]
    parts = {
        each.job_id: _shares(each, asked)
        for each, asked in zip(components, meta.components, strict=False)
    }
    shares: dict[str, Size] = {}
    for part in parts.values():
        shares |= {node: shares.get(node, Size()) + share for node, share in part.items()}
    return Job(
        cluster=cluster,
        id=components[0].job_id,
        meta=meta,
        phase=current,
        state=job.job_state[0] if job.job_state else "",
        sluid=components[0].step_id.sluid,
        reason="" if job.state_reason == "None" else job.state_reason,
        detail=job.state_description,
        partition=",".join(dict.fromkeys(each.partition for each in components)),
        shares=shares,
        components=parts if len(parts) > 1 else {},
        resource_ids=_resource_ids(components),
        expected_start=expected_start(job),
        start_time=None if current is Phase.PENDING else start,
        preemptible=any(each.preemptable_time.value for each in components),
        preempted=any(each.preempt_time.value for each in components),
        requeued=any(each.restart_cnt for each in components),
        resized=any(each.resize_time.value for each in components),
        removable=_removable(components, meta) if len(shares) > 1 else frozenset(),
        end_time=min(ends, default=None),
        time_limit=0 if job.time_limit.infinite else job.time_limit.value,
        charge=Charge(job.user_name, job.account, job.qos),
    )
