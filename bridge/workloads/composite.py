"""Which pods of a CompositePodGroup can start, by the minimum at each level of its tree."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from bridge.model.pod import Pod
from bridge.model.workload import Level, Ref
from bridge.workloads.ranks import in_rank_order

Path = tuple[Level, ...]  # from the gang's CompositePodGroup down to a PodGroup


def path_of(pod: Pod) -> Path:
    """Empty unless the pod's gang is a CompositePodGroup."""
    return pod.workload.gang.levels if pod.workload.gang else ()


def by_pod_group(pods: Iterable[Pod]) -> dict[Ref, list[Pod]]:
    found = defaultdict(list)
    for pod in pods:
        if path := path_of(pod):
            found[path[-1].ref].append(pod)
    return found


@dataclass(frozen=True, kw_only=True)
class Selection:
    """Of a CompositePodGroup's waiting pods."""

    members: Sequence[Pod]  # the minimum of each PodGroup that can start; in rank order
    independent: Sequence[Pod]  # each needs no other waiting pod; it may be a member too
    short: Sequence[Pod]  # some group above each is short of its minimum
    lacking: tuple[Level, int] | None  # the highest such group, with what it has


def _tally(paths: Iterable[Path], pods: Mapping[Ref, int]) -> Counter[Ref]:
    """For each group, its pods, or those of its child groups that have their minimum."""
    edges = {
        path[at].ref: (at, path[at], path[at - 1].ref)
        for path in paths
        for at in range(1, len(path))
    }
    have = Counter(pods)
    for _, child, parent in sorted(edges.values(), key=lambda edge: -edge[0]):
        have[parent] += have[child.ref] >= child.least
    return have


def _one_pod_is_enough(path: Path, have: Counter[Ref]) -> bool:
    gained = True
    for level in reversed(path):
        if have[level.ref] + gained < level.least:
            return False
        gained = have[level.ref] < level.least
    return True


def select(waiting: Sequence[Pod], others: Iterable[Pod], placed: Mapping[Ref, int]) -> Selection:
    """`placed` counts each PodGroup's places that need no pod, since `others` have or had them."""
    paths = {ref: path_of(pods[-1]) for ref, pods in by_pod_group((*others, *waiting)).items()}
    groups = by_pod_group(in_rank_order(waiting))
    before = _tally(paths.values(), placed)
    after = _tally(
        paths.values(), {ref: placed.get(ref, 0) + len(groups.get(ref, ())) for ref in paths}
    )
    members, independent, short, lacking = [], [], [], []
    for ref, pods in groups.items():
        path = paths[ref]
        if unmet := [(at, each) for at, each in enumerate(path) if after[each.ref] < each.least]:
            short += pods
            lacking.append(unmet[0])
        else:
            members += pods[: max(0, path[-1].least - before[ref])]
            independent += pods if _one_pod_is_enough(path, before) else []
    highest = min(lacking, key=lambda pair: pair[0])[1] if lacking else None
    return Selection(
        members=in_rank_order(members),
        independent=independent,
        short=short,
        lacking=(highest, after[highest.ref]) if highest else None,
    )
