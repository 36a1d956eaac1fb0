"""A pool: pods that are packed by their true size into jobs which they share."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from bridge.formats.names import TAINT
from bridge.model.job import Job, Request
from bridge.model.pod import Needs, Pod
from bridge.model.pod_rules import Preferences
from bridge.model.policy import Policy
from bridge.model.quantity import MIB
from bridge.model.reasons.base import WaitReason
from bridge.model.resources import Footprint, Size

_DEFAULT_MILLICORES = 100  # as kube-scheduler counts a pod that asks for none
_ANY_NUMBER = 2**31


def booked_for(pod: Pod, policy: Policy) -> Footprint:
    """What a pod takes of a pool's job. With no memory stated, it gets its share of the default."""
    own = pod.footprint
    if own.millicores and own.memory:
        return own
    millicores = own.millicores or _DEFAULT_MILLICORES
    default = policy.default_memory_mib * MIB * min(millicores, 1000) // 1000
    return Footprint(millicores, own.memory or default, 1)


def least_size(pods: Iterable[Pod], joining: Iterable[Pod] = ()) -> Size:
    """What the jobs of these pods must hold of one node. Those `joining` count as in a pool."""
    sizes, pooled = [], [pod.footprint for pod in joining]
    for pod in pods:
        if pod.in_pool:
            pooled.append(pod.footprint)
        else:
            sizes.append(pod.size.granted)
    return Size.total((*sizes, Footprint.total(pooled).size))


def room_of(size: Size) -> Footprint:
    """Slurm sets no limit on the number of pods in a job."""
    return Footprint.of_size(size, _ANY_NUMBER)


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiter:
    """A pod that waits for room in its pool."""

    pod: Pod = field(compare=False)
    source: object  # the annotations and owners that the request was made from
    pool: str  # its key
    request: Request  # for a job that could take this pod, but for its size
    needs: Needs
    preferences: Preferences | None
    booked: Footprint  # of the job
    requested: Footprint  # of kubelet's room
    grace: int

    @property
    def counts_pods(self) -> bool:
        """Each bind may change which nodes it can use or prefers, so such pods go one at a time."""
        needs, preferences = self.needs, self.preferences
        prefers = preferences is not None and bool(preferences.pods or preferences.spread)
        return needs.has_pod_rules or bool(needs.host_ports) or prefers

    @property
    def kind(self) -> Hashable:
        """If one pod must wait, so must those of its kind behind it."""
        needs, excluded = self.needs, self.request.excluded
        if any(each.key == TAINT for each in needs.tolerations):  # we add that one as it waits
            needs = replace(needs, tolerations=(*(t for t in needs.tolerations if t.key != TAINT),))
        if self.counts_pods:
            needs, excluded = replace(needs, conflicts=frozenset()), ()
        return needs, self.preferences, excluded, self.booked, self.request.time_limit, self.grace

    def is_for(self, pod: Pod) -> bool:
        """Nothing that it was made from has changed."""
        return self.needs == pod.needs and self.source == (pod.annotations, pod.workload)


@dataclass(frozen=True, slots=True)
class PoolPlace:
    """How a pod that has no node stands in its pool."""

    job: Job | None = None  # the one that has room set aside for it
    waiter: Waiter | None = None  # or else what it waits for, as the pool last heard
    reason: WaitReason | None = None  # set once it has waited long enough to be told why


NO_PLACE = PoolPlace()
