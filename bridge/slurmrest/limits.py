"""Reads the limits of Slurm's partitions, QOS and associations."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any
from urllib.parse import quote, urlencode

from pydantic import AliasPath, BaseModel, Field, TypeAdapter, ValidationError

from bridge.model.errors import UnreadableError
from bridge.model.limits import JOBS, TIME, Association, Limit, Limits, PartitionLimits, Qos
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.nodes.snapshot import conf_of

_NAMES_A_CALL = 50

# Where each limit is, below `max` or `min`, and what it counts unless it is a list of TRES.
_Paths = Mapping[str, tuple[str, str | None]]
_OF_QOS: _Paths = {
    "MaxWall": ("wall_clock/per/job", TIME),
    "MaxTRES": ("tres/per/job", None),
    "MaxTRESPerNode": ("tres/per/node", None),
    "MaxTRESPerUser": ("tres/per/user", None),
    "MaxTRESPerAccount": ("tres/per/account", None),
    "MaxTRESMins": ("tres/minutes/per/job", None),
    "MaxTRESRunMinsPerUser": ("tres/minutes/per/user", None),
    "MaxTRESRunMinsPerAccount": ("tres/minutes/per/account", None),
    "MaxJobsPerUser": ("jobs/active_jobs/per/user", JOBS),
    "MaxJobsPerAccount": ("jobs/active_jobs/per/account", JOBS),
    "MaxSubmitJobsPerUser": ("jobs/per/user", JOBS),
    "MaxSubmitJobsPerAccount": ("jobs/per/account", JOBS),
    "GrpTRES": ("tres/total", None),
    "GrpTRESMins": ("tres/minutes/total", None),
    "GrpTRESRunMins": ("tres/minutes/per/qos", None),
    "GrpJobs": ("active_jobs/count", JOBS),
    "GrpSubmitJobs": ("jobs/count", JOBS),
    "GrpWall": ("wall_clock/per/qos", TIME),
}
_MINIMUM: _Paths = {"MinTRES": ("tres/per/job", None)}
_OF_ASSOCIATION: _Paths = {
    "MaxWall": ("jobs/per/wall_clock", TIME),
    "MaxTRES": ("tres/per/job", None),
    "MaxTRESPerNode": ("tres/per/node", None),
    "MaxTRESMins": ("tres/minutes/per/job", None),
    "MaxJobs": ("jobs/active", JOBS),
    "MaxSubmitJobs": ("jobs/total", JOBS),
    "GrpTRES": ("tres/total", None),
    "GrpTRESMins": ("tres/group/minutes", None),
    "GrpTRESRunMins": ("tres/group/active", None),
    "GrpJobs": ("jobs/per/count", JOBS),
    "GrpSubmitJobs": ("jobs/per/submitted", JOBS),
    "GrpWall": ("per/account/wall_clock", TIME),
}


class _Tres(BaseModel):
    type: str
    name: str = ""
    count: int = -1


_TRES_LIST = TypeAdapter(list[_Tres])


def _limits(stated: dict[str, Any], paths: _Paths, holder: str) -> Iterator[Limit]:
    for name, (path, resource) in paths.items():
        found = AliasPath(*path.split("/")).search_dict_for_path(stated)
        if not isinstance(found, dict | list):
            continue
        try:
            if resource:
                counts = {resource: wire.Number.model_validate(found).value}
            else:
                items = _TRES_LIST.validate_python(found)
                counts = {f"{each.type}/{each.name}".rstrip("/"): each.count for each in items}
        except ValidationError:
            raise UnreadableError(f"cannot decode {name} of {holder}") from None
        for counted, value in counts.items():
            if value is not None and 0 <= value < 2**63:
                yield Limit(name, counted, value, holder)


class _Partition(BaseModel):
    name: str
    qos: str = Field("", validation_alias=AliasPath("qos", "assigned"))
    most: wire.Number = Field(wire.Number(), validation_alias=AliasPath("maximums", "time"))
    default: wire.Number = Field(wire.Number(), validation_alias=AliasPath("defaults", "time"))

    def read(self) -> PartitionLimits:
        most, default = (
            None
            if time.value is None
            else Limit(name, TIME, time.value, f"the partition {self.name}")
            for name, time in (("MaxTime", self.most), ("DefaultTime", self.default))
        )
        return PartitionLimits(most, default, self.qos)


class _Partitions(wire.PartitionReply):
    partitions: list[_Partition]
    cluster: str = Field("", validation_alias=AliasPath("meta", "slurm", "cluster"))


class _Qos(BaseModel):
    name: str
    flags: list[str] = []
    maximums: dict[str, Any] = Field({}, validation_alias=AliasPath("limits", "max"))
    minimums: dict[str, Any] = Field({}, validation_alias=AliasPath("limits", "min"))
    factor: float | None = Field(None, validation_alias=AliasPath("limits", "factor", "number"))

    def read(self) -> Qos:
        holder = f"the QOS {self.name}"
        return Qos(
            (*_limits(self.maximums, _OF_QOS, holder), *_limits(self.minimums, _MINIMUM, holder)),
            over_partition_qos="OVERRIDE_PARTITION_QOS" in self.flags,
            over_max_time="PARTITION_TIME_LIMIT" in self.flags,
            limit_factor=self.factor or None,
        )


class _QosList(wire.Reply):
    qos: list[_Qos]


class _Association(BaseModel):
    account: str
    user: str = ""
    partition: str = ""
    parent_account: str = ""
    lineage: str = ""  # such as /science/physics/0-alice/
    is_default: bool = False
    qos: tuple[str, ...] = ()
    default_qos: str = Field("", validation_alias=AliasPath("default", "qos"))
    maximums: dict[str, Any] = Field({}, validation_alias="max")

    @property
    def accounts(self) -> set[str]:
        """Its own, and all above that."""
        above = self.lineage.partition(f"/{self.account}/")[0].split("/")
        return {"root", self.account, *filter(None, above)}

    def read(self) -> Association:
        holder = f"the account {self.account}"
        holder = f"the user {self.user} in {holder}" if self.user else holder
        return Association(
            account=self.account,
            user=self.user,
            partition=self.partition,
            parent=self.parent_account,
            is_default=self.is_default,
            qos=self.qos,
            default_qos=self.default_qos,
            limits=(*_limits(self.maximums, _OF_ASSOCIATION, holder),),
        )


class _Associations(wire.Reply):
    associations: list[_Association]


async def _associations(
    slurm: Connection, key: str, names: Collection[str], **query: str
) -> list[_Association]:
    """A large site has tens of thousands, so they are asked for by name."""
    found, ordered = [], sorted(names)
    for start in range(0, len(ordered), _NAMES_A_CALL):
        batch = {**query, key: ",".join(ordered[start : start + _NAMES_A_CALL])}
        route = f"associations/?{urlencode(batch, quote_via=quote)}"
        found += (await slurm.call("GET", route, _Associations, service="slurmdb")).associations
    return found


async def read_limits(
    slurm: Connection, users: Collection[str], *, only_enforced: bool = True
) -> Limits:
    """With the associations of `users`, of whom an empty name is the token's. Raises BackendError.

    With `only_enforced`, slurmdbd is not asked if Slurm says that it enforces none of its limits.
    """
    conf, listed = await conf_of(slurm), await slurm.call("GET", "partitions/", _Partitions)
    enforced = frozenset(each.lower() for each in conf.accounting_enforce) if conf else None
    partitions = {each.name: each.read() for each in listed.partitions}
    without = Limits(partitions=partitions, enforced=enforced, own_user=slurm.user)
    if only_enforced and enforced is not None and "limits" not in enforced:
        return without
    try:
        qos = (await slurm.call("GET", "qos/", _QosList, service="slurmdb")).qos
    except NoRouteError:  # there is no slurmdbd
        return without
    names = {*filter(None, (user or slurm.user for user in users))}
    own = await _associations(slurm, "user", names, cluster=listed.cluster)
    accounts = {name for each in own for name in each.accounts}
    above = await _associations(slurm, "account", accounts, cluster=listed.cluster)
    return Limits(
        partitions=partitions,
        qos={each.name: each.read() for each in qos},
        associations=tuple(each.read() for each in (*own, *(a for a in above if not a.user))),
        has_accounting=True,
        enforced=enforced,
        own_user=slurm.user,
    )
