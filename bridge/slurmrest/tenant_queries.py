"""What `slurm-bridge doctor` asks Slurm about the tenants' users, accounts and partitions."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from pydantic import BaseModel

from bridge.model.limits import Limits
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.doctor_queries import refusal_of_trial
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
    return "unable to resolve user" in str(await refusal_of_trial(slurm, user)).lower()


async def read_directory(slurm: Connection, users: Collection[str]) -> Directory:
    """An empty name stands for the token's user. Raises BackendError."""
    limits = await read_limits(slurm, users, only_enforced=False)
    unknown = [name for name in users if name and await _is_unknown(slurm, name)]
    partitions = (await slurm.call("GET", "partitions/", _Partitions)).partitions
    accounts = []
    if limits.has_accounting:
        accounts = (await slurm.call("GET", "accounts/", _Accounts, service="slurmdb")).accounts
    return Directory(
        limits,
        frozenset(unknown),
        frozenset(each.name for each in accounts),
        {each.name: each for each in partitions},
    )
