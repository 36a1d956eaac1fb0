"""How workloads declare a gang: one small adapter for each source."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.formats import names
from bridge.formats.keys import GangSource, gang_key
from bridge.model import workload
from bridge.model.errors import InvalidRequestError
from bridge.model.pod import Pod
from bridge.model.text import quoted
from bridge.model.workload import Gang, Kind, Lookup, Parent, Ref
from bridge.workloads.annotations import GANG, read_options, subset

MAX_SIZE = 4096

_PLUGINS_GROUP = "scheduling.x-k8s.io/pod-group"
_FLUENCE_SIZE = "fluence.group-size"
_LWS = "leaderworkerset.sigs.k8s.io"
_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"


@dataclass(frozen=True)
class OwnerChain:
    pod: Pod
    owners: Sequence[tuple[Ref, Lookup]]  # the nearest first
    find: Callable[[Ref], Lookup]


def _named(source: GangSource, pod: Pod, name: str) -> Gang:
    return Gang(key=gang_key(source, pod.namespace, name), name=f"{pod.namespace}/{name}")


def _refused(gang: Gang, problem: str) -> Gang:
    return replace(gang, problem=problem, invalid=True)


def _sized(gang: Gang, size: int, where: str) -> Gang:
    if size > MAX_SIZE:
        return _refused(gang, f"{where} asks for {size} pods; a gang has at most {MAX_SIZE}.")
    return replace(gang, size=max(size, 1))


def _sized_by(gang: Gang, what: str, metadata: Mapping[str, str], key: str) -> Gang:
    text = metadata.get(key, "").lstrip("\ufeff").strip()
    if not (match := re.fullmatch(r"\+?0*([1-9][0-9]{0,9})", text)):
        state = f"is {quoted(text)}" if text else "is missing"
        fix = f"write the number of pods in the gang, from 1 to {MAX_SIZE}"
        return _refused(gang, f"The {what} {key} {state}: {fix}.")
    return _sized(gang, int(match[1]), f"The {what} {key}")


def _by_pod_group(lineage: OwnerChain, source: GangSource, kind: Kind, name: str) -> Gang:
    ref = Ref(kind, lineage.pod.namespace, name)
    gang, found = replace(_named(source, lineage.pod, name), pod_group=ref), lineage.find(ref)
    if found.parent is None:
        return replace(gang, problem=f"The PodGroup {quoted(name)} ({kind.group}) {found.absence}.")
    if found.parent.unsupported:
        fields = " or ".join(found.parent.unsupported)
        return _refused(gang, f"slurm-bridge cannot honour {fields} in the {ref}. Remove that.")
    return _sized(gang, found.parent.size or 1, f"The {ref}")


def _annotation(pod: Pod, key: str) -> str:
    return pod.annotations.get(key, "").lstrip("\ufeff").strip()[:253]


def _native(lineage: OwnerChain) -> Gang | None:
    name = lineage.pod.pod_group
    return _by_pod_group(lineage, "podgroup", workload.NATIVE_POD_GROUP, name) if name else None


def _workload_ref(lineage: OwnerChain) -> Gang | None:
    pod = lineage.pod
    if (member := pod.workload_ref) is None:
        return None
    ref = Ref(workload.WORKLOAD, pod.namespace, member.name)
    name = "/".join(filter(None, (member.name, member.pod_group, member.replica_key)))
    gang, found = replace(_named("workload", pod, name), pod_group=ref), lineage.find(ref)
    if found.parent is None:
        return replace(gang, problem=f"The Workload {quoted(member.name)} {found.absence}.")
    if (size := found.parent.pod_groups.get(member.pod_group)) is None:
        known = ", ".join(found.parent.pod_groups) or "none"
        problem = f"The {ref} has no pod group {quoted(member.pod_group)}. It has: {known}."
        return replace(gang, problem=problem)
    return _sized(gang, size, f"The {ref}")


def _scheduler_plugins(lineage: OwnerChain) -> Gang | None:
    """Fluence takes the same label, and puts the size in another."""
    labels = lineage.pod.labels
    if not (name := labels.get(_PLUGINS_GROUP)):
        return None
    gang = _by_pod_group(lineage, "coscheduling", workload.PLUGINS_POD_GROUP, name)
    if gang.size or gang.invalid:
        return gang
    if _FLUENCE_SIZE in labels:
        return _sized_by(replace(gang, problem=""), "label", labels, _FLUENCE_SIZE)
    fix = f"Give the gang's size there, or in the pods' label {_FLUENCE_SIZE}."
    return replace(gang, problem=f"{gang.problem} {fix}")


def _kueue(lineage: OwnerChain) -> Gang | None:
    pod = lineage.pod
    if not (name := _annotation(pod, names.KUEUE_GROUP) or pod.labels.get(names.KUEUE_GROUP)):
        return None
    if _annotation(pod, names.KUEUE_FAST).lower() == "true":  # such pods may come one by one
        return None
    gang = replace(_named("kueue", pod, name), finished="all")
    if not name.isprintable():  # it would be the name of the Slurm job
        fix = "write one line, with no control character"
        return _refused(gang, f"The annotation {names.KUEUE_GROUP} is {quoted(name)}: {fix}.")
    return _sized_by(gang, "annotation", pod.annotations, names.KUEUE_SIZE)


def _volcano(lineage: OwnerChain) -> Gang | None:
    name = _annotation(lineage.pod, names.VOLCANO_GROUP)
    return _by_pod_group(lineage, "volcano", workload.VOLCANO_POD_GROUP, name) if name else None


def _leader_worker_set(lineage: OwnerChain) -> Gang | None:
    pod = lineage.pod
    if not (key := pod.labels.get(f"{_LWS}/group-key")):
        return None
    gang = _named("lws", pod, key)
    if name := pod.labels.get(f"{_LWS}/name"):  # the key is a hash
        index = pod.labels.get(f"{_LWS}/group-index", "0")
        gang = replace(gang, name=f"{pod.namespace}/{name}-{index}")
    leader_first = any(found.parent and found.parent.leader_first for _, found in lineage.owners)
    if leader_first and pod.labels.get(f"{_LWS}/worker-index") == "0":
        return replace(gang, size=1)
    return _sized_by(gang, "annotation", pod.annotations, names.LWS_SIZE)


def opts_in(*layers: Mapping[str, str]) -> bool:
    """Does the last of these to say so ask for a gang? A bad value is reported with the rest."""
    try:
        said = (read_options(subset(layer, GANG)).gang for layer in reversed(layers))
        return next((word for word in said if word is not None), False)
    except InvalidRequestError:
        return False


def _whole(lineage: OwnerChain, ref: Ref) -> Gang:
    gang = _named("jobset" if ref.kind == workload.JOB_SET else "job", lineage.pod, ref.name)
    return replace(gang, key=f"{gang.key}/{ref.uid}", done=0, finished="none")


def _job_set(lineage: OwnerChain, ref: Ref, job_set: Parent, job: Parent | None) -> Gang:
    gang = _whole(lineage, ref)
    if (wave := job_set.waves.get(lineage.pod.labels.get(_REPLICATED_JOB, ""))) is None:
        return _refused(gang, f"The pod's label {_REPLICATED_JOB} names no job of the {ref}.")
    if wave.name:
        gang = replace(gang, key=f"{gang.key}/{wave.name}", name=f"{gang.name}/{wave.name}")
    done = wave.job_size - job.size if job and job.size is not None else 0
    return _sized(replace(gang, done=done), wave.size, f"The {ref}")


def _opted_in(lineage: OwnerChain) -> Gang | None:
    """The annotation makes one gang of a JobSet if it stands there or above, and else of a Job."""
    kinds = [ref.kind for ref, _ in lineage.owners]
    layers = [found.parent.annotations if found.parent else {} for _, found in lineage.owners]
    if kinds[:1] != [workload.JOB] or not opts_in(lineage.pod.annotations, *layers):
        return None
    ref, job = lineage.owners[0]
    if kinds[1:2] == [workload.JOB_SET] and opts_in(*layers[1:]):
        above, job_set = lineage.owners[1]
        if job_set.parent:
            return _job_set(lineage, above, job_set.parent, job.parent)
    gang = _whole(lineage, ref)
    if job.parent is None:
        return replace(gang, problem=f"The gang's size is in the {ref}, which {job.absence}.")
    return _sized(gang, job.parent.size or 1, f"The {ref}")


_SOURCES = (
    _native,
    _workload_ref,
    _scheduler_plugins,
    _kueue,
    _volcano,
    _leader_worker_set,
    _opted_in,
)


def declared_gang(lineage: OwnerChain) -> Gang | None:
    gang = next(filter(None, (source(lineage) for source in _SOURCES)), None)
    for ref, found in lineage.owners[:1]:
        if gang and gang.done is None and ref.kind == workload.JOB and found.parent:
            return replace(gang, done=found.parent.done)
    return gang
