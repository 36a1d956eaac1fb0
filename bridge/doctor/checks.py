"""Runs the checks in order. When one fails, only the checks that depend on it are skipped."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.client.node_clusters import NodeClaims, with_memory
from bridge.client.nodes import kubernetes_nodes
from bridge.client.pod_clusters import StrayRecords
from bridge.client.pool_jobs import live_pods
from bridge.doctor import clusters, kubernetes, tenants
from bridge.doctor.finding import Finding, name_list, or_failure
from bridge.doctor.flux import FluxChecks
from bridge.doctor.mirror import check_mirror
from bridge.doctor.nodes import NodeChecks
from bridge.doctor.one_cluster import SlurmChecks
from bridge.doctor.pools import check_namespace_pools
from bridge.doctor.smoke import check_smoke
from bridge.k8s import devices, reads
from bridge.k8s.api import KubeError
from bridge.model.command_queries import Overview

BackendChecks = SlurmChecks | FluxChecks

_CHECKS: dict[str, Callable[[Access], BackendChecks]] = {"": SlurmChecks, "flux": FluxChecks}


@dataclass(frozen=True, kw_only=True)
class CheckRunner:
    access: Access
    account: str | None
    smoke_image: str | None
    smoke_seconds: float
    report: Callable[[Finding], None]

    def _report_all(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.report(finding)

    def _of_cluster(self, name: str, findings: Iterable[Finding]) -> list[Finding]:
        worded = self.access.clusters[name].terms.wording.of
        return [
            replace(
                each,
                text=worded(each.text),
                fix=each.fix and worded(each.fix),
                cluster=name or None,
            )
            for each in findings
        ]

    async def _backends(self) -> dict[str, BackendChecks]:
        checks = {name: _CHECKS[own.backend](own) for name, own in self.access.clusters.items()}
        await asyncio.gather(*(each.run() for each in checks.values()))
        for name, each in checks.items():
            findings = [*each.findings, *tenants.check_creators(each.access.settings)]
            self._report_all(self._of_cluster(name, findings))
        return checks

    async def _nodes(self, views: Mapping[str, Overview]) -> list[Finding]:
        claims, slices = NodeClaims(self.access, views, await kubernetes_nodes(self.access)), []
        with contextlib.suppress(KubeError):  # the cluster may not serve DRA
            slices = await list_objects(self.access, f"{devices.PREFIX}/resourceslices")
        with_dra, findings = {each["spec"].get("nodeName") for each in slices}, []
        for name, view in views.items():
            nodes = [node for node in claims.of(name) if not node.dispute]
            # The check of the clusters reports these.
            disputed = {n.slurm_name for n in claims.of(name)} - {n.slurm_name for n in nodes}
            known = with_memory(view, nodes).inventory.machines
            machines = {n: each for n, each in known.items() if n not in disputed}
            inventory = replace(view.inventory, machines=machines)
            own = self.access.clusters[name]
            checks = NodeChecks(inventory, nodes, own.policy, with_dra, own.backend)
            findings += self._of_cluster(
                name, [*checks.presence(), *checks.sizes(), *checks.taints()]
            )
        return [*findings, *await self._clusters(claims, views)]

    async def _clusters(self, claims: NodeClaims, views: Mapping[str, Overview]) -> list[Finding]:
        access, policy, pods = self.access, self.access.policy, []
        with contextlib.suppress(KubeError):  # the check of RBAC reports a missing permission
            if policy.clusters or any(node.tainted_for for node, _ in claims.all):
                pods = await StrayRecords(access).corrected(await live_pods(access, ""))
        found = [
            *clusters.check_claims(claims, policy),
            *clusters.check_removed(claims, pods, policy),
        ]
        if unread := [name for name in policy.clusters if name not in views]:
            text = f"The nodes of {name_list(unread, 16)} were not compared with the others'."
            return [*found, Finding(clusters.CHECK, "skip", text)]
        if policy.clusters and not found:
            return [Finding(clusters.CHECK, "ok", "No node is claimed by two clusters.")]
        return found

    async def _daemon_sets(self) -> list[Finding]:
        taint = self.access.policy.taint
        if names := await reads.intolerant_daemon_sets(self.access.api, taint):
            backend = self.access.terms.name
            text = (
                f"These do not tolerate the bridge's taint, and will leave {backend}'s nodes: "
                f"{name_list(names)}."
            )
            fix = f"Add the toleration {{key: {taint.key}, operator: Exists}}."
            return [Finding("DaemonSets", "WARN", text, fix)]
        return [Finding("DaemonSets", "ok", "All tolerate the bridge's taint.")]

    async def _pools(self) -> None:
        with contextlib.suppress(KubeError):  # the check of RBAC reports a missing permission
            namespaces = await list_objects(self.access, "/api/v1/namespaces")
            self._report_all(check_namespace_pools(namespaces))

    async def _smoke(self, image: str, names: Sequence[str]) -> None:
        async def run(own: Access) -> list[Finding]:
            return [each async for each in check_smoke(own, image, self.smoke_seconds)]

        fix = "Use a kubeconfig that may create pods in that namespace; the bridge's may not."
        steps = (or_failure("smoke", run(self.access.clusters[name]), fix) for name in names)
        for name, findings in zip(names, await asyncio.gather(*steps), strict=True):
            self._report_all(self._of_cluster(name, findings))

    async def run(self) -> None:
        access, report = self.access, self._report_all
        fix = "Get `kubectl get nodes` to work with the same kubeconfig and context."
        report(login := await or_failure("kubeconfig", kubernetes.check_login(access), fix))
        if reached := all(each.status != "FAIL" for each in login):
            report(await or_failure("RBAC", kubernetes.check_permissions(access, self.account)))
        checks = await self._backends()
        views = {name: each.view for name, each in checks.items() if each.view}
        prints = {n: (c.access.backend, c.fingerprint) for n, c in checks.items() if c.fingerprint}
        report(clusters.check_distinct(prints))
        if reached and (views or access.policy.clusters):
            report(await or_failure("nodes", self._nodes(views)))
        if reached:
            report(await or_failure("DaemonSets", self._daemon_sets()))
            await self._pools()
            report(await or_failure("mirror", check_mirror(access, self.account)))
            report(await or_failure("leader", kubernetes.check_leader(access)))
        rest = Finding("the rest", "skip", "The other checks need both Kubernetes and Slurm.")
        for name in (name for name in checks if not (reached and name in views)):
            report(self._of_cluster(name, [rest]))
        if reached and self.smoke_image:
            await self._smoke(self.smoke_image, [*views])
