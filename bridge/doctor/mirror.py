"""Checks what the mirror of native jobs needs: its CRD, its permissions and its namespaces."""

from collections.abc import AsyncIterator, Collection, Iterator

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.doctor.finding import Finding, name_list, or_ok
from bridge.doctor.kubernetes import denied_among
from bridge.formats.slurm_jobs import API_PATH, API_VERSION, RESOURCE
from bridge.k8s.api import NoRouteError, NotFoundError, RejectedError
from bridge.model.mirror import MirrorPolicy

_CHECK = "mirror"
_VERBS = ("list", "watch", "create", "patch", "delete", "deletecollection")


async def _check_resource(access: Access, account: str | None) -> AsyncIterator[Finding]:
    try:
        await access.api.call("GET", API_PATH)
    except (NoRouteError, NotFoundError):
        text = "`mirrorJobs` is on, but Kubernetes lacks the SlurmJob CRD, so no job is shown."
        fix = "Run `kubectl apply -f manifests/crds`, or upgrade the chart with `installCrds` on."
        yield Finding(_CHECK, "FAIL", text, fix)
    wanted = [(verb, API_VERSION.partition("/")[0], RESOURCE) for verb in _VERBS]
    if denied := [verb for verb, _, _ in await denied_among(access, account, wanted)]:
        text = f"{account or 'This user'} may not {name_list(denied, len(_VERBS))} {RESOURCE}."
        yield Finding(_CHECK, "FAIL", text, "Apply manifests/rbac.yaml, or upgrade the chart.")


def _check_namespaces(policy: MirrorPolicy, known: Collection[str] | None) -> Iterator[Finding]:
    for cluster, each in policy.clusters.items():
        if each.namespace and known is not None and each.namespace not in known:
            text = f"The `mirrorNamespace`, {each.namespace}, does not exist."
            fix = f"Run `kubectl create namespace {each.namespace}`."
            yield Finding(_CHECK, "FAIL", text, fix, cluster or None)
        elif not (each.namespace or each.tenancy.tenants):
            text = "No native job has a namespace, so none is shown."
            fix = "Set `mirrorNamespace` or `tenants`."
            yield Finding(_CHECK, "WARN", text, fix, cluster or None)


async def check_mirror(access: Access, account: str | None) -> list[Finding]:
    if (policy := access.settings.mirror) is None:
        return []
    findings, known = [each async for each in _check_resource(access, account)], None
    try:
        known = {
            raw["metadata"]["name"] for raw in await list_objects(access, "/api/v1/namespaces")
        }
    except RejectedError:
        text = "This user may not list namespaces, so the mirror's were not looked for."
        findings.append(Finding(_CHECK, "skip", text))
    findings += _check_namespaces(policy, known)
    return or_ok(findings, _CHECK, "It has its CRD, its permissions and its namespaces.")
