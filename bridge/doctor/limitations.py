"""Checks for Slurm settings and releases under which the bridge does less, or cannot work."""

from collections.abc import Iterator

from bridge.doctor.finding import Finding, name_list
from bridge.model.inventory import Inventory
from bridge.slurmrest import doctor_queries
from bridge.slurmrest.api import rate_limit, wire
from bridge.slurmrest.api.connection import Connection


def check_accounting(slurm: Connection) -> list[Finding]:
    if (error := slurm.slurmdbd.error) is None:
        return [Finding("slurmdbd", "ok", "No call to slurmrestd has failed because of it.")]
    text = (
        f"It does not answer ({error}). Pods are still scheduled, but the bridge cannot learn "
        "how a job ended once slurmctld has forgotten it."
    )
    fix = "Check that slurmdbd and its database run, and that slurmdbd.conf has `AuthAltTypes`."
    return [Finding("slurmdbd", "WARN", text, fix)]


def check_release(inventory: Inventory) -> Iterator[Finding]:
    if not any(each.external for each in inventory.machines.values()):
        return
    if not inventory.capabilities.recreates_nodes:
        text = (
            "Before 26.05.3, a node that is created after another was deleted takes no job. "
            "So the bridge does not register a node again for a new size."
        )
        fix = "Upgrade Slurm. Until then, run `scontrol reconfigure` after nodes are replaced."
        yield Finding("Slurm release", "WARN", text, fix)
    if not inventory.capabilities.undrains_external:
        text = (
            "Before 25.11.6, an undrain leaves an external node NOT_RESPONDING. "
            "So the bridge does not drain one that is cordoned or not Ready."
        )
        yield Finding("Slurm release", "WARN", text, "Upgrade Slurm.")


def check_power_saving(inventory: Inventory, site: doctor_queries.Site) -> Iterator[Finding]:
    external = [each for each in inventory.machines.values() if each.external]
    fix = "Put `SuspendExcStates=EXTERNAL` in slurm.conf."
    why = "With no slurmd to report back, the job that wakes such a node cannot start."
    if asleep := [each.name for each in external if each.sleeping]:
        yield Finding(
            "power saving", "WARN", f"Slurm has powered down {name_list(asleep)}. {why}", fix
        )
    elif external and site.suspends_external:
        yield Finding("power saving", "WARN", f"SuspendTime applies to external nodes. {why}", fix)


def check_scheduler(conf: wire.Conf.Values | None, *, fast_path: bool) -> Iterator[Finding]:
    if conf and conf.defers and fast_path:
        text = "SchedulerParameters has `defer`, so there is no fast path, and every pod queues."
        yield Finding("fast path", "WARN", text, "Use `defer_batch`, or set `fastPath: false`.")
    if limit := conf and rate_limit.parse(conf.slurmctld_parameters):
        text = (
            f"rl_enable allows {1 / limit.interval:g} calls a second for each user but SlurmUser "
            "and root. The bridge keeps within that."
        )
        yield Finding("rate limit", "ok", text)


def check_federation(site: doctor_queries.Site) -> Iterator[Finding]:
    if site.federated:
        text = (
            "The cluster is in a federation, whose job ids are above 2^26. slurmrestd cannot read "
            "such a job, so the bridge does not support one."
        )
        yield Finding("federation", "FAIL", text, "Use a cluster that is in no federation.")
