"""What the webhook changes in a new pod, as a JSON Patch."""

import base64
import copy
import json

from bridge.formats import names
from bridge.k8s.api import Json
from bridge.model.pod import Pod
from bridge.model.policy import Policy

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def _set(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}


def as_response(patch: list[Json]) -> Json:
    encoded = base64.b64encode(json.dumps(patch).encode()).decode()
    return {"allowed": True, **({"patchType": "JSONPatch", "patch": encoded} if patch else {})}


def _affinity_for(node: str, spec: Json) -> Json:
    affinity: Json = copy.deepcopy(spec.get("affinity") or {})
    required = affinity.setdefault("nodeAffinity", {}).setdefault(_REQUIRED, {})
    required["nodeSelectorTerms"] = required.get("nodeSelectorTerms") or [{}]
    for term in required["nodeSelectorTerms"]:
        pin = {"key": "metadata.name", "operator": "In", "values": [node]}
        term.setdefault("matchFields", []).append(pin)
    return affinity


def changes(raw: Json, pod: Pod, policy: Policy) -> tuple[list[Json], list[str]]:
    """Returns the patch, and warnings for the user."""
    spec, patch, warnings = raw["spec"], [], []
    if pod.scheduler not in policy.scheduler_names:
        patch.append(_set("/spec/schedulerName", policy.scheduler_names[0]))
    if not pod.needs.tolerates(taint := policy.taint):
        toleration = {"key": taint.key, "operator": "Equal", "value": taint.value}
        patch.append(_set("/spec/tolerations", [*spec.get("tolerations", ()), toleration]))
    if pod.node:
        patch += [
            {"op": "remove", "path": "/spec/nodeName"},
            _set("/spec/affinity", _affinity_for(pod.node, spec)),
        ]
        warnings.append(f"nodeName became a node affinity: the pod waits for Slurm on {pod.node}")
    annotations = raw["metadata"].get("annotations", {})
    if annotations.keys() & names.WRITTEN_ANNOTATIONS:  # a copy of a pod that has run
        kept = {k: v for k, v in annotations.items() if k not in names.WRITTEN_ANNOTATIONS}
        patch.append(_set("/metadata/annotations", kept))
    return patch, warnings
