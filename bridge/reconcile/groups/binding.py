"""The job runs: bind its pods, wait for room, or give the job back."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.model.backoff import backoff
from bridge.model.job import Job, JobRef, Slot
from bridge.model.pod import Pod, Waiting
from bridge.placement.assignment import assign
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.local_volumes import assign_pinned, pins_of
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import (
    Action,
    Bind,
    Binding,
    Notify,
    Prepare,
    Publish,
    ReadInventory,
    Remember,
    Wait,
)
from bridge.reconcile.groups.crew import names, slot_of
from bridge.reconcile.groups.fitness import obstacle, unguarded
from bridge.reconcile.groups.observed import Observed, Ordered, Setback
from bridge.reconcile.groups.outfitting import Lack, allocate_devices, order_volumes
from bridge.reconcile.groups.refusals import one_more
from bridge.reconcile.groups.steps import confirm, explain, give_back, tolerate
from bridge.workloads.annotations import annotation_hash
from bridge.workloads.roles import roles_of

GLANCE = 0.2
_PATIENCE = 5  # seconds with a node that is unfit, or tries of a bind that is refused
_WAKING_SECONDS = 300  # for the kubelet of a node that Slurm has powered up
_VOLUME_SECONDS = 120  # then the nodes go back, and the pods wait with no job

Seats = Sequence[tuple[Pod, Slot]]
GiveUp = Callable[[Mapping[str, str]], list[Action]]  # takes the reason against each node


def _listed(reasons: Mapping[str, str]) -> str:
    return "; ".join(f"{name} is {reason}" for name, reason in list(reasons.items())[:3])


@dataclass(frozen=True)
class Boarding:
    """The binding of some pods to one running job."""

    seen: Observed
    cluster: ClusterSnapshot
    job: Job
    now: float
    started: bool = False  # other pods of the job have been bound

    @property
    def _setback(self) -> Setback | None:
        setback = self.seen.memory.setback
        return setback if setback and setback.nonce == self.job.meta.nonce else None

    def objection(self, name: str, pods: Sequence[Pod]) -> str | None:
        """Why the node is unfit for the pods, even once those that are stopping have stopped."""
        seen, cluster, job = self.seen, self.cluster, self.job
        return obstacle(seen, cluster, pods, name, job, self.now) or unguarded(
            seen, cluster, pods, name, job
        )

    def wait(self, pods: Sequence[Pod], why: str, seconds: float = GLANCE) -> list[Action]:
        waiting = Waiting(words.BLOCKED, f"Slurm job {self.job.id} runs, {why}.")
        return [*explain(pods, waiting, None if self.started else self.job), Wait(seconds)]

    def give_back(self, pods: Sequence[Pod], reasons: Mapping[str, str]) -> list[Action]:
        memory = self.seen.memory
        shunned = {**memory.shunned, **{name: (self.now, why) for name, why in reasons.items()}}
        memory = replace(memory, shunned=shunned, given_back=memory.given_back + 1)
        if (setback := self._setback) and setback.refused and setback.count >= _PATIENCE:
            memory = replace(memory, refusals=one_more(memory, pods, setback))
        return [Remember(memory), *give_back(pods, self.job, _listed(reasons))]

    def board(self, slots: Seats, give_up: GiveUp) -> list[Action]:
        """Bind all of these pods, or none."""
        pods, on_node = [pod for pod, _ in slots], defaultdict(list)
        for pod, place in slots:
            on_node[place.node].append(pod)
        if unlisted := [name for name in on_node if name not in self.cluster.inventory.machines]:
            if self.cluster.inventory.read_at < self.job.read_at:
                return [ReadInventory()]
            # Slurm has granted it, so the list is stale.
            return self.wait(pods, f"but {unlisted[0]} is not in Slurm's list of nodes yet", 5)
        seen, cluster, job = self.seen, self.cluster, self.job
        unready = {
            name: some
            for name, some in on_node.items()
            if obstacle(seen, cluster, some, name, job) or unguarded(seen, cluster, some, name, job)
        }
        if reasons := {n: why for n, some in unready.items() if (why := self.objection(n, some))}:
            if all(self._is_waking(name, on_node[name]) for name in reasons):
                return self._await_waking(pods, reasons, give_up)
            return self._unfit(pods, reasons, give_up)
        if unready:
            return self.wait(pods, f"and waits for an earlier pod on {next(iter(unready))} to stop")
        return (
            self._after_setback(pods, give_up)
            or self._await_volumes(slots, give_up)
            or self._bind(slots, give_up)
        )

    def _await_volumes(self, slots: Seats, give_up: GiveUp) -> list[Action]:
        late = {place.node: name for pod, place in slots for name in pod.provisioning}
        if not late:
            return []
        nonce, ordered = self.job.meta.nonce, self.seen.memory.ordered
        if ordered is None or ordered.nonce != nonce:
            return [Remember(replace(self.seen.memory, ordered=Ordered(nonce, self.now)))]
        if (left := ordered.at + _VOLUME_SECONDS - self.now) <= 0:
            return give_up(
                {node: f"still without a volume for {name}" for node, name in late.items()}
            )
        message = f"Slurm job {self.job.id} runs, and waits for the volume of {min(late.values())}."
        # The seats stay on record, since the volumes are being made for them.
        return [*explain([pod for pod, _ in slots], Waiting(words.CLAIMS, message)), Wait(left)]

    def _has_slept(self, name: str) -> bool:
        """Slurm counts a node as up once its slurmd answers, which can be long before kubelet."""
        woke_at = self.cluster.history.woke_at.get(name, float("-inf"))
        return (
            self.cluster.inventory.machines[name].sleeping or self.now - woke_at < _WAKING_SECONDS
        )

    def _is_waking(self, name: str, pods: Sequence[Pod]) -> bool:
        return self._has_slept(name) and all(
            self.cluster.lacks_only_readiness(pod.needs, name) for pod in pods
        )

    def _await_waking(
        self, pods: Sequence[Pod], reasons: Mapping[str, str], give_up: GiveUp
    ) -> list[Action]:
        nonce, since = self.seen.memory.waking or ("", self.now)
        if nonce != self.job.meta.nonce:
            return [Remember(replace(self.seen.memory, waking=(self.job.meta.nonce, self.now)))]
        if (left := since + _WAKING_SECONDS - self.now) <= 0:
            return give_up(reasons)
        why = (
            f"and waits up to {_WAKING_SECONDS} s for {min(reasons)} to be Ready, "
            "since Slurm has just powered it up"
        )
        return self.wait(pods, why, min(left, _PATIENCE))

    def _unfit(
        self, pods: Sequence[Pod], reasons: Mapping[str, str], give_up: GiveUp
    ) -> list[Action]:
        memory = self.seen.memory
        nonce, since = memory.blocked or ("", self.now)
        if nonce != self.job.meta.nonce:
            blocked = (self.job.meta.nonce, self.now)
            return [Remember(replace(memory, blocked=blocked, unfit=frozenset(reasons)))]
        if self.now - since < _PATIENCE:
            return self.wait(pods, f"but {_listed(reasons)}")
        return give_up(reasons)

    def _after_setback(self, pods: Sequence[Pod], give_up: GiveUp) -> list[Action]:
        """Only a refusal is given up on. Any other failure is doubt, and is tried for ever."""
        if (setback := self._setback) is None:
            return []
        state = "barred by the API server" if setback.refused else "out of reach of a bind"
        reasons = {name: f"{state} ({error})" for name, error in setback.errors.items()}
        if setback.refused and setback.count >= _PATIENCE:
            return give_up(reasons)
        pause = 1 if setback.refused else backoff(setback.count, 0.5, 15)
        left = setback.at + pause - self.now
        return self.wait(pods, f"but {_listed(reasons)}", left) if left > 0 else []

    def _bind(self, slots: Seats, give_up: GiveUp) -> list[Action]:
        seen, job = self.seen, self.job
        bindings = tuple(
            Binding(pod, node, place.rank)
            for pod, place in slots
            if (node := self.cluster.kube_node(place.node))
        )
        outfit = order_volumes(seen, self.cluster, job, bindings, self.now) or allocate_devices(
            seen, self.cluster, job, bindings
        )
        if isinstance(outfit, Lack):
            return self._unfit([pod for pod, _ in slots], {outfit.node: outfit.reason}, give_up)
        records = ((pod, JobRef.of(job, "granted", place)) for pod, place in slots)
        tolerations = tuple(
            step for each in bindings for step in tolerate(each.pod, seen.policy, each.node.taints)
        )
        if tolerations:
            return [Prepare(job, bindings, tolerations)]
        # Every pod has its seat on record before any is bound, so that a crash can be made good.
        return (
            confirm(job, self.now)
            or [Publish(pod, record, None) for pod, record in records if pod.job_ref != record]
            or ([Prepare(job, bindings, tuple(outfit))] if outfit else [Bind(job, bindings)])
        )


def _late_edits(seen: Observed, members: Sequence[Pod], job: Job) -> list[Action]:
    if (
        annotation_hash(members) == job.meta.spec.get("edition")
        and seen.memory.overtaken != job.meta.nonce
    ):
        return []
    message = f"Slurm job {job.id} had started, so the latest edit does not apply to it."
    return [Notify(pod, "EditTooLate", message) for pod in members]


def _recorded(members: Sequence[Pod], job: Job) -> Seats | None:
    """Once volumes are made for their nodes, the members are no longer alike, and cannot swap."""
    slots = [(pod, place) for pod in members if names(pod, job) and (place := slot_of(pod))]
    whole = len(slots) == len(members) == len({place.rank for _, place in slots})
    return slots if whole and any(pod.volume_claims for pod in members) else None


def _seats(boarding: Boarding, members: Sequence[Pod]) -> Seats | None:
    if pins := pins_of(members, boarding.cluster):
        seating = assign_pinned(members, pins, boarding.job)
    else:
        seating = assign(
            roles_of(members), boarding.job, lambda n, pods: not boarding.objection(n, pods)
        )
    order = ((name, pod) for name, pods in seating or () for pod in pods)
    return [(pod, Slot(name, rank)) for rank, (name, pod) in enumerate(order)] or None


def place(
    seen: Observed, cluster: ClusterSnapshot, members: Sequence[Pod], job: Job, now: float
) -> list[Action]:
    """Start a group on its job."""
    if seen.wall >= job.stop_at:
        return give_back(members, job, "it is about to end")
    boarding = Boarding(seen, cluster, job, now)
    if (slots := _recorded(members, job) or _seats(boarding, members)) is None:
        return give_back(members, job, "the pods have changed, and no longer fit it")
    actions = boarding.board(slots, lambda reasons: boarding.give_back(members, reasons))
    return [*_late_edits(seen, members, job), *actions] if isinstance(actions[0], Bind) else actions
