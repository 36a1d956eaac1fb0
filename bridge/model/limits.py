"""The limits of a cluster's partitions, QOS and associations, and which of them apply to a job."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

# What a limit counts, if that is not a TRES such as `cpu` or `gres/gpu`.
TIME, JOBS = "time", "jobs"


@dataclass(frozen=True, slots=True)
class Limit:
    name: str  # as sacctmgr or scontrol takes it, such as MaxWall or MaxTRESPerUser
    resource: str
    value: int  # times are in minutes, and memory in MiB
    holder: str  # such as "the QOS short"

    @property
    def source(self) -> str:
        return f"{self.name} of {self.holder}"

    @property
    def counts_minutes(self) -> bool:
        """It limits a TRES multiplied by the time for which that is held."""
        return "Mins" in self.name

    @property
    def is_shared(self) -> bool:
        """Other jobs count towards it too."""
        by_owner = self.name.endswith(("PerUser", "PerAccount"))
        return by_owner or self.resource == JOBS or self.name.startswith("Grp")


@dataclass(frozen=True, slots=True)
class Charge:
    """Whom a job is charged to. An empty name stands for the cluster's default."""

    user: str = ""
    account: str = ""
    qos: str = ""


NO_CHARGE = Charge()


@dataclass(frozen=True, slots=True)
class PartitionLimits:
    max_time: Limit | None = None
    default_time: Limit | None = None
    qos: str = ""  # its limits apply to every job there


@dataclass(frozen=True, slots=True)
class Qos:
    limits: tuple[Limit, ...] = ()
    over_partition_qos: bool = False
    over_max_time: bool = False  # the flag PartitionTimeLimit
    limit_factor: float | None = None  # multiplies the association's limits on TRES


@dataclass(frozen=True, slots=True, kw_only=True)
class Association:
    account: str
    user: str = ""  # empty for the account's own
    partition: str = ""  # empty for any
    parent: str = ""  # of an account
    is_default: bool = False  # this is the user's default account
    qos: tuple[str, ...] = ()  # those that it may use
    default_qos: str = ""
    limits: tuple[Limit, ...] = ()


# A QOS's limit on the left takes the place of an association's on the right.
_REPLACES = {"MaxJobsPerUser": "MaxJobs", "MaxSubmitJobsPerUser": "MaxSubmitJobs"}


def _as_set(chain: Sequence[Association]) -> Iterator[Limit]:
    """slurmdbd copies a limit to the associations below. This names the one that it is set on."""
    for number, association in enumerate(chain):
        above = chain[number + 1].limits if chain[number + 1 :] else ()
        for limit in association.limits:
            copied = any(replace(each, holder=limit.holder) == limit for each in above)
            if limit.name.startswith("Grp") or not copied:
                yield limit


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """As read at one time, with the associations of some users."""

    partitions: Mapping[str, PartitionLimits] = field(default_factory=dict)
    qos: Mapping[str, Qos] = field(default_factory=dict)
    associations: tuple[Association, ...] = ()  # with those of the accounts above them
    has_accounting: bool = False  # if not, there is no QOS and no association
    # The values of AccountingStorageEnforce, in lower case. None where the API does not tell.
    enforced: frozenset[str] | None = frozenset()
    own_user: str = ""  # whose jobs those are that name no user

    @property
    def may_enforce(self) -> bool:
        """Whether the limits of QOS and associations count."""
        return self.has_accounting and (self.enforced is None or "limits" in self.enforced)

    def association(self, charge: Charge, partition: str = "") -> Association | None:
        """The one that Slurm would give such a job."""
        user, account = (charge.user or self.own_user).lower(), charge.account.lower()
        own = [each for each in self.associations if each.user.lower() == user != ""]
        account = account or next((each.account for each in own if each.is_default), "")
        found = {each.partition: each for each in own if each.account == account}
        return found.get(partition) or found.get("")

    def resolve(self, charge: Charge, partition: str = "") -> Charge:
        """Fills in the defaults, as far as they are known."""
        user = charge.user or self.own_user
        if (found := self.association(charge, partition)) is None:
            return replace(charge, user=user)
        default = found.default_qos or (found.qos[0] if len(found.qos) == 1 else "normal")
        return Charge(user, found.account, charge.qos.lower() or default)

    def _upwards(self, association: Association | None) -> list[Association]:
        accounts = {each.account: each for each in self.associations if not each.user}
        chain = []
        while association:
            chain.append(association)
            above = association.account if association.user else association.parent
            association = accounts.pop(above, None)
        return chain

    def of_user(self, user: str) -> Self:
        """Without the associations that do not concern this user."""
        name = (user or self.own_user).lower()
        own = (each for each in self.associations if each.user.lower() == name != "")
        kept = dict.fromkeys(above for each in own for above in self._upwards(each))
        return replace(self, associations=(*kept,))

    def _of_accounting(
        self, charge: Charge, partition: PartitionLimits, name: str
    ) -> Iterator[Limit]:
        """Of each kind, the first that is set counts, even if a later one is lower.

        The exception is a group limit of an account, which holds beside those below it.
        """
        own = self.qos.get(charge.qos, Qos())
        ranked = [self.qos.get(partition.qos, Qos()), own][:: -1 if own.over_partition_qos else 1]
        taken = set[tuple[str, str]]()
        for limit in (each for qos in ranked for each in qos.limits):
            if (key := (_REPLACES.get(limit.name, limit.name), limit.resource)) not in taken:
                taken.add(key)
                yield limit
        factor = next((each.limit_factor for each in ranked if each.limit_factor), 1)
        chain = self._upwards(self.association(charge, name))
        for limit in _as_set(chain):
            if (key := (limit.name, limit.resource)) not in taken:
                taken |= set() if limit.name.startswith("Grp") else {key}
                scaled = limit.resource not in (TIME, JOBS) and not limit.counts_minutes
                yield replace(limit, value=int(limit.value * factor)) if scaled else limit

    def applying(self, charge: Charge, partition: str) -> list[Limit]:
        """The limits that a job of one partition and one QOS is held to."""
        charge, own = self.resolve(charge, partition), self.partitions.get(partition)
        own = own or PartitionLimits()
        lifted = self.qos.get(charge.qos, Qos()).over_max_time
        found = [own.max_time] if own.max_time and not lifted else []
        return [*found, *self._of_accounting(charge, own, partition)] if self.may_enforce else found

    def default_time(self, charge: Charge, partition: str) -> Limit | None:
        """What gives its time limit to a job that asks for none."""
        own = self.partitions.get(partition, PartitionLimits())
        walls = (each for each in self.applying(charge, partition) if each.name == "MaxWall")
        return own.default_time or next(walls, None) or own.max_time
