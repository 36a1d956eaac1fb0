"""Kueue's annotations and a PodGroup's constraint, which ask for a pod set to run in one domain."""

import re
from collections.abc import Iterator, Sequence

from bridge.formats.names import (
    KUEUE_POD_SET_GROUP,
    KUEUE_PREFERRED_TOPOLOGY,
    KUEUE_REQUIRED_TOPOLOGY,
    KUEUE_ROLE_HASH,
)
from bridge.model.errors import InvalidRequestError
from bridge.model.pod import Pod
from bridge.model.role import Demand
from bridge.model.text import quoted
from bridge.model.topology import PodSet

_ANNOTATIONS = (KUEUE_REQUIRED_TOPOLOGY, KUEUE_PREFERRED_TOPOLOGY)
_KUEUE_POD_SET = "kueue.x-k8s.io/podset"  # Kueue puts it on the pods that it has admitted
_NAME_LABELS = (
    _KUEUE_POD_SET,
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "ray.io/group",
)
_LABEL_KEY = re.compile(
    r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
)


def label_key(text: str) -> str:
    """Raises ValueError."""
    if not _LABEL_KEY.fullmatch(text):
        raise ValueError("write the key of a node label, such as topology.kubernetes.io/zone")
    return text


def _value(pod: Pod, annotation: str) -> str:
    return pod.annotations.get(annotation, "").strip()


def pod_set_of(pod: Pod) -> PodSet | None:
    """None unless the pod is in a gang and asks for a topology. It works on bad values too."""
    if (gang := pod.workload.gang) and gang.topology:
        group, label = gang.topology
        return PodSet(str(group), label, required=True, of_group=True)
    if not (pod.annotations and gang):
        return None
    required = _value(pod, KUEUE_REQUIRED_TOPOLOGY)
    if not (key := required or _value(pod, KUEUE_PREFERRED_TOPOLOGY)):
        return None
    names = (
        _value(pod, KUEUE_POD_SET_GROUP),
        *map(pod.labels.get, _NAME_LABELS),
        _value(pod, KUEUE_ROLE_HASH),
    )
    return PodSet(next(filter(None, names), ""), key, bool(required))


def required_pod_set(pod: Pod) -> PodSet | None:
    pod_set = pod_set_of(pod)
    return pod_set if pod_set and pod_set.required else None


def topology_key(pod: Pod) -> str | None:
    return pod_set.key if (pod_set := pod_set_of(pod)) else None


def pod_sets_of(demands: Sequence[Demand]) -> dict[PodSet, tuple[int, ...]]:
    """The indexes of each pod set's demands. A preference of one pod holds for its whole role."""
    found: dict[PodSet, tuple[int, ...]] = {}
    for at, demand in enumerate(demands):
        if pod_set := next(filter(None, map(pod_set_of, demand.role.pods)), None):
            found[pod_set] = (*found.get(pod_set, ()), at)
    return found


def check_topology(members: Sequence[Pod]) -> None:
    """Raises InvalidRequestError for what Kueue would refuse."""
    for pod in filter(pod_set_of, members):
        stated = {key: value for key in _ANNOTATIONS if (value := _value(pod, key))}
        if len(stated) > 1:
            raise InvalidRequestError(
                f"Pod {pod.name} has both of the annotations {' and '.join(stated)}. Keep one."
            )
        if (gang := pod.workload.gang) and gang.topology and KUEUE_REQUIRED_TOPOLOGY in stated:
            group, label = gang.topology
            of_whole_gang = not gang.levels or gang.levels[0].ref == group
            if stated[KUEUE_REQUIRED_TOPOLOGY] != label or not of_whole_gang:
                raise InvalidRequestError(
                    f"Pod {pod.name} has the annotation {KUEUE_REQUIRED_TOPOLOGY}, and the "
                    f"{group} has a topology constraint. Keep one."
                )
        for key, value in stated.items():
            try:
                label_key(value)
            except ValueError as error:
                problem = f"Pod {pod.name}: The annotation {key} is {quoted(value)}: {error}."
                raise InvalidRequestError(problem) from None


def topology_warnings(pod: Pod) -> Iterator[str]:
    """About annotations that have no effect where they stand."""
    if _KUEUE_POD_SET in pod.labels:  # Kueue has acted on them
        return
    if (
        KUEUE_PREFERRED_TOPOLOGY in pod.annotations
        and (gang := pod.workload.gang)
        and gang.topology
    ):
        yield (
            f"The annotation {KUEUE_PREFERRED_TOPOLOGY} has no effect, since the "
            f"{gang.topology[0]} has a topology constraint."
        )
    for key in _ANNOTATIONS:
        if key in pod.annotations and not pod.workload.gang:
            yield f"The annotation {key} has no effect, since the pod is in no gang."
        for owner, annotations in pod.workload.inherited:
            if key in annotations and key not in pod.annotations:
                yield f"The annotation {key} of the {owner} has no effect; put it on the pods."
