"""Kueue's groups of plain pods. Each pod carries the group's name and size."""

from dataclasses import replace

from bridge.formats import names
from bridge.model.text import quoted
from bridge.model.workload import Gang
from bridge.workloads.gangs.common import (
    OwnerChain,
    annotation,
    invalid,
    named_gang,
    with_size_from,
)


def gang_of(chain: OwnerChain) -> Gang | None:
    pod = chain.pod
    if not (name := annotation(pod, names.KUEUE_GROUP) or pod.labels.get(names.KUEUE_GROUP)):
        return None
    if annotation(pod, names.KUEUE_FAST).lower() == "true":  # such pods may come one by one
        return None
    gang = replace(named_gang("kueue", pod, name), finished="all")
    if not name.isprintable():  # it would be the name of the Slurm job
        fix = "write one line, with no control character"
        return invalid(gang, f"The annotation {names.KUEUE_GROUP} is {quoted(name)}: {fix}.")
    return with_size_from(gang, "annotation", pod.annotations, names.KUEUE_SIZE)
