"""The job runs: bind its pod, wait for room, or give the job back."""

from dataclasses import replace

from bridge.model.errors import InvalidRequestError
from bridge.model.job import Job, Placeholder
from bridge.model.node import Node
from bridge.model.pod import Pod, Waiting
from bridge.placement.floor import Floor
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import (
    Action,
    Bind,
    Notify,
    Publish,
    ReadInventory,
    Remember,
    Wait,
)
from bridge.reconcile.groups.observed import Blockage, Observed
from bridge.reconcile.groups.steps import confirm, explain, give_back, tolerate
from bridge.workloads.annotations import Options, read_options
from bridge.workloads.request import build_request, sharing

_PATIENCE = 5  # with a node that is full, or a bind that is refused
_OVERDUE = 30  # past its grace period, a pod is stuck and no longer worth waiting for
_RETRY = 1
_GLANCE = 0.2


def obstacle(
    seen: Observed, floor: Floor, pod: Pod, name: str, *, alone: bool, at: float | None = None
) -> str | None:
    """Why the pod cannot go on this node. With `at`, pods that are stopping then do not count."""
    node = floor.twin(name)
    neighbours = [
        each.pod
        for each in (seen.neighbours(node.name) if node else ())
        if at is None or each.stops_by is None or at > each.stops_by + _OVERDUE
    ]
    return floor.objection(pod.needs, name) or floor.crowding(pod, name, neighbours, alone=alone)


def _unguarded(seen: Observed, floor: Floor, pod: Pod, job: Job, name: str) -> str | None:
    """Exclusions are advisory: a job meant for external nodes can land on a new hybrid one."""
    if (machine := floor.inventory.machines.get(name)) is None:
        return "missing from Slurm's list of nodes"
    try:
        chosen = read_options(pod.annotations).exclusive is not None
    except InvalidRequestError:
        return None
    needed = sharing(Options(), seen.policy, floor.inventory, [machine])
    exposed = not chosen and job.claim.sharing == "any" and needed != "any"
    return "open to native jobs" if exposed else None


def _late_edits(seen: Observed, floor: Floor, pod: Pod, job: Job) -> list[Action]:
    try:
        request = build_request(pod, read_options(pod.annotations), seen.policy, floor.inventory)
    except InvalidRequestError:
        pass
    else:
        ignored = {"excluded": "", "sharing": ""}
        if {**request.terms, **ignored} == {**job.claim.terms, **ignored}:
            return []
    message = f"Slurm job {job.id} had started, so the latest edit of the pod does not apply to it."
    return [Notify(pod, "EditTooLate", message)]


def _bind(seen: Observed, floor: Floor, pod: Pod, job: Job, node: Node, now: float) -> list[Action]:
    granted = Placeholder.of(job, "granted")
    return (
        tolerate(pod, seen.policy)
        or confirm(job, now)
        or ([Publish(pod, granted, None)] if pod.placeholder != granted else [])
        or [Bind(pod, node, job), *_late_edits(seen, floor, pod, job)]
    )


def _blocked(
    seen: Observed, pod: Pod, job: Job, reasons: dict[str, str], now: float
) -> list[Action]:
    memory, nonce = seen.memory, job.claim.nonce
    why = "; ".join(f"{name} is {reason}" for name, reason in list(reasons.items())[:3])
    if not memory.blockage or memory.blockage.nonce != nonce:
        return [Remember(replace(memory, blockage=Blockage(nonce, now)))]
    if now - memory.blockage.since < _PATIENCE:
        waiting = Waiting(words.BLOCKED, f"Slurm job {job.id} runs, but {why}.")
        return [*explain(pod, waiting, Placeholder.of(job, "queued")), Wait(_GLANCE)]
    shunned = {**memory.shunned, **{name: (now, reason) for name, reason in reasons.items()}}
    return [Remember(replace(memory, shunned=shunned)), *give_back(pod, job, why)]


def place(seen: Observed, floor: Floor, pod: Pod, job: Job, now: float) -> list[Action]:
    if not pod.size.fits(job.claim.size):
        return give_back(pod, job, "the pod has been resized beyond it")
    if (
        not job.shares.keys() <= floor.inventory.machines.keys()
        and floor.inventory.read_at < job.read_at
    ):
        return [ReadInventory()]
    alone, blockage = job.claim.sharing == "node", seen.memory.blockage
    reasons = {}
    for name in job.shares:
        reason = obstacle(seen, floor, pod, name, alone=alone, at=now)
        reason = reason or _unguarded(seen, floor, pod, job, name)
        if not reason and blockage and blockage.nonce == job.claim.nonce and blockage.rejection:
            recent = now - blockage.rejected_at < _RETRY
            if recent or now - blockage.since >= _PATIENCE:
                reason = f"barred by the API server ({blockage.rejection})"
        if reason:
            reasons[name] = reason
        elif obstacle(seen, floor, pod, name, alone=alone):
            message = f"Slurm job {job.id} runs, and waits for an earlier pod on {name} to stop."
            waiting = Waiting(words.BLOCKED, message)
            return [*explain(pod, waiting, Placeholder.of(job, "queued")), Wait(_GLANCE)]
        elif node := floor.twin(name):
            return _bind(seen, floor, pod, job, node, now)
    return _blocked(seen, pod, job, reasons or {"its node": "not named"}, now)
