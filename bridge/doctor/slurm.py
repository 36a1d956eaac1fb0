"""Checks slurmrestd, the token, and the Slurm settings that affect pods."""

import math
import time
from collections.abc import Iterator

from bridge.doctor.finding import Finding, name_list, or_ok
from bridge.model.command_queries import Overview
from bridge.model.policy import Policy
from bridge.model.text import minute, suggestion
from bridge.slurmrest import doctor_queries
from bridge.slurmrest.api.connection import Connection
from bridge.slurmrest.api.token import Token

RENEW = "Make a token with `scontrol token username=slurm lifespan=SECONDS`."
_WEEK = 7 * 86400
_NOTICE_SECONDS = 5


def check_expiry(token: Token) -> list[Finding]:
    if math.isinf(expiry := token.expiry()):
        return [Finding("token", "ok", "It has no expiry time.")]
    left, when = expiry - time.time(), minute(int(min(max(expiry, 0), 2**33)))
    if left <= 0:
        return [Finding("token", "FAIL", f"It expired at {when}.", RENEW)]
    if left < _WEEK:
        fix = f"{RENEW} The bridge reads SLURM_JWT_FILE again when that changes."
        return [Finding("token", "WARN", f"It expires at {when}.", fix)]
    return [Finding("token", "ok", f"It is valid until {when}.")]


async def check_rights(slurm: Connection, policy: Policy) -> list[Finding]:
    await slurm.check_rights()
    if slurm.acts_for_others:
        return [Finding("token rights", "ok", "Its user is SlurmUser or root.")]
    if not await doctor_queries.is_admin(slurm):
        text = "Its user is not an administrator, so Slurm would refuse every placeholder."
        return [Finding("token rights", "FAIL", text, RENEW)]
    text = (
        "Its user is neither SlurmUser nor root, so it cannot submit for other users, and "
        "rl_enable would throttle it. AdminLevel=Admin does not change that."
    )
    names_users = any(tenant.names_users for tenant in policy.tenancy.tenants)
    return [Finding("token rights", "FAIL" if names_users else "WARN", text, RENEW)]


def check_capabilities(slurm: Connection) -> Iterator[Finding]:
    can, fix = slurm.can, "Upgrade Slurm, and leave `slurmApiVersion` unset."
    text = f"Slurm {'.'.join(f'{n:02}' for n in can.release[:2])} with API {can.version}"
    if can.lacking:
        yield Finding("API version", "WARN", f"{text} lacks {'; '.join(can.lacking)}.", fix)
    else:
        yield Finding("API version", "ok", f"{text} has every feature that the bridge uses.")
    if can.external_jobs:
        yield Finding("external jobs", "ok", "Placeholder jobs do not need a slurmd.")
    else:
        text = "Placeholders are batch jobs that sleep, so each node needs a slurmd."
        yield Finding("external jobs", "WARN", text, fix)


def _partition_problems(view: Overview, policy: Policy, default: str | None) -> Iterator[Finding]:
    if default is None:
        text = "There is no default, so each pod must name its partition."
        yield Finding("partitions", "WARN", text, "Set `partition`.")
    defaults = default.split(",") if default else []
    for name in dict.fromkeys((*defaults, *policy.allowed_partitions)):
        if (partition := view.partitions.get(name)) is None:
            text = f"Slurm has no partition {name}{suggestion(name, view.partitions)}."
            fix = (
                f"In `partition` and `allowedPartitions`, choose from {name_list(view.partitions)}."
            )
            yield Finding("partitions", "FAIL", text, fix)
        elif not partition.is_up:
            fix = f"Run `scontrol update PartitionName={name} State=UP`."
            yield Finding("partitions", "WARN", f"{name} is {'+'.join(partition.states)}.", fix)
        elif not any(name in node.machine.partitions for node in view.nodes.values()):
            fix = "Add nodes in slurm.conf, or register some: see docs/nodes.md."
            yield Finding("partitions", "WARN", f"{name} has no nodes.", fix)


def check_partitions(view: Overview, policy: Policy) -> list[Finding]:
    if not view.partitions:
        return [Finding("partitions", "skip", "slurmrestd lists none while slurmdbd hangs.")]
    default = policy.default_partition(view.inventory)
    problems = _partition_problems(view, policy, default)
    return or_ok(problems, "partitions", f"Pods go to {default} by default.")


def check_sharing(view: Overview, policy: Policy) -> list[Finding]:
    machines = (m for m in view.inventory.machines.values() if m.serves(policy.allowed_partitions))
    hybrid, mcs = [each.name for each in machines if not each.external], view.inventory.mcs
    fix = (
        "Put `MCSPlugin=mcs/label` and `MCSParameters=ondemand,ondemandselect` in slurm.conf, "
        "and set `mcsLabel`."
    )
    if policy.mcs_label and mcs is False:
        return [Finding("MCS", "WARN", "`mcsLabel` is set, but Slurm has no MCS plugin.", fix)]
    if hybrid and policy.exclusive is False and not policy.mcs_label:
        text = f"Pods and native jobs can pick the same cores and GPUs on {name_list(hybrid)}."
        return [Finding("MCS", "WARN", text, f"{fix} Or unset `exclusive`.")]
    if not hybrid:
        return [Finding("MCS", "ok", "No slurmd runs beside pods, so none is needed.")]
    shares = policy.mcs_label and (mcs or policy.exclusive is False) and not policy.exclusive
    text = "pods share a node only with pods" if shares else "a pod takes the whole node"
    return [Finding("MCS", "ok", f"Where slurmd runs, {text}.")]


async def check_preemption(slurm: Connection, view: Overview, policy: Policy) -> list[Finding]:
    if slurm.slurmdbd.error:
        return [Finding("preemption", "skip", "It needs slurmdbd.")]
    found, time_slicing = await doctor_queries.preemptibles(slurm, view)
    ours = policy.allowed_partitions or view.partitions
    found = [each for each in found if each.kind != "partition" or each.name in ours]
    findings, caveat = [], " If preemption is on:" if time_slicing is None else ""
    suspended = [f"the {each.kind} {each.name}" for each in found if "SUSPEND" in each.modes]
    if suspended or time_slicing:
        cause = (
            f"Preemption suspends jobs of {name_list(suspended)}"
            if suspended
            else "GANG slices time"
        )
        text = (
            f"{cause}. A pod cannot be suspended, so it is deleted, after its node is given away."
        )
        fix = "Give the partitions and QOS of pods `PreemptMode=CANCEL`, and no `OverSubscribe`."
        findings.append(Finding("preemption", "WARN", text, fix))
    short_grace = [
        f"the {each.kind} {each.name} ({each.grace} s)"
        for each in found
        if each.grace < _NOTICE_SECONDS and "SUSPEND" not in each.modes
    ]
    if short_grace:
        text = f"{caveat} GraceTime is too short to notice for {name_list(short_grace)}.".strip()
        fix = "Set it above the pods' grace period, or install the Prolog: see docs/reliability.md."
        findings.append(Finding("GraceTime", "WARN", text, fix))
    text = "Preempted pods get notice." if found else "No job of a pod can be preempted."
    return or_ok(findings, "preemption", text)
