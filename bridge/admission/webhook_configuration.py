"""The webhooks that the API server is to call, written from the settings.

Only the webhook that assigns a managed namespace's pods to the bridge fails closed. The API server
applies the exemptions itself, so an outage of the bridge cannot affect an exempt pod.
"""

import json
from typing import Any

from bridge.k8s.api import Json
from bridge.model.policy import Policy
from bridge.model.selector import Requirement
from bridge.model.webhook import SYSTEM_PREFIX, Webhook

_NAME_LABEL = "kubernetes.io/metadata.name"
_TIMEOUT_SECONDS = 5
_DEFAULT_SCHEDULER = "default-scheduler"
_TEMPLATE = "(has(object.spec.jobTemplate) ? object.spec.jobTemplate : object).spec.template"
_EXEMPTIONS = {
    "not-a-system-namespace": f"!request.namespace.startsWith('{SYSTEM_PREFIX}')",
    "not-of-a-daemon-set": "!has(object.metadata.ownerReferences) || "
    "!object.metadata.ownerReferences.exists(o, o.kind in ['DaemonSet', 'Node'])",  # or static
}


def _rule(group: str, operations: list[str], *resources: str) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "operations": operations,
        "resources": list(resources),
        "scope": "Namespaced",
    }


_NEW_PODS = [_rule("", ["CREATE"], "pods")]
_PODS = [_rule("", ["CREATE", "UPDATE"], "pods", "pods/resize")]
_WORKLOADS = [
    _rule("batch", ["CREATE", "UPDATE"], "jobs", "cronjobs"),
    _rule("apps", ["CREATE", "UPDATE"], "deployments", "statefulsets"),
]


def _expression(each: Requirement) -> Json:
    values = {"values": list(each.values)} if each.values else {}
    return {"key": each.key, "operator": each.operator, **values}


def webhooks(settings: Webhook, policy: Policy) -> dict[str, list[Json]]:
    """Returns the webhooks under the keys `mutating` and `validating`."""
    ours = list(policy.scheduler_names)
    own = Requirement(_NAME_LABEL, "NotIn", (settings.namespace, "kube-system"))

    def hook(name: str, path: str, rules: list[Json], schedulers: list[str]) -> Json:
        managed = _DEFAULT_SCHEDULER in schedulers
        service = {"name": settings.name, "namespace": settings.namespace, "port": 443}
        target: dict[str, Any] = (
            {"url": settings.url + path} if settings.url else {"service": {**service, "path": path}}
        )
        pod = _TEMPLATE if rules is _WORKLOADS else "object"
        conditions = {
            **_EXEMPTIONS,
            "ours": f"{pod}.spec.schedulerName in {json.dumps(schedulers)}",
        }
        selector = (own, *(settings.managed if managed else ()))
        return {
            "name": f"{name}.slurm-bridge.local",
            "admissionReviewVersions": ["v1"],
            "clientConfig": target,
            "rules": rules,
            "namespaceSelector": {"matchExpressions": [*map(_expression, selector)]},
            "matchConditions": [{"name": k, "expression": v} for k, v in conditions.items()],
            "failurePolicy": "Fail" if managed and rules is _NEW_PODS else "Ignore",
            "sideEffects": "None",
            "timeoutSeconds": _TIMEOUT_SECONDS,
        }

    mutating = [hook("named", "/mutate", _NEW_PODS, ours)]
    validating = [
        hook("pods", "/validate", _PODS, ours),
        hook("workloads", "/validate", _WORKLOADS, ours),
    ]
    if settings.managed:
        mutating.append(hook("managed", "/mutate", _NEW_PODS, [_DEFAULT_SCHEDULER]))
        validating.append(hook("managed", "/validate", _WORKLOADS, [_DEFAULT_SCHEDULER]))
    return {"mutating": mutating, "validating": validating}
