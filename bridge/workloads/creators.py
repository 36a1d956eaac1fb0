"""The tenant rule `creators`: from the Kubernetes user who created a pod to a Slurm user."""

import re
from collections.abc import Mapping, Sequence

from bridge.formats.creator import CREATOR_ANNOTATION, unverified
from bridge.model.errors import NotAllowedError
from bridge.model.pod import Pod
from bridge.model.tenancy import Choice, Tenancy, Tenant
from bridge.model.text import quoted
from bridge.workloads.annotations import KEYS
from bridge.workloads.tenancy import Rules

_USER_NAME = re.compile(r"[A-Za-z_][\w.@-]{0,63}", re.ASCII)  # Slurm would take a number as a UID
_ADMINISTRATORS = ("root", "slurm")


def creator_of(pod: Pod) -> str | None:
    """The scheduler's cache keeps only a record that it has verified."""
    found = unverified(pod.annotations.get(CREATOR_ANNOTATION, ""))
    return found.user if found else None


def mapping_tenant(tenancy: Tenancy, namespace: str) -> Tenant | None:
    """The entry whose `creators` applies. An empty one turns off that of a wider entry."""
    found = next((each for each in tenancy.covering(namespace) if each.creators is not None), None)
    return found if found and found.creators else None


def mapped(creators: Mapping[str, str], creator: str) -> str | None:
    """The exact name counts first, and then the longest pattern."""
    if "*" not in creator and creator in creators:
        return creators[creator]
    for pattern in sorted((each for each in creators if "*" in each), key=len, reverse=True):
        before, _, after = pattern.partition("*")
        if creator.startswith(before) and (rest := creator[len(before) :]).endswith(after):
            if creators[pattern] != "*":
                return creators[pattern]
            name = rest.removesuffix(after)
            is_safe = _USER_NAME.fullmatch(name) and name.lower() not in _ADMINISTRATORS
            return name if is_safe else None
    return None


def _user(pod: Pod, tenant: Tenant, default: str | None) -> str:
    if (creator := creator_of(pod)) is None:
        raise NotAllowedError(
            f"The namespace {pod.namespace} charges each pod to its creator, and the webhook has "
            f"not recorded who created {pod.name}. Delete it and create it again while the webhook "
            "is on. For a Deployment or a StatefulSet, run `kubectl rollout restart`, and then "
            "delete this pod if it stays; create any other workload again."
        )
    if user := mapped(tenant.creators or {}, creator) or default:
        return user
    raise NotAllowedError(
        f"The Kubernetes user {quoted(creator)}, who created {pod.name or 'the pod'}, has no Slurm "
        f"user. Ask the admin to add one to the setting `tenants.{tenant.pattern}.creators`."
    )


def creators_user(
    members: Sequence[Pod], tenancy: Tenancy, stated: str | None = None
) -> str | None:
    """None if the namespace has no such rule. Raises NotAllowedError.

    `stated` is the user in the annotation.
    """
    namespace = members[0].namespace
    if (tenant := mapping_tenant(tenancy, namespace)) is None:
        return None
    default = Rules(tenancy, namespace).default("user")
    (user, pod), *others = {_user(pod, tenant, default): pod for pod in members}.items()
    for other_user, other in others[:1]:
        raise NotAllowedError(
            f"The pods {pod.name} and {other.name} share one Slurm job, but their creators are the "
            f"Slurm users {user} and {other_user}. Have one user create the whole gang."
        )
    if stated not in (None, user):
        raise NotAllowedError(
            f"The namespace {namespace} charges each pod to its creator, who is the Slurm user "
            f"{user}. Remove the annotation {KEYS['user-id']}."
        )
    return user


def rules_of(members: Sequence[Pod], tenancy: Tenancy, *, running: bool = False) -> Rules:
    """The rules of their namespace, in which the only user is their creator's, if it maps those.

    Pods that are `running` with no such user keep the default, which they had before the rule.
    """
    namespace = members[0].namespace
    try:
        choice = Choice(user) if (user := creators_user(members, tenancy)) else None
    except NotAllowedError:
        choice = Choice(Rules(tenancy, namespace).default("user") if running else None)
    return Rules(tenancy, namespace, user=choice)
