"""Tells whether a waiting replica's Deployment still runs replicas of an earlier ReplicaSet."""

from collections import defaultdict
from collections.abc import Callable, Sequence

from bridge.model.pod import Pod
from bridge.reconcile.groups.caches.group_index import Entry, GroupIndex


def _replica_set(pod: Pod) -> str | None:
    """Its UID, if it has an owner too."""
    ref = pod.controller
    is_owned = ref and ref.kind.name == "ReplicaSet" and pod.workload.owner != ref.uid
    return ref.uid if ref and is_owned else None


class OldReplicas:
    def __init__(self, groups: GroupIndex, wake: Callable[[str], None]) -> None:
        self._wake = wake
        # By the UIDs of a Deployment, a ReplicaSet and a pod:
        self._running: dict[str, dict[str, dict[str, Pod]]] = defaultdict(dict)
        # By the UIDs of a Deployment and a pod, the key of its group:
        self._waiting: dict[str, dict[str, str]] = defaultdict(dict)
        groups.follow(self._on_entry)

    def _on_entry(self, before: Entry | None, after: Entry | None) -> None:
        owners = {e.pod.workload.owner for e in (before, after) if e and _replica_set(e.pod)}
        if not owners:
            return
        earlier = {owner: {*self._running.get(owner, ())} for owner in owners}
        if before and (replica_set := _replica_set(before.pod)):
            self._remove(before.pod, replica_set)
        if after and (replica_set := _replica_set(after.pod)):
            owner = after.pod.workload.owner
            if after.pod.active:
                self._running[owner].setdefault(replica_set, {})[after.uid] = after.pod
            elif after.pod.unbound:
                self._waiting[owner][after.uid] = after.key
        for owner in (each for each in owners if earlier[each] - {*self._running.get(each, ())}):
            for key in self._waiting.get(owner, {}).values():
                self._wake(key)

    def _remove(self, pod: Pod, replica_set: str) -> None:
        owner = pod.workload.owner
        self._waiting[owner].pop(pod.uid, None)
        self._running[owner].get(replica_set, {}).pop(pod.uid, None)
        if not self._running[owner].get(replica_set):
            self._running[owner].pop(replica_set, None)
        for table in (self._waiting, self._running):
            if not table[owner]:
                del table[owner]

    def precede(self, waiting: Sequence[Pod]) -> bool:
        """Only if they are charged as the first of these pods is, as far as that is known."""
        if not (waiting and (own := _replica_set(pod := waiting[0]))):
            return False
        charge, sets = pod.job_ref and pod.job_ref.charge, self._running.get(pod.workload.owner, {})
        samples = (next(iter(pods.values())) for uid, pods in sets.items() if uid != own)
        return any(
            old.created <= pod.created
            and not (charge and old.job_ref and old.job_ref.charge not in (None, charge))
            for old in samples
        )
