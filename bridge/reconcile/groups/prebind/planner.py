"""Takes pods that have their slots in a running job to the bind, or says what they wait for."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.model.backoff import backoff
from bridge.model.job import Job, JobRef, Slot
from bridge.model.pod import Pod
from bridge.model.reasons import rejections, waiting
from bridge.model.reasons.base import Rejection, WaitReason
from bridge.model.reasons.endings import NodesUnfit
from bridge.placement.member_rules import broken_rules
from bridge.placement.topology import misplaced
from bridge.reconcile.groups import bind_refusals
from bridge.reconcile.groups.actions import (
    Action,
    Bind,
    Binding,
    PreBind,
    ReadInventory,
    SaveRetries,
    SetStatus,
    Wait,
)
from bridge.reconcile.groups.prebind.checks import node_rejection
from bridge.reconcile.groups.prebind.devices import allocate_devices
from bridge.reconcile.groups.prebind.volumes import bind_volumes
from bridge.reconcile.groups.retries import BindFailure, Since, VolumeWait, seconds_since
from bridge.reconcile.groups.shared_actions import (
    reread_if_stale,
    return_job,
    set_waiting,
    tolerate,
)
from bridge.reconcile.groups.snapshot import Snapshot
from bridge.workloads.pod_sets import pod_set_of
from bridge.workloads.ranks import in_rank_order

_POLL_SECONDS = 0.2
_UNFIT_SECONDS = 5  # then the job is released
_MAX_REFUSALS = 5  # likewise
_STALE_LIST_SECONDS = 5
_BOOT_SECONDS = 300  # for the kubelet of a node that Slurm has powered up
_VOLUME_SECONDS = 120  # then the job is released, and the pods wait with none

Slots = Sequence[tuple[Pod, Slot]]
Rejections = Mapping[str, Rejection]  # by node
GiveUp = Callable[[Rejections], list[Action]]


def _pods(slots: Slots) -> list[Pod]:
    return [pod for pod, _ in slots]


def may_bind_first(snapshot: Snapshot, pod: Pod) -> bool:
    """That saves a write's time, but a container's environment could miss the job's label."""
    is_new = not (pod.job_ref or pod.waiting or pod.clusters)
    return snapshot.can_sign and is_new and not pod.reads_job_label


