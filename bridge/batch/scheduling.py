"""Adds to a script's Job what decides where and when its pods may start."""

import copy
import re
from collections.abc import Sequence

from bridge.batch.fields import Json, nested, setdefault
from bridge.batch.plan import Plan
from bridge.formats import dependency_record, names
from bridge.formats.dependency_record import Record, write_ranges
from bridge.model.errors import InputError
from bridge.model.reasons.dependencies import NotDue

_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?")
_DNS_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_NODE_NAME = re.compile(rf"(?=.{{,253}}\Z){_DNS_LABEL}(\.{_DNS_LABEL})*")


def _terms_without(nodes: Sequence[str]) -> list[Json]:
    """A node's name in Slurm is its label, if it has that, and otherwise its own name."""
    label = {"key": names.NODE_NAME_LABEL}
    values = [*filter(_LABEL_VALUE.fullmatch, nodes)]
    by_label = [{**label, "operator": "NotIn", "values": values}] if values else []
    by_name = [  # a field takes only one value
        {"key": "metadata.name", "operator": "NotIn", "values": [name]}
        for name in filter(_NODE_NAME.fullmatch, nodes)
    ]
    return [
        {"matchExpressions": [{**label, "operator": "Exists"}, *by_label]},
        {"matchExpressions": [{**label, "operator": "DoesNotExist"}], "matchFields": by_name},
    ]


def _exclude(pod: Json, nodes: Sequence[str]) -> None:
    """A node must match one of the terms, so each of a template's is joined to each of ours."""
    key = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = setdefault(nested(pod, "affinity", "nodeAffinity", key), "nodeSelectorTerms", [])
    if not all(isinstance(each, dict) for each in terms):
        raise InputError("In the template's Job, each of `nodeSelectorTerms` must be a mapping.")
    joined = []
    for theirs in terms or [{}]:
        for ours in _terms_without(nodes):
            joined.append(term := copy.deepcopy(theirs))
            for field, requirements in ours.items():
                setdefault(term, field, []).extend(requirements)
    terms[:] = joined


def constrain(job: Json, plan: Plan) -> None:
    """The label and the tasks are for the bridge, and for any job that comes to depend on this."""
    label = job["metadata"]["labels"][names.SUBMITTED_LABEL]
    nested(job, "spec", "template", "metadata", "labels")[names.SUBMITTED_LABEL] = label
    if plan.array:
        ranges = write_ranges(plan.array.tasks)
        nested(job, "metadata", "annotations")[names.ARRAY_TASKS_ANNOTATION] = ranges
    if plan.excluded:
        _exclude(nested(job, "spec", "template", "spec"), plan.excluded)


def defer(job: Json, record: Record) -> None:
    """With a gate, a bridge that knows nothing of dependencies does not start the pods early."""
    text, pod = dependency_record.encode(record), nested(job, "spec", "template")
    nested(job, "metadata", "annotations")[names.DEPENDENCY_ANNOTATION] = text
    nested(pod, "metadata", "annotations")[names.WAITING_FOR_ANNOTATION] = str(NotDue(record))
    setdefault(nested(pod, "spec"), "schedulingGates", []).append({"name": names.DEPENDENCY_GATE})
