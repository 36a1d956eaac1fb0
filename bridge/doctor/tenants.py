"""Checks each entry of `tenants` against Slurm's users, associations, QOS and partitions."""

import shlex
from collections.abc import Iterable, Iterator
from itertools import product

from bridge.config import Settings
from bridge.doctor.finding import Finding, Status, name_list, or_ok
from bridge.model.inventory import Inventory
from bridge.model.limits import Association, Charge
from bridge.model.policy import Policy
from bridge.model.tenancy import Tenant
from bridge.model.text import counted, suggestion
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.tenant_queries import Directory, read_directory
from bridge.workloads.creators import mapping_tenant
from bridge.workloads.tenancy import Rules

CHECK = "tenants"


def _literal(names: Iterable[str]) -> list[str]:
    """A pattern stands for names that cannot be told."""
    return [name for name in dict.fromkeys(names) if name and "*" not in name]


def _sacctmgr(*words: str) -> str:
    return f"Run `sacctmgr {shlex.join(words)}`."


class _Names:
    """Those that an entry's namespaces may use, with what it inherits from wider entries."""

    def __init__(self, tenant: Tenant, policy: Policy) -> None:
        self.pattern = tenant.pattern
        self._rules = Rules(policy.tenancy, tenant.pattern)
        self._covering = policy.tenancy.covering(tenant.pattern)
        default = self._rules.default("user") or ""
        if mapping := mapping_tenant(policy.tenancy, tenant.pattern):
            self.users = _literal([*(mapping.creators or {}).values(), default])
        else:  # the token's user has no name here
            self.users = [*dict.fromkeys([default, *self.all("user")])]

    def defaults(self, option: str) -> list[str]:
        return _literal((self._rules.default(option) or "").split(","))

    def all(self, option: str) -> list[str]:
        choices = (each.choices[option] for each in self._covering if option in each.choices)
        allowed = next((each.allowed for each in choices), ())
        classes = (found for each in self._covering for found in each.classes.values())
        of_classes = ",".join(each.qos or "" for each in classes if option == "qos").split(",")
        return _literal([*self.defaults(option), *allowed, *of_classes])


