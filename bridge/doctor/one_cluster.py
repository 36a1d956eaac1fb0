"""Runs the checks that need only one Slurm."""

import contextlib
from dataclasses import dataclass, field

from bridge.client.access import Access
from bridge.doctor import limitations, slurm, tenants
from bridge.doctor.finding import Finding, or_failure
from bridge.model.command_queries import CommandQueries, Overview
from bridge.model.errors import BackendError, BridgeError, ConfigError
from bridge.slurmrest import doctor_queries
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token
from bridge.slurmrest.command_queries import SlurmQueries


@dataclass
class SlurmChecks:
    access: Access
    findings: list[Finding] = field(default_factory=list)
    view: Overview | None = None  # set if Slurm has answered
    fingerprint: doctor_queries.Fingerprint | None = None

    async def run(self) -> None:
        access = self.access
        try:
            self.findings += slurm.check_expiry(Token(file=access.settings.token_file))
        except ConfigError as error:
            self.findings.append(Finding("token", "FAIL", str(error)))
            return
        try:
            await access.ask(lambda _, queries: self._check(queries))
            if access.queries is None:
                raise BridgeError(access.outage)
        except BridgeError as error:
            check_address = "Check `slurmRestApi`, and that slurmrestd and slurmctld run."
            fix = slurm.RENEW if "token" in str(error) else check_address
            self.findings.append(Finding("slurmrestd", "FAIL", f"Cannot use Slurm: {error}.", fix))
            self.view = None

    async def _check(self, queries: CommandQueries) -> None:
        if not isinstance(queries, SlurmQueries):
            raise TypeError(queries)
        view = self.view = await queries.overview()
        connection = queries.connection
        policy, found = self.access.policy, self.findings
        found.append(Finding("slurmrestd", "ok", f"{self.access.settings.slurm_rest_api} answers."))
        found += limitations.check_accounting(connection)
        found += await or_failure("token rights", slurm.check_rights(connection, policy))
        found += slurm.check_capabilities(connection)
        found += limitations.check_release(view.inventory)
        found += await or_failure("slurm.conf", self._slurm_conf(connection, view))
        found += slurm.check_partitions(view, policy)
        of_tenants = tenants.check_tenants(connection, policy, view.inventory)
        found += await or_failure(tenants.CHECK, of_tenants)
        found += slurm.check_sharing(view, policy)
        preemption = slurm.check_preemption(connection, view, policy)
        found += await or_failure("preemption", preemption, "Check that slurmdbd runs.")
        if len(policy.clusters) > 1:
            with contextlib.suppress(BackendError):  # it has just answered the same call
                self.fingerprint = await doctor_queries.fingerprint(connection, view)

    async def _slurm_conf(self, connection: Connection, view: Overview) -> list[Finding]:
        site = await doctor_queries.site(connection)
        return [
            *limitations.check_federation(site),
            *limitations.check_scheduler(site.conf, fast_path=self.access.settings.fast_path),
            *limitations.check_power_saving(view.inventory, site),
        ]
