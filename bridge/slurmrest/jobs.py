"""Translates between our requests and jobs, and slurmrestd's."""

import time
from collections.abc import Collection

from bridge.model.job import Claim, Job, Phase, Request, Terms
from bridge.model.resources import Size
from bridge.slurmrest import wire

# Backfill plans a job with no time limit to last a year, so a start so late means "unknown".
_HORIZON = 300 * 86400

_TEXT_FIELDS = {
    "account": "account",
    "constraints": "constraints",
    "gres": "tres_per_node",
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


def _fields(request: Request, terms: Collection[str]) -> dict[str, object]:
    body: dict[str, object] = {
        name: getattr(request, term) for term, name in _TEXT_FIELDS.items() if term in terms
    }
    if "priority" in terms:
        body["priority"] = {"set": True, "number": request.priority}
    if "time_limit" in terms:
        # Unlike sbatch, the API takes 0 to mean no time at all.
        limit = request.time_limit
        body["time_limit"] = {"set": True, "infinite": limit == 0, "number": limit}
    if "excluded" in terms:
        # Never `required_nodes`: deleting any node on that list would kill the running job.
        body["excluded_nodes"] = list(request.excluded) or [""]  # [] would not clear the list
    return body


def describe(request: Request, comment: str) -> dict[str, object]:
    """The `job` of a submit or an allocate."""
    terms = set(request.terms) - (set() if request.excluded else {"excluded"})
    shared = {"node": {"shared": ["none"]}, "label": {"shared": ["mcs"]}, "any": {}}
    return {
        "flags": ["EXTERNAL_JOB"],
        "current_working_directory": "/",
        "admin_comment": comment,
        "minimum_nodes": request.min_nodes,
        "maximum_nodes": request.max_nodes,
        "tasks_per_node": 1,
        "cpus_per_task": request.cpus,
        "memory_per_node": {"set": True, "number": request.memory_mib},
        **shared[request.sharing],
        **_fields(request, terms),
    }


def amendment(before: Terms, request: Request) -> dict[str, object] | None:
    """The fields to update, or None if only a new job will do. A field cannot be unset."""
    after = request.terms
    changed = {term for term in {*before, *after} if before.get(term) != after.get(term)}
    return _fields(request, changed) if changed <= _AMENDABLE & set(after) else None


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


def translate(job: wire.Job, claim: Claim) -> Job:
    now, current = time.time(), phase(job.job_state)
    start = job.start_time.value or 0
    planned = current is Phase.PENDING and now < start < now + _HORIZON
    limited = current is not Phase.PENDING and job.time_limit.value is not None
    allocation = job.job_resources.nodes.allocation if job.job_resources else []
    gpus = claim.size.gpus
    return Job(
        id=job.job_id,
        claim=claim,
        phase=current,
        state=job.job_state[0] if job.job_state else "",
        sluid=job.step_id.sluid,
        reason="" if job.state_reason == "None" else job.state_reason,
        detail=job.state_description,
        partition=job.partition,
        shares={s.name: Size(s.cpus.count, s.memory.allocated, gpus) for s in allocation},
        expected_start=start if planned else None,
        end_time=job.end_time.value if limited else None,
    )