class _Checks:
    """For one entry."""

    def __init__(
        self, names: _Names, slurm: Directory, policy: Policy, inventory: Inventory
    ) -> None:
        self._names, self._slurm, self._limits = names, slurm, slurm.limits
        self._allowed = policy.allowed_partitions
        default = (policy.default_partition(inventory) or "").split(",")
        self._partitions = names.defaults("partition") or default

    def _finding(self, text: str, fix: str, enforced_by: str | None = None) -> Finding:
        """`enforced_by` is the value of AccountingStorageEnforce without which Slurm ignores it."""
        enforced = self._limits.enforced
        status: Status = "FAIL"
        if enforced_by and enforced_by not in (enforced or ()):
            status = "WARN"
            text += f" Slurm refuses such jobs if AccountingStorageEnforce has `{enforced_by}`."
        return Finding(CHECK, status, f"{self._names.pattern}: {text}", fix)

    def _missing(self) -> Iterator[Finding]:
        names, slurm = self._names, self._slurm
        for user in (each for each in names.users if each in slurm.unknown_users):
            fix = "Correct the name, or add the user on the hosts of slurmrestd and slurmctld."
            yield self._finding(f"There is no user {user}.", fix)
        for name in names.all("partition") if slurm.partitions else ():
            if name not in slurm.partitions:
                text = f"Slurm has no partition {name}{suggestion(name, slurm.partitions)}."
                yield self._finding(text, f"Choose from {name_list(slurm.partitions)}.")
            elif self._allowed and name not in self._allowed:
                text = f"The partition {name} is not in `allowedPartitions`."
                yield self._finding(text, "Add it there, or choose another.")
        kinds = (
            ("account", "account", slurm.accounts, "associations"),
            ("qos", "QOS", self._limits.qos, "qos"),
        )
        for option, kind, known, enforced_by in kinds if self._limits.has_accounting else ():
            for name in (each for each in names.all(option) if each.lower() not in known):
                text = f"Slurm has no {kind} {name}{suggestion(name, known)}."
                yield self._finding(text, _sacctmgr("add", option, name), enforced_by)

    def _association(self, user: str, account: str, partition: str) -> Association | None:
        return self._limits.association(Charge(user, account), partition)

    def _no_association(self, user: str, account: str) -> Finding:
        name = user or self._limits.own_user
        who = f"The user {name}" if user else f"The token's user, {name},"
        text = f"{who} has no association" + (f" with the account {account}." if account else ".")
        fix = _sacctmgr("add", "user", name, f"account={account or 'ACCOUNT'}")
        return self._finding(text, fix if user else f"Set `user`. Or: {fix}", "associations")

    def _qos_not_allowed(self, found: Association, qos: str) -> Finding:
        text = f"The user {found.user} may not use the QOS {qos} in the account {found.account}."
        where = (found.user, "where", f"account={found.account}")
        return self._finding(text, _sacctmgr("modify", "user", *where, "set", f"qos+={qos}"), "qos")

    def _default_job(self, found: Association, partition: str) -> Iterator[Finding]:
        """What a pod with no annotation would meet."""
        access = self._slurm.partitions.get(partition)
        fix = f"Change its lists with `scontrol update PartitionName={partition}`, or use another."
        own = self._limits.of_user(found.user).associations
        parents = {each.account: each.parent for each in own if not each.user}
        accounts = [found.account]  # a partition's lists cover the accounts below those named
        while parent := parents.pop(accounts[-1], ""):
            accounts.append(parent)
        if access and not access.accounts.admits(accounts):
            text = f"The partition {partition} does not allow the account {found.account}."
            yield self._finding(text, fix, "associations")
        for stated in self._names.defaults("qos") or [""]:
            qos = self._limits.resolve(Charge(found.user, found.account, stated), partition).qos
            if qos in self._limits.qos and qos not in found.qos:
                yield self._qos_not_allowed(found, qos)
            elif access and qos in self._limits.qos and not access.qos.admits([qos]):
                text = f"The partition {partition} does not allow the QOS {qos}."
                yield self._finding(text, fix, "qos")

    def _associations(self) -> Iterator[Finding]:
        """Of several accounts and QOS, each user needs one, and each needs a user."""
        names = self._names
        # slurmdbd knows a user only by name.
        users = [each for each in names.users if not each.isdecimal()]
        default = next(iter(names.defaults("account")), "")
        accounts = [*dict.fromkeys([default, *names.all("account")])]
        partitions = [*dict.fromkeys([*self._partitions, *names.all("partition")])]
        usable: list[Association] = []
        for user in users:
            ways = product([user], accounts, partitions)
            usable += (own := [*filter(None, (self._association(*each) for each in ways))])
            for partition in self._partitions:
                if found := self._association(user, default, partition):
                    yield from self._default_job(found, partition)
                elif not own or len(users) == 1:
                    yield self._no_association(user, default)
        for account in (each.lower() for each in names.all("account") if usable):
            if account in self._slurm.accounts and all(e.account != account for e in usable):
                yield self._no_association(users[0], account)
        for qos in (each.lower() for each in names.all("qos") if usable):
            if qos in self._limits.qos and all(qos not in each.qos for each in usable):
                yield self._qos_not_allowed(usable[0], qos)

    def run(self) -> list[Finding]:
        associations = self._associations() if self._limits.has_accounting else ()
        return [*dict.fromkeys([*self._missing(), *associations])]


def check_creators(settings: Settings) -> Iterator[Finding]:
    mapping = [each.pattern for each in settings.policy.tenancy.tenants if each.creators]
    if mapping and not settings.webhook:
        text = f"{name_list(mapping)}: `creators` needs the webhook, so no pod there can start."
        yield Finding(CHECK, "FAIL", text, "Turn the webhook on: see docs/webhook.md.")


async def check_tenants(slurm: Connection, policy: Policy, inventory: Inventory) -> list[Finding]:
    entries = [
        _Names(each, policy)
        for each in policy.tenancy.tenants
        if not policy.cluster or Rules(policy.tenancy, each.pattern).allows_cluster(policy.cluster)
    ]
    if not entries:
        return []
    if slurm.slurmdbd.error:
        return [Finding(CHECK, "skip", "It needs slurmdbd.")]
    directory = await read_directory(slurm, {user for each in entries for user in each.users})
    found = (f for each in entries for f in _Checks(each, directory, policy, inventory).run())
    what = "users, associations, accounts, QOS" if directory.limits.has_accounting else "users"
    return or_ok(
        found, CHECK, f"Slurm has the {what} and partitions of {counted(len(entries), 'tenant')}."
    )
