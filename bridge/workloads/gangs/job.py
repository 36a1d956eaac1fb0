"""A Job or a JobSet that asks to be a gang, with the annotation `slurm-bridge/gang`."""

from collections.abc import Mapping
from dataclasses import replace

from bridge.model import workload
from bridge.model.errors import InvalidRequestError
from bridge.model.workload import Gang, Parent, Ref
from bridge.workloads.annotations import GANG, read_options, subset
from bridge.workloads.gangs.common import OwnerChain, invalid, named_gang, with_size

_REPLICATED_JOB = "jobset.sigs.k8s.io/replicatedjob-name"


def opts_in(*layers: Mapping[str, str]) -> bool:
    """Whether the last layer that sets the annotation asks for a gang.

    A bad value counts as false here, and is reported with the other annotations.
    """
    try:
        stated = (read_options(subset(layer, GANG)).gang for layer in reversed(layers))
        return next((value for value in stated if value is not None), False)
    except InvalidRequestError:
        return False


def _gang_of_owner(chain: OwnerChain, ref: Ref) -> Gang:
    gang = named_gang("jobset" if ref.kind == workload.JOB_SET else "job", chain.pod, ref.name)
    return replace(gang, key=f"{gang.key}/{ref.uid}", done=0, finished="none")


def _job_set(chain: OwnerChain, ref: Ref, job_set: Parent, job: Parent | None) -> Gang:
    gang = _gang_of_owner(chain, ref)
    if (
        startup_group := job_set.startup_groups.get(chain.pod.labels.get(_REPLICATED_JOB, ""))
    ) is None:
        return invalid(gang, f"The pod's label {_REPLICATED_JOB} names no job of the {ref}.")
    if startup_group.name:
        gang = replace(
            gang, key=f"{gang.key}/{startup_group.name}", name=f"{gang.name}/{startup_group.name}"
        )
    done = startup_group.job_size - job.size if job and job.size is not None else 0
    return with_size(replace(gang, done=done), startup_group.size, f"The {ref}")


def gang_of(chain: OwnerChain) -> Gang | None:
    """If the annotation is on a JobSet or above it, the JobSet is the gang. Else the Job is."""
    kinds = [ref.kind for ref, _ in chain.owners]
    layers = [found.parent.annotations if found.parent else {} for _, found in chain.owners]
    if kinds[:1] != [workload.JOB] or not opts_in(*chain.with_own(layers)):
        return None
    ref, job = chain.owners[0]
    if kinds[1:2] == [workload.JOB_SET] and opts_in(*layers[1:]):
        above, job_set = chain.owners[1]
        if job_set.parent:
            return _job_set(chain, above, job_set.parent, job.parent)
    gang = _gang_of_owner(chain, ref)
    if job.parent is None:
        return replace(gang, problem=f"The gang's size is in the {ref}, which {job.absence}.")
    return with_size(gang, job.parent.size or 1, f"The {ref}")
