"""The checks in their order. One that fails skips only those that need it."""

import contextlib
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from bridge.client.access import Access
from bridge.client.finding import listed
from bridge.client.nodes import kubernetes_nodes
from bridge.doctor import kubernetes, limits, slurm
from bridge.doctor.finding import Finding, some
from bridge.doctor.nodes import NodeChecks
from bridge.doctor.smoke import check_smoke
from bridge.k8s import devices, reads
from bridge.k8s.api import KubeError
from bridge.model.errors import BridgeError, ConfigError
from bridge.slurmrest import doctor_queries
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.overview import Overview, overview

_ADMIN = "Run this with the bridge's credentials, or an admin's."


@dataclass(frozen=True, kw_only=True)
class Rounds:
    access: Access
    account: str | None
    smoke_image: str | None
    smoke_seconds: float
    report: Callable[[Finding], None]

    def _tell(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.report(finding)

    async def _try(
        self, check: str, step: Awaitable[Iterable[Finding]], mend: str = _ADMIN
    ) -> bool:
        try:
            self._tell(await step)
        except BridgeError as error:
            self.report(Finding(check, "FAIL", f"{str(error).rstrip('.')}.", mend))
            return False
        return True

    async def _slurm(self) -> Overview | None:
        access = self.access
        try:
            self._tell(slurm.check_expiry(Token()))
        except ConfigError as error:
            self.report(Finding("token", "FAIL", str(error)))
            return None
        try:
            if access.slurm is None:
                raise BridgeError(access.slurm_trouble)
            view = await overview(access.slurm)
        except BridgeError as error:
            reach = "Check `slurmRestApi`, and that slurmrestd and slurmctld run."
            mend = slurm.RENEW if "token" in str(error) else reach
            self.report(Finding("slurmrestd", "FAIL", f"Cannot use Slurm: {error}.", mend))
            return None
        await self._within_slurm(access.slurm, view)
        return view

    async def _within_slurm(self, connection: Connection, view: Overview) -> None:
        policy = self.access.policy
        self.report(Finding("slurmrestd", "ok", f"{self.access.settings.slurm_rest_api} answers."))
        self._tell(limits.check_accounting(connection))
        await self._try("token rights", slurm.check_rights(connection, policy))
        self._tell(slurm.check_abilities(connection))
        self._tell(limits.check_release(view.inventory))
        await self._try("slurm.conf", self._site(connection, view))
        self._tell(slurm.check_partitions(view, policy))
        self._tell(slurm.check_sharing(view, policy))
        mend = "Check that slurmdbd runs."
        await self._try("preemption", slurm.check_preemption(connection, view, policy), mend)

    async def _site(self, connection: Connection, view: Overview) -> list[Finding]:
        site = await doctor_queries.site(connection)
        return [
            *limits.check_federation(site),
            *limits.check_scheduler(site.conf, fast_path=self.access.settings.fast_path),
            *limits.check_power_saving(view.inventory, site),
        ]

    async def _nodes(self, view: Overview) -> list[Finding]:
        nodes, slices = await kubernetes_nodes(self.access), []
        with contextlib.suppress(KubeError):  # the cluster may not serve DRA
            slices = await listed(self.access, f"{devices.PREFIX}/resourceslices")
        with_dra = {each["spec"].get("nodeName") for each in slices}
        checks = NodeChecks(view.inventory, nodes, self.access.policy, with_dra)
        return [*checks.presence(), *checks.sizes(), *checks.taints()]

    async def _daemon_sets(self) -> list[Finding]:
        taint = self.access.policy.taint
        if names := await reads.intolerant_daemon_sets(self.access.api, taint):
            text = f"These lack our toleration, and will leave Slurm's nodes: {some(names)}."
            mend = f"Add the toleration {{key: {taint.key}, operator: Exists}}."
            return [Finding("DaemonSets", "WARN", text, mend)]
        return [Finding("DaemonSets", "ok", "Each tolerates our taint.")]

    async def _smoke(self, image: str) -> list[Finding]:
        return [each async for each in check_smoke(self.access, image, self.smoke_seconds)]

    async def run(self) -> None:
        access = self.access
        mend = "Get `kubectl get nodes` to work with the same kubeconfig and context."
        reached = await self._try("kubeconfig", kubernetes.check_login(access), mend)
        if reached:
            await self._try("RBAC", kubernetes.check_rights(access, self.account))
        view = await self._slurm()
        if reached and view:
            await self._try("nodes", self._nodes(view))
        if reached:
            await self._try("DaemonSets", self._daemon_sets())
            await self._try("leader", kubernetes.check_leader(access))
        if not (reached and view):
            self.report(Finding("the rest", "skip", "It needs both Kubernetes and Slurm."))
        elif self.smoke_image:
            mend = "Use a kubeconfig that may create pods in that namespace; the bridge's may not."
            await self._try("smoke", self._smoke(self.smoke_image), mend)
