"""What only `slurm-bridge doctor` asks Slurm: the token's rights, settings and preemption."""

import contextlib
from dataclasses import dataclass

from pydantic import AliasPath, BaseModel, Field

from bridge.model.command_queries import Overview
from bridge.model.errors import BackendError
from bridge.model.job import Request
from bridge.slurmrest.api import wire
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.errors import ACCESS_DENIED, SlurmRefusedError
from bridge.slurmrest.api.replies import NoRouteError
from bridge.slurmrest.jobs import job_mapping
from bridge.slurmrest.jobs.cancel import FIRST_FEDERATED_ID, Canceller
from bridge.slurmrest.jobs.read import fetch_job
from bridge.slurmrest.nodes import snapshot

_NO_MODE = {"DISABLED", "OFF", "CLUSTER_GLOBAL"}  # for a QOS, the first stands for the cluster's
NO_SUCH_NAME = "slurm-bridge-doctor-none"
# Slurm checks a job's user, partition, account, QOS and licenses, in that order.
TRIAL = Request(
    name="slurm-bridge-doctor", partition=NO_SUCH_NAME, cpus=1, memory_mib=1, priority=0
)


async def refusal_of_trial(slurm: Connection, request: Request = TRIAL) -> SlurmRefusedError | None:
    """Submits a held job that names something that does not exist."""
    name = request.name
    body = {"job": job_mapping.describe(request, name, external=slurm.can.external_jobs)}
    try:
        created = await slurm.call("POST", "job/submit", wire.Created, body=body)
    except SlurmRefusedError as error:
        return error
    # A job_submit plugin has replaced that name.
    for job in await fetch_job(slurm, created.job_id):
        if name in (job.name, job.admin_comment):
            await Canceller(slurm).cancel_as_read(job)
    return None


async def is_admin(slurm: Connection) -> bool:
    """Only an admin may set a job's admin_comment."""
    refusal = await refusal_of_trial(slurm)
    return refusal is None or refusal.code != ACCESS_DENIED


class _Ping(wire.Reply):
    class Controller(BaseModel):
        hostname: str = ""

    name: str = Field("", validation_alias=AliasPath("meta", "slurm", "cluster"))
    pings: tuple[Controller, ...] = ()


@dataclass(frozen=True)
class Fingerprint:
    """Slurm has no unique id, and many sites keep the default ClusterName."""

    cluster_name: str
    controllers: frozenset[str]
    nodes: frozenset[tuple[str, str]]  # each name and address


async def fingerprint(slurm: Connection, view: Overview) -> Fingerprint:
    ping = await slurm.call("GET", "ping/", _Ping)
    nodes = frozenset((name, each.address) for name, each in view.inventory.machines.items())
    return Fingerprint(ping.name, frozenset(each.hostname for each in ping.pings), nodes)


class _Conf(wire.Reply):
    class Values(wire.Conf.Values):
        suspend_time: wire.Number = Field(wire.Number(), alias="SuspendTime")
        never_suspended: list[str] = Field([], alias="SuspendExcStates")
        nodes_never_suspended: list[str] = Field([], alias="SuspendExcNodes")
        partitions_never_suspended: list[str] = Field([], alias="SuspendExcParts")

    slurm_conf: Values
    next_job_id: int = Field(
        0, validation_alias=AliasPath("slurm_conf_meta", "NEXT_JOB_ID", "number")
    )


@dataclass(frozen=True)
class Site:
    """Each flag is false where the API does not tell."""

    conf: wire.Conf.Values | None
    federated: bool
    suspends_external: bool  # nothing in slurm.conf could exempt them from a global SuspendTime


async def site(slurm: Connection) -> Site:
    if slurm.can.settings:
        with contextlib.suppress(NoRouteError):
            reply = await slurm.call("GET", "conf", _Conf)
            conf = reply.slurm_conf
            states = {state.upper() for state in conf.never_suspended}
            exempt = (
                states & {"EXTERNAL", "DYNAMIC_NORM"}
                or conf.nodes_never_suspended
                or conf.partitions_never_suspended
            )
            suspends = conf.suspend_time.value is not None and not exempt
            return Site(conf, reply.next_job_id >= FIRST_FEDERATED_ID, suspends)
    listed = (await slurm.call("GET", "jobs/state/", wire.JobStates)).by_name
    federated = any(name.isdecimal() and int(name) >= FIRST_FEDERATED_ID for name in listed)
    return Site(None, federated, suspends_external=False)


@dataclass(frozen=True)
class Preemptible:
    """A partition or a QOS whose jobs can be preempted."""

    kind: str
    name: str
    modes: frozenset[str]  # empty where the API does not tell
    grace: int


class _Qos(wire.Qos):
    grace: int = Field(0, validation_alias=AliasPath("limits", "grace_time"))


class _QosList(wire.Reply):
    qos: list[_Qos]


class _Preemption(BaseModel):
    kind: str
    modes: list[str]

    def mode_of(self, own: list[str]) -> frozenset[str]:
        return frozenset(self.modes if _NO_MODE.issuperset(own) else own)


def _by_partition(view: Overview, cluster: _Preemption) -> list[Preemptible]:
    tiers = {name: each.tier for name, each in view.partitions.items()}
    names: set[str] = set()
    for overlap in {
        machine.partitions.intersection(tiers) for machine in view.inventory.machines.values()
    }:
        names |= {name for name in overlap if tiers[name] < max(map(tiers.__getitem__, overlap))}
    found = (view.partitions[name] for name in sorted(names))
    return [
        Preemptible("partition", each.name, cluster.mode_of([*each.preempt_mode]), each.grace_time)
        for each in found
        if [*each.preempt_mode] not in (["DISABLED"], ["OFF"])
    ]


async def _by_qos(slurm: Connection, cluster: _Preemption) -> list[Preemptible]:
    try:
        found = (
            await slurm.call("GET", "qos/", _QosList, service="slurmdb", timeout_factor=0.2)
        ).qos
    except BackendError:
        if cluster.kind:
            raise
        return []
    names = {name for each in found for name in each.preempt.preempts}
    return [
        Preemptible("QOS", each.name, cluster.mode_of(each.preempt.mode), each.grace)
        for each in found
        if each.name in names or "WITHIN" in (*each.preempt.mode, *cluster.modes)
    ]


async def preemptibles(slurm: Connection, view: Overview) -> tuple[list[Preemptible], bool | None]:
    """Also whether Slurm slices time among jobs; None where the API does not tell."""
    conf = await snapshot.conf_of(slurm)
    cluster = _Preemption(
        kind=conf.preempt_type if conf else "", modes=conf.preempt_mode if conf else []
    )
    found = _by_partition(view, cluster) if not conf or "partition_prio" in cluster.kind else []
    found += await _by_qos(slurm, cluster) if not conf or "qos" in cluster.kind else []
    return found, "GANG" in cluster.modes if conf else None
