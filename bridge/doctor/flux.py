"""Runs the checks that need only one Flux instance."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from bridge.client.access import Access
from bridge.config import Settings
from bridge.doctor.finding import Finding, name_list, or_ok
from bridge.flux.command_queries import FluxQueries, Site
from bridge.flux.eventlog import DEFAULT_QUEUE
from bridge.model.command_queries import CommandQueries, Overview, Partition
from bridge.model.errors import BridgeError
from bridge.model.policy import Policy
from bridge.model.text import suggestion

_COMMANDS = {"DISABLED": "enable", "STOPPED": "start"}


def _check_owner(site: Site) -> Finding:
    if site.acts_as_owner:
        return Finding("owner", "ok", f"This user has the rights of Flux's owner, {site.owner}.")
    text = (
        f"Flux admits this user, {site.user}, only as a guest, who can neither follow its "
        "journals nor submit a placeholder."
    )
    return Finding("owner", "FAIL", text, f"Run the bridge, and this check, as {site.owner}.")


def _to_start(queue: Partition) -> str:
    which = "--all" if queue.name == DEFAULT_QUEUE else queue.name
    commands = (f"`flux queue {_COMMANDS[state]} {which}`" for state in queue.states)
    return f"Run {' and '.join(commands)}."


def _queue_problems(view: Overview, policy: Policy, default: str | None) -> Iterator[Finding]:
    if default is None:
        text = "There is no default, so each pod must name its queue."
        yield Finding("queues", "WARN", text, "Set `partition`.")
    elif "," in default:
        text = f"`partition` is {default}, but a Flux job can wait in only one queue."
        yield Finding("queues", "FAIL", text, "Name one.")
    for name in dict.fromkeys(
        (*(default.split(",") if default else ()), *policy.allowed_partitions)
    ):
        if (queue := view.partitions.get(name)) is None:
            text = f"Flux has no queue {name}{suggestion(name, view.partitions)}."
            fix = (
                f"In `partition` and `allowedPartitions`, choose from {name_list(view.partitions)}."
            )
            yield Finding("queues", "FAIL", text, fix)
        elif not queue.is_up:
            text = f"{name} is {' and '.join(queue.states).lower()}."
            yield Finding("queues", "WARN", text, _to_start(queue))
        elif not any(name in node.machine.partitions for node in view.nodes.values()):
            fix = "Give some hosts the properties that it `requires`, in Flux's configuration."
            yield Finding("queues", "WARN", f"{name} has no nodes.", fix)


def _check_queues(view: Overview, policy: Policy) -> list[Finding]:
    default = policy.default_partition(view.inventory)
    problems = _queue_problems(view, policy, default)
    return or_ok(problems, "queues", f"Pods go to the queue {default} by default.")


def _check_host_names(site: Site) -> Finding:
    if not site.shared_names:
        return Finding("host names", "ok", "Each broker's host has a name of its own.")
    text = (
        f"Several brokers have the host name {name_list(site.shared_names)}, so no pod goes there."
    )
    fix = "Run one broker on each host, or name each one in `resource.config`."
    return Finding("host names", "WARN", text, fix)


def _check_tenants(site: Site, settings: Settings) -> Iterator[Finding]:
    if not (tenants := settings.policy.tenancy.tenants):
        return
    if not any(tenant.names_users for tenant in tenants):
        yield Finding("allow-guests", "ok", "No tenant names a user, so it is not needed.")
    elif settings.flux_executor == "sleep":
        text = "A tenant's job needs the test executor, but `fluxExecutor` is sleep."
        yield Finding("allow-guests", "FAIL", text, "Set `fluxExecutor` to auto or test.")
    elif site.allows_guests:
        yield Finding("allow-guests", "ok", "Tenants' jobs may use the test executor.")
    else:
        text = "Only Flux's owner may use the test executor, so each job of a tenant's user fails."
        fix = "Set `exec.testexec.allow-guests = true`, and run `flux config reload`."
        yield Finding("allow-guests", "FAIL", text, fix)


@dataclass
class FluxChecks:
    access: Access
    findings: list[Finding] = field(default_factory=list)
    view: Overview | None = None  # set if Flux has answered
    fingerprint: Hashable = None

    async def run(self) -> None:
        try:
            await self.access.ask(lambda _, queries: self._check(queries))
            if self.access.queries is None:
                raise BridgeError(self.access.outage)
        except BridgeError as error:
            fix = (
                "Check `fluxUri`, that the broker runs, and that this is the instance's owner: "
                "see docs/flux.md."
            )
            self.findings.append(Finding("socket", "FAIL", f"Cannot use Flux: {error}.", fix))

    async def _check(self, flux: CommandQueries) -> None:
        if not isinstance(flux, FluxQueries):
            raise TypeError(flux)
        settings, site, view = self.access.settings, await flux.site(), await flux.overview()
        self.view, self.fingerprint = view, site.fingerprint
        self.findings += [
            Finding("socket", "ok", f"The broker at {settings.flux_uri} answers."),
            _check_owner(site),
            *_check_queues(view, self.access.policy),
            _check_host_names(site),
            *_check_tenants(site, settings),
        ]
