"""Checks the connection to the API server, the bridge's RBAC permissions, and the leader."""

from collections.abc import Iterable, Iterator

from bridge.client.access import Access
from bridge.doctor.finding import Finding, name_list, or_ok
from bridge.k8s.api import Api
from bridge.k8s.lease import Lease
from bridge.k8s.reads import own_user
from bridge.reconcile.parallel import in_parallel

_RENEWAL_SECONDS = 6

Permission = tuple[str, str, str]  # a verb, an API group and a resource

# The verbs, by group and resource.
REQUIRED = {
    ("", "pods"): "get list watch patch delete",
    ("", "pods/status"): "patch",
    ("", "pods/binding"): "create",
    ("", "events"): "create",
    ("", "nodes"): "list watch patch",
    ("", "namespaces"): "get",
}
LEASES = {("coordination.k8s.io", "leases"): "get create patch"}
OPTIONAL = {
    ("", "pods/eviction"): "create",
    ("", "namespaces"): "list watch",
    ("apps", "replicasets"): "get list watch",
    ("apps", "deployments"): "get list watch",
    ("batch", "jobs"): "get list watch patch",
    ("", "persistentvolumeclaims"): "list watch patch",
    ("", "persistentvolumes"): "list watch patch",
    ("storage.k8s.io", "storageclasses"): "list watch",
    ("resource.k8s.io", "resourceclaims"): "list watch create patch",
    ("resource.k8s.io", "resourceslices"): "list watch",
}


async def _is_allowed(api: Api, kind: str, spec: object) -> bool:
    body = {"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec}
    reply = await api.call("POST", f"/apis/authorization.k8s.io/v1/{kind.lower()}s", body)
    return bool(reply["status"]["allowed"])


async def check_login(access: Access) -> list[Finding]:
    version = (await access.api.call("GET", "/version")).get("gitVersion")
    name = await own_user(access.api)
    return [Finding("kubeconfig", "ok", f"Logged in to Kubernetes {version} as {name}.")]


def _permissions(table: dict[tuple[str, str], str]) -> Iterator[Permission]:
    return ((verb, *what) for what, verbs in table.items() for verb in verbs.split())


async def denied_among(
    access: Access, account: str | None, permissions: Iterable[Permission]
) -> set[Permission]:
    """`account` is NAMESPACE:NAME; by default, the caller's own rights are checked."""
    settings, denied = access.settings, set[Permission]()

    async def ask(permission: Permission) -> None:
        verb, group, path = permission
        resource, _, part = path.partition("/")
        wanted = {"verb": verb, "group": group, "resource": resource, "subresource": part}
        wanted |= {"name": "kube-system"} if (verb, resource) == ("get", "namespaces") else {}
        wanted |= {"namespace": settings.lease_namespace} if resource == "leases" else {}
        who = {"user": f"system:serviceaccount:{account}"} if account else {}
        kind = "SubjectAccessReview" if account else "SelfSubjectAccessReview"
        spec = {"resourceAttributes": wanted, **who}
        if not await _is_allowed(access.api, kind, spec):
            denied.add(permission)

    await in_parallel(ask, [*permissions])
    return denied


async def check_permissions(access: Access, account: str | None) -> list[Finding]:
    leases = LEASES if access.settings.leader_election else {}
    needed = {*_permissions(REQUIRED), *_permissions(leases)}
    denied = await denied_among(access, account, [*needed, *_permissions(OPTIONAL)])
    who, findings = account or "This user", []
    fix = "Bind the roles in manifests/rbac.yaml to the account that the bridge runs as."
    if missing := [f"{verb} {what}" for verb, _, what in denied & needed]:
        findings.append(Finding("RBAC", "FAIL", f"{who} may not {name_list(missing)}.", fix))
    elif missing := [f"{verb} {what}" for verb, _, what in denied]:
        features = "owners, services, dependencies, pools, volumes or DRA"
        text = f"{who} may not {name_list(missing)}, which {features} need."
        findings.append(Finding("RBAC", "WARN", text, fix))
    return or_ok(findings, "RBAC", f"{who} has the permissions that the bridge needs.")


async def check_leader(access: Access) -> list[Finding]:
    namespace, instance = access.settings.lease_namespace, access.policy.instance
    if not access.settings.leader_election:
        return [Finding("leader", "skip", "`leaderElection` is off.")]
    if holder := await Lease(access.api, namespace, instance).active_holder(_RENEWAL_SECONDS):
        return [Finding("leader", "ok", f"The leader is {holder}.")]
    text = f"No replica of {instance} renews a lease in {namespace}, so nothing is scheduled."
    fix = "Start the bridge, or read its log. If it runs, use its own `leaseNamespace` here."
    return [Finding("leader", "FAIL", text, fix)]
