"""The webhooks that the API server is to call, written from the settings.

Only those that assign a managed namespace's pods to the bridge, or record a creator, fail closed.
The API server applies the exemptions itself, so an outage of the bridge affects no exempt pod.
"""

import json
from typing import Any

from bridge.admission.creators import CONTROLLERS
from bridge.admission.pod_templates import OPERATOR_KINDS
from bridge.formats.creator import CREATOR_ANNOTATION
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
_POD_WRITES = [_rule("", ["CREATE", "UPDATE"], "pods")]
_MANAGED_TEMPLATES = [
    *_WORKLOADS,
    _rule("apps", ["CREATE", "UPDATE"], "replicasets"),
    _rule("", ["CREATE", "UPDATE"], "replicationcontrollers"),
]
_TEMPLATES = [*_MANAGED_TEMPLATES, _rule("apps", ["CREATE", "UPDATE"], "daemonsets")]
_OF_OPERATORS = [
    _rule(group, ["CREATE", "UPDATE"], *(f"{kind.lower()}s" for kind in kinds))
    | {"apiVersions": ["*"]}
    for group, kinds in OPERATOR_KINDS.items()
]


def _record_of(pod: str) -> str:
    return f"{pod}.?metadata.?annotations[?'{CREATOR_ANNOTATION}'].orValue('')"


def _needs_record(rules: list[Json], schedulers: list[str]) -> dict[str, str]:
    """No exemption may let a forgery through."""
    if rules is _OF_OPERATORS:  # their templates are in many places, so all are recorded
        changed = "oldObject == null || object.?spec != oldObject.?spec"
        return {"changed": f"{changed} || {_record_of('object')} != ''"}
    of_pods = rules is _POD_WRITES
    new = "object" if of_pods else _TEMPLATE
    old = new.replace("object", "oldObject")
    watched = _record_of if of_pods else str
    # An object meets one hook only: a second would not accept the record that the first has signed.
    record = "&& {} == ''" if rules is _MANAGED_TEMPLATES else "|| {} != ''"
    named = f"{new}.spec.schedulerName in {json.dumps(schedulers)}"
    conditions = {
        "ours": f"{named} {record.format(_record_of(new))}",
        "changed": f"oldObject == null || {watched(new)} != {watched(old)}",
    }
    if not of_pods:  # a controller's copy of a template must stay equal to the original
        conditions["not-a-controller"] = (
            f"!(request.userInfo.username in {json.dumps(CONTROLLERS)})"
        )
    return conditions


def _recording(hook: Json, settings: Webhook, schedulers: list[str]) -> Json:
    """Turns a hook into one that records the creator."""
    namespaces = "|".join(each.replace("*", ".*") for each in settings.creator_namespaces)
    conditions = {
        "not-a-system-namespace": _EXEMPTIONS["not-a-system-namespace"],
        "maps-creators": f"request.namespace.matches('^({namespaces})$')",
        **_needs_record(hook["rules"], schedulers),
    }
    return {**hook, "matchConditions": _match_conditions(conditions), "failurePolicy": "Fail"}


def _match_conditions(conditions: dict[str, str]) -> list[Json]:
    return [{"name": name, "expression": text} for name, text in conditions.items()]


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
            "matchConditions": _match_conditions(conditions),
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
    if settings.creator_namespaces:  # these come last, when a managed pod has its scheduler
        kinds = [
            ("pod", _POD_WRITES, ours),
            ("workload", _TEMPLATES, ours),
            *([("managed", _MANAGED_TEMPLATES, [_DEFAULT_SCHEDULER])] if settings.managed else []),
            *([("operator", _OF_OPERATORS, ours)] if settings.creator_operators else []),
        ]
        mutating += [
            _recording(hook(f"{name}-creator", "/creator", rules, names), settings, names)
            for name, rules, names in kinds
        ]
    return {"mutating": mutating, "validating": validating}
