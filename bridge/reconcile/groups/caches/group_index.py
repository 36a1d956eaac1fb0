"""Which group each pod is in, and what its owners say of it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from bridge.formats.names import CLUSTER_LABEL, JOB_ID_LABEL
from bridge.k8s.namespace_cache import Namespace, NamespaceCache
from bridge.k8s.owner_cache import OwnerCache
from bridge.k8s.store import Store
from bridge.model.pod import Pod
from bridge.model.workload import POD, Lookup, Parent, Precedence, Ref
from bridge.reconcile.job_of_pod import nonce_of
from bridge.workloads.group_key import group_key
from bridge.workloads.owners import describe


@dataclass(frozen=True, slots=True)
class Entry:
    pod: Pod  # with its workload filled in
    key: str
    refs: frozenset[Ref]  # all that was consulted for the workload
    alone: bool | None  # whether its gang has sent it off as a group of its own

    @property
    def uid(self) -> str:
        return self.pod.uid

    @property
    def version(self) -> int:
        return self.pod.version

    @property
    def gang_key(self) -> str | None:
        return self.pod.workload.gang.key if self.pod.workload.gang else None


def _ownership(pod: Pod) -> object:
    labels = {k: value for k, value in pod.labels.items() if k not in (JOB_ID_LABEL, CLUSTER_LABEL)}
    return labels, pod.annotations, pod.controller, pod.pod_group, pod.workload_ref


class GroupIndex:
    def __init__(
        self,
        pods: Store[Pod],
        owner_cache: OwnerCache | None,
        precedence: Precedence = "owner",
        namespaces: NamespaceCache | None = None,
    ) -> None:
        """With no `owner_cache`, the pods come with their workloads, from another index."""
        self._namespaces = namespaces
        self._precedence = precedence
        self._pods = pods
        self._owner_cache = owner_cache
        self._dependents: dict[Ref, set[str]] = defaultdict(set)
        self._entries: Store[Entry] = Store()
        self._in_group = self._entries.index(lambda entry: entry.key)
        self._declaring = self._entries.index(lambda entry: entry.gang_key)
        self.on_job = pods.index(nonce_of)  # the pods that name a job, whatever their group
        pods.subscribe(self._on_pod)
        if owner_cache:
            owner_cache.subscribe(self._on_parent)
        if namespaces:
            namespaces.store.subscribe(self._on_namespace)

    def subscribe(self, listener: Callable[[Entry], None]) -> None:
        """Hear of a pod's entry as it was, and as it is, whenever the two differ."""

        def on_change(before: Entry | None, after: Entry | None) -> None:
            for entry in filter(None, (before, after)) if before != after else ():
                listener(entry)

        self._entries.subscribe(on_change)

    def follow(self, listener: Callable[[Entry | None, Entry | None], None]) -> None:
        """Hear of each entry as it was and as it is, even if only the pod's version differs."""
        self._entries.subscribe(listener)

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries.all)

    def key_of(self, pod: Pod) -> str:
        entry = self._entries.get(pod.uid)
        return entry.key if entry else group_key(pod)

    def members(self, key: str) -> list[Pod]:
        return [entry.pod for entry in self._in_group(key)]

    def declaring(self, key: str) -> list[Pod]:
        return [entry.pod for entry in self._declaring(key)]

    def late_members(self, key: str) -> list[Pod]:
        return [entry.pod for entry in self._declaring(key) if entry.key != key]

    def regroup(self, uid: str, *, alone: bool) -> None:
        if entry := self._entries.get(uid):
            key = group_key(entry.pod, alone=alone)
            self._entries.set(uid, replace(entry, key=key, alone=alone))

    def _on_pod(self, before: Pod | None, after: Pod | None) -> None:
        if after:
            self._add(after, afresh=before is None or _ownership(before) != _ownership(after))
        elif before and (entry := self._entries.get(before.uid)):
            self._depend(before.uid, entry.refs, frozenset())
            self._entries.set(before.uid, None)
        if after and not before:  # a LeaderWorkerSet's leader owns its workers
            self._on_parent(Ref(POD, after.namespace, after.name, after.uid))

    def _on_namespace(self, before: Namespace | None, after: Namespace | None) -> None:
        if after and after.pool != (before.pool if before else ""):
            waiting = (pod for pod in self._pods.all if pod.unbound)
            self._describe_again([pod.uid for pod in waiting if pod.namespace == after.name])

    def _on_parent(self, ref: Ref) -> None:
        self._describe_again(list(self._dependents.get(ref, ())))

    def _describe_again(self, uids: list[str]) -> None:
        """One pod's failure keeps the news from no other. The first is raised at the end."""
        errors = []
        for uid in uids:
            entry, pod = self._entries.get(uid), self._pods.get(uid)
            # A Job changes with each pod that finishes, and may have thousands of those.
            if entry and pod and (not pod.stopped or entry.pod.workload.unread):
                try:
                    self._add(pod, afresh=True)
                except Exception as error:  # noqa: BLE001
                    errors.append(error)
        if errors:
            raise errors[0]

    def _find(self, ref: Ref) -> Lookup:
        if ref.kind != POD and self._owner_cache:
            return self._owner_cache.find(ref)
        pod = self._pods.get(ref.uid)
        return Lookup(
            Parent(name=pod.name, uid=pod.uid, controller=pod.controller) if pod else None
        )

    def _add(self, pod: Pod, *, afresh: bool) -> None:
        known = self._entries.get(pod.uid)
        if self._owner_cache is None:
            workload, refs = pod.workload, frozenset[Ref]()
        elif known and not afresh:
            workload, refs = known.pod.workload, known.refs
        else:
            pool = self._namespaces.pool_of(pod.namespace) if self._namespaces else ""
            workload, refs = describe(pod, self._find, self._precedence, pool)
            self._depend(pod.uid, known.refs if known else frozenset(), refs)
        if workload != pod.workload:
            pod = replace(pod, workload=workload)
        same_gang = known and workload.gang and workload.gang.key == known.gang_key
        alone = known.alone if known and same_gang else None
        self._entries.set(pod.uid, Entry(pod, group_key(pod, alone=alone), refs, alone))

    def _depend(self, uid: str, before: frozenset[Ref], after: frozenset[Ref]) -> None:
        for ref in after - before:
            self._dependents[ref].add(uid)
        for ref in before - after:
            self._dependents[ref].discard(uid)
            if not self._dependents[ref] and self._owner_cache:
                del self._dependents[ref]
                self._owner_cache.forget(ref)
