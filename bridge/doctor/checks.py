"""Runs the checks in order. When one fails, only the checks that depend on it are skipped."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from bridge.client.access import Access
from bridge.client.lookup import list_objects
from bridge.client.nodes import kubernetes_nodes
from bridge.doctor import kubernetes, limitations, slurm
from bridge.doctor.finding import Finding, name_list
from bridge.doctor.nodes import NodeChecks
from bridge.doctor.pools import check_namespace_pools
from bridge.doctor.smoke import check_smoke
from bridge.k8s import devices, reads
from bridge.k8s.api import KubeError
from bridge.model.errors import BridgeError, ConfigError
from bridge.slurmrest import doctor_queries
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.command_queries import Overview, overview

_USE_ADMIN_CREDENTIALS = "Run this with the bridge's credentials, or an admin's."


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

    async def _run_check(
        self, check: str, step: Awaitable[Iterable[Finding]], fix: str = _USE_ADMIN_CREDENTIALS
    ) -> bool:
        try:
            self._report_all(await step)
        except BridgeError as error:
            self.report(Finding(check, "FAIL", f"{str(error).rstrip('.')}.", fix))
            return False
        return True

    async def _slurm(self) -> Overview | None:
        access = self.access
        try:
            self._report_all(slurm.check_expiry(Token(file=access.settings.token_file)))
        except ConfigError as error:
            self.report(Finding("token", "FAIL", str(error)))
            return None
        try:
            if access.slurm is None:
                raise BridgeError(access.slurm_error)
            view = await overview(access.slurm)
        except BridgeError as error:
            check_address = "Check `slurmRestApi`, and that slurmrestd and slurmctld run."
            fix = slurm.RENEW if "token" in str(error) else check_address
            self.report(Finding("slurmrestd", "FAIL", f"Cannot use Slurm: {error}.", fix))
            return None
        await self._slurm_settings(access.slurm, view)
        return view

    async def _slurm_settings(self, connection: Connection, view: Overview) -> None:
        policy = self.access.policy
        self.report(Finding("slurmrestd", "ok", f"{self.access.settings.slurm_rest_api} answers."))
        self._report_all(limitations.check_accounting(connection))
        await self._run_check("token rights", slurm.check_rights(connection, policy))
        self._report_all(slurm.check_capabilities(connection))
        self._report_all(limitations.check_release(view.inventory))
        await self._run_check("slurm.conf", self._slurm_conf(connection, view))
        self._report_all(slurm.check_partitions(view, policy))
        self._report_all(slurm.check_sharing(view, policy))
        fix = "Check that slurmdbd runs."
        await self._run_check("preemption", slurm.check_preemption(connection, view, policy), fix)

    async def _slurm_conf(self, connection: Connection, view: Overview) -> list[Finding]:
        site = await doctor_queries.site(connection)
        return [
            *limitations.check_federation(site),
            *limitations.check_scheduler(site.conf, fast_path=self.access.settings.fast_path),
            *limitations.check_power_saving(view.inventory, site),
        ]

    async def _nodes(self, view: Overview) -> list[Finding]:
        nodes, slices = await kubernetes_nodes(self.access), []
        with contextlib.suppress(KubeError):  # the cluster may not serve DRA
            slices = await list_objects(self.access, f"{devices.PREFIX}/resourceslices")
        with_dra = {each["spec"].get("nodeName") for each in slices}
        checks = NodeChecks(view.inventory, nodes, self.access.policy, with_dra)
        return [*checks.presence(), *checks.sizes(), *checks.taints()]

    async def _daemon_sets(self) -> list[Finding]:
        taint = self.access.policy.taint
        if names := await reads.intolerant_daemon_sets(self.access.api, taint):
            text = (
                "These do not tolerate the bridge's taint, and will leave Slurm's nodes: "
                f"{name_list(names)}."
            )
            fix = f"Add the toleration {{key: {taint.key}, operator: Exists}}."
            return [Finding("DaemonSets", "WARN", text, fix)]
        return [Finding("DaemonSets", "ok", "All tolerate the bridge's taint.")]

    async def _pools(self) -> None:
        with contextlib.suppress(KubeError):  # the check of RBAC reports a missing permission
            namespaces = await list_objects(self.access, "/api/v1/namespaces")
            self._report_all(check_namespace_pools(namespaces))

    async def _smoke(self, image: str) -> list[Finding]:
        return [each async for each in check_smoke(self.access, image, self.smoke_seconds)]

    async def run(self) -> None:
        access = self.access
        fix = "Get `kubectl get nodes` to work with the same kubeconfig and context."
        reached = await self._run_check("kubeconfig", kubernetes.check_login(access), fix)
        if reached:
            await self._run_check("RBAC", kubernetes.check_permissions(access, self.account))
        view = await self._slurm()
        if reached and view:
            await self._run_check("nodes", self._nodes(view))
        if reached:
            await self._run_check("DaemonSets", self._daemon_sets())
            await self._pools()
            await self._run_check("leader", kubernetes.check_leader(access))
        if not (reached and view):
            self.report(
                Finding("the rest", "skip", "The other checks need both Kubernetes and Slurm.")
            )
        elif self.smoke_image:
            fix = "Use a kubeconfig that may create pods in that namespace; the bridge's may not."
            await self._run_check("smoke", self._smoke(self.smoke_image), fix)