@dataclass(frozen=True)
class BindPlanner:
    snapshot: Snapshot
    job: Job
    now: float
    started: bool = False  # other pods of the job have been bound
    waits_for_fitness: bool = True  # false where other jobs are at hand
    binds_first: bool = False  # its one pod may be bound before its record is written

    def bind_or_return(self, slots: Slots) -> list[Action]:
        """Bind all of these pods, or else release the job and avoid the nodes that failed."""
        return self.bind(slots, lambda rejected: self._return_job(_pods(slots), rejected))

    def bind(self, slots: Slots, give_up: GiveUp) -> list[Action]:
        """Bind all of these pods, or none."""
        return (
            self._check_nodes(slots, give_up)
            or self._check_topology(slots, give_up)
            or self._check_member_rules(slots, give_up)
            or self._back_off(_pods(slots), give_up)
            or self._await_volumes(slots, give_up)
            or self._prepare_and_bind(slots, give_up)
        )

    def rejection(self, name: str, pods: Sequence[Pod]) -> Rejection | None:
        """Why the node is unfit for the pods, even once those that are stopping have stopped."""
        staying = [each for each in self.snapshot.occupants[name] if not each.stops_soon(self.now)]
        return node_rejection(self.snapshot, self.job, name, pods, staying)

    def wait(
        self, pods: Sequence[Pod], reason: WaitReason, seconds: float = _POLL_SECONDS
    ) -> list[Action]:
        return [*set_waiting(pods, reason, None if self.started else self.job), Wait(seconds)]

    def _check_nodes(self, slots: Slots, give_up: GiveUp) -> list[Action]:
        snapshot, job, pods = self.snapshot, self.job, _pods(slots)
        inventory, on_node = snapshot.cluster.inventory, defaultdict(list)
        for pod, slot in slots:
            on_node[slot.node].append(pod)
        if unlisted := [name for name in on_node if name not in inventory.machines]:
            if snapshot.nodes_read_at < job.read_at:
                return [ReadInventory()]
            # Slurm has granted it, so the list is stale.
            return self.wait(pods, waiting.NodeNotListed(job.id, unlisted[0]), _STALE_LIST_SECONDS)
        unready = [
            name
            for name, some in on_node.items()
            if node_rejection(snapshot, job, name, some, snapshot.occupants[name])
        ]
        if rejected := {n: why for n in unready if (why := self.rejection(n, on_node[n]))}:
            if all(self._is_booting(name, on_node[name]) for name in rejected):
                return self._await_boot(pods, rejected, give_up)
            return self._await_fitness(pods, rejected, give_up)
        return self.wait(pods, waiting.EarlierPodStopping(job.id, unready[0])) if unready else []

    def _check_topology(self, slots: Slots, give_up: GiveUp) -> list[Action]:
        members = ((pod_set_of(pod), slot.node) for pod, slot in slots)
        found = misplaced(self.snapshot.cluster, members, self.snapshot.domains.running)
        rejected = {name: reason for name, (_, reason) in found.items()}
        return self._await_fitness(_pods(slots), rejected, give_up) if rejected else []

    def _check_member_rules(self, slots: Slots, give_up: GiveUp) -> list[Action]:
        if self.job.meta.slots == 1:
            return []
        members, nodes = in_rank_order(_pods(slots)), {pod.uid: slot.node for pod, slot in slots}
        rejected = broken_rules(members, nodes, self.snapshot.cluster, self.snapshot.policy)
        return self._await_fitness(members, rejected, give_up) if rejected else []

    def _is_booting(self, name: str, pods: Sequence[Pod]) -> bool:
        """Slurm counts a node as up once its slurmd answers, which can be long before kubelet."""
        cluster = self.snapshot.cluster
        awake_for = self.now - cluster.history.woke_at.get(name, float("-inf"))
        has_slept = cluster.inventory.machines[name].sleeping or awake_for < _BOOT_SECONDS
        return has_slept and all(cluster.lacks_only_readiness(pod.needs, name) for pod in pods)

    def _await_boot(
        self, pods: Sequence[Pod], rejected: Rejections, give_up: GiveUp
    ) -> list[Action]:
        retries, job = self.snapshot.retries, self.job
        if (waited := seconds_since(retries.booting_since, job, self.now)) is None:
            return [SaveRetries(replace(retries, booting_since=Since(job.meta.nonce, self.now)))]
        if waited >= _BOOT_SECONDS:
            return give_up(rejected)
        reason = waiting.NodeBooting(job.id, min(rejected), _BOOT_SECONDS)
        return self.wait(pods, reason, min(_BOOT_SECONDS - waited, _UNFIT_SECONDS))

    def _await_fitness(
        self, pods: Sequence[Pod], rejected: Rejections, give_up: GiveUp
    ) -> list[Action]:
        retries, job = self.snapshot.retries, self.job
        if not self.waits_for_fitness:
            return give_up(rejected)
        if (waited := seconds_since(retries.unfit_since, job, self.now)) is None:
            since, nodes = Since(job.meta.nonce, self.now), frozenset(rejected)
            return [SaveRetries(replace(retries, unfit_since=since, unfit_nodes=nodes))]
        if waited >= _UNFIT_SECONDS:
            return give_up(rejected)
        return self.wait(pods, waiting.NodesRejected(job.id, rejected))

    @property
    def _failure(self) -> BindFailure | None:
        failure = self.snapshot.retries.bind_failure
        return failure if failure and failure.nonce == self.job.meta.nonce else None

    def _back_off(self, pods: Sequence[Pod], give_up: GiveUp) -> list[Action]:
        """Only a refusal is given up on. Any other failure is doubt, and is tried for ever."""
        if (failure := self._failure) is None:
            return []
        kind = rejections.BindRefused if failure.refused else rejections.BindFailed
        rejected = {name: kind(error) for name, error in failure.errors.items()}
        if failure.refused and failure.count >= _MAX_REFUSALS:
            return give_up(rejected)
        left = failure.at + (1 if failure.refused else backoff(failure.count, 0.5, 15)) - self.now
        return (
            self.wait(pods, waiting.NodesRejected(self.job.id, rejected), left) if left > 0 else []
        )

    def _await_volumes(self, slots: Slots, give_up: GiveUp) -> list[Action]:
        late = {slot.node: claim for pod, slot in slots for claim in pod.provisioning}
        if not late:
            return []
        retries, nonce = self.snapshot.retries, self.job.meta.nonce
        if retries.volume_wait is None or retries.volume_wait.nonce != nonce:
            return [SaveRetries(replace(retries, volume_wait=VolumeWait(nonce, self.now)))]
        if (left := retries.volume_wait.at + _VOLUME_SECONDS - self.now) <= 0:
            return give_up({node: rejections.VolumeOverdue(claim) for node, claim in late.items()})
        # The slots stay on record, since the volumes are being made for them.
        reason = waiting.VolumePending(self.job.id, min(late.values()))
        return [*set_waiting(_pods(slots), reason), Wait(left)]

    def _prepare_and_bind(self, slots: Slots, give_up: GiveUp) -> list[Action]:
        snapshot, job = self.snapshot, self.job
        bindings = tuple(
            Binding(pod, snapshot.cluster.info(slot.node).node, slot.rank) for pod, slot in slots
        )
        claims = bind_volumes(snapshot, job, bindings, self.now) or allocate_devices(
            snapshot, job, bindings
        )
        if isinstance(claims, Mapping):
            return self._await_fitness(_pods(slots), claims, give_up)
        tolerations = tuple(
            action for b in bindings for action in tolerate(b.pod, snapshot.policy, b.node.taints)
        )
        if tolerations:
            return [PreBind(job, bindings, tolerations)]
        # Every pod has its slot on record before any is bound, so that a crash can be made good.
        refs = [(pod, JobRef.of(job, "granted", slot)) for pod, slot in slots]
        if self.binds_first and not claims:
            return reread_if_stale(job, self.now) or [Bind(job, bindings, refs[0][1])]
        return (
            reread_if_stale(job, self.now)
            or [SetStatus(pod, ref, None) for pod, ref in refs if not pod.has_on_record(ref)]
            or [PreBind(job, bindings, tuple(claims)) if claims else Bind(job, bindings)]
        )

    def _return_job(self, pods: Sequence[Pod], rejected: Rejections) -> list[Action]:
        return [self.avoid(pods, rejected), *return_job(pods, self.job, NodesUnfit(rejected))]

    def avoid(self, pods: Sequence[Pod], rejected: Rejections) -> SaveRetries:
        """Keep the pods' next requests off these nodes."""
        retries = self.snapshot.retries
        avoided = {**retries.avoided, **{name: (self.now, why) for name, why in rejected.items()}}
        retries = replace(retries, avoided=avoided, jobs_returned=retries.jobs_returned + 1)
        if (failure := self._failure) and failure.refused and failure.count >= _MAX_REFUSALS:
            refusals = bind_refusals.with_one_more(retries, pods, failure)
            retries = replace(retries, bind_refusals=refusals)
        return SaveRetries(retries)
