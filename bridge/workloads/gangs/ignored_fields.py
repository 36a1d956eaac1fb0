"""Warnings about what a gang's source states, and the bridge does not honour."""

from collections.abc import Iterator, Mapping

from bridge.formats.names import IGNORED_GANG_ANNOTATIONS, JOB_ANNOTATION_PREFIX
from bridge.model.pod import Pod
from bridge.model.workload import Lookup, Ref

_PRIORITY = f"Slurm ranks the gang; see the annotation {JOB_ANNOTATION_PREFIX}qos."
_PREEMPTION = "Slurm decides on preemption, and ends a gang's job whole."
_ADVICE = {
    "spec.queue": f"Use the annotation {JOB_ANNOTATION_PREFIX}partition or account.",
    "spec.priorityClassName": _PRIORITY,
    "spec.priority": _PRIORITY,
    "spec.preemptionPolicy": _PREEMPTION,
    "spec.disruptionMode": _PREEMPTION,
    "spec.scheduleTimeoutSeconds": "The gang holds nothing while it waits, and has no timeout.",
    "spec.networkTopology": "Use the annotation kueue.x-k8s.io/podset-preferred-topology.",
    "spec.minTaskMember": "As in Volcano, its sum must not be above minMember.",
}


def _of_annotations(annotations: Mapping[str, str], where: str) -> Iterator[str]:
    for key in sorted(annotations.keys() & IGNORED_GANG_ANNOTATIONS):
        more = " Only Kueue itself acts on it." if key.startswith("kueue.") else ""
        yield f"The annotation {key}{where} has no effect with slurm-bridge.{more}"


def warnings_of(pod: Pod, above: Mapping[Ref, Lookup]) -> Iterator[str]:
    """`above` has its owners and its groups."""
    yield from _of_annotations(pod.annotations, "")
    for ref, found in above.items():
        if parent := found.parent:
            yield from _of_annotations(parent.annotations, f" of the {ref}")
            for field in parent.ignored:
                advice = _ADVICE.get(field, "")
                yield f"The field {field} of the {ref} has no effect. {advice}".rstrip()
