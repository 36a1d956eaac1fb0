"""What `slurm-bridge doctor` asks Slurm about the tenants' users, accounts and partitions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from pydantic import BaseModel

from bridge.model.limits import Limits
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import INVALID_ACCOUNT, INVALID_QOS
from bridge.slurmrest.doctor_queries import NO_SUCH_NAME, TRIAL, refusal_of_trial
from bridge.slurmrest.limits import read_limits


class AccessList(BaseModel):
    """A partition's AllowAccounts and DenyAccounts, or its AllowQos and DenyQos."""

    allowed: str = ""
    deny: str = ""

    def admits(self, names: Collection[str]) -> bool:
        """Slurm ignores the second list if there is a first."""
        allowed, denied = ({*each.lower().split(",")} - {""} for each in (self.allowed, self.deny))
        if allowed - {"all"}:
            return not allowed.isdisjoint(names)
        return denied.isdisjoint(names)


class PartitionAccess(BaseModel):
    name: str
    accounts: AccessList = AccessList()
    qos: AccessList = AccessList()


class _Partitions(wire.PartitionReply):
    partitions: list[PartitionAccess]


class _Accounts(wire.Reply):
    class Account(BaseModel):
        name: str

    accounts: list[Account]


@dataclass(frozen=True)
class Directory:
    """What Slurm knows of the names that the tenants use."""

    limits: Limits
    unknown_users: frozenset[str]  # to the operating system of slurmrestd's host
    accounts: frozenset[str]
    partitions: Mapping[str, PartitionAccess]


async def _is_unknown(slurm: Connection, user: str) -> bool:
    """The error's number differs between releases."""
    refusal = await refusal_of_trial(slurm, replace(TRIAL, user=user))
    return "unable to resolve user" in str(refusal).lower()


async def _enforced(slurm: Connection, partition: str) -> frozenset[str]:
    """The values of AccountingStorageEnforce that a refusal reveals. root has an association."""
    base = replace(TRIAL, user="root", partition=partition, licenses=NO_SUCH_NAME)
    trials = (
        ("associations", replace(base, account=NO_SUCH_NAME), INVALID_ACCOUNT),
        ("qos", replace(base, qos=NO_SUCH_NAME), INVALID_QOS),
    )
    found = set()
    for value, request, code in trials:
        if (refusal := await refusal_of_trial(slurm, request)) and refusal.code == code:
            found.add(value)
    return frozenset(found)


async def read_directory(slurm: Connection, users: Collection[str]) -> Directory:
    """An empty name stands for the token's user. Raises BackendError."""
    limits = await read_limits(slurm, users, only_enforced=False)
    unknown = [name for name in users if name and await _is_unknown(slurm, name)]
    partitions = (await slurm.call("GET", "partitions/", _Partitions)).partitions
    accounts = []
    if limits.has_accounting:
        accounts = (await slurm.call("GET", "accounts/", _Accounts, service="slurmdb")).accounts
        if limits.enforced is None and partitions:
            limits = replace(limits, enforced=await _enforced(slurm, partitions[0].name))
    return Directory(
        limits,
        frozenset(unknown),
        frozenset(each.name for each in accounts),
        {each.name: each for each in partitions},
    )
