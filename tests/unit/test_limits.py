"""Which of Slurm's limits apply to a job, and which one keeps it from starting."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bridge.model.job import Job, JobMeta, Phase, Request
from bridge.model.limit_checks import asks_of, is_named_by, over_limit, pending_for, uncountable
from bridge.model.limits import (
    JOBS,
    TIME,
    Association,
    Charge,
    Limit,
    Limits,
    PartitionLimits,
    Qos,
)
from bridge.model.reasons.time_limits import LimitsHidden
from bridge.reconcile.groups.steps.time_limit_edits import against_raise
from tests.unit.samples import inventory

ALICE = Charge("alice")


def of_qos(name, resource, value, qos="q"):
    return Limit(name, resource, value, f"the QOS {qos}")


def of_account(name, resource, value, account="physics"):
    return Limit(name, resource, value, f"the account {account}")


def site(*own, partition=None, above=(), others=None, **flags):
    """Alice is in physics, which is in science. `above` has the limits of each, upwards."""
    alice, physics, science = above or ((), (), ())
    return Limits(
        partitions={"batch": partition or PartitionLimits(), "free": PartitionLimits()},
        qos={"q": Qos(own, **flags), **(others or {})},
        associations=(
            Association(account="physics", user="alice", is_default=True, qos=("q",), limits=alice),
            Association(account="physics", parent="science", limits=physics),
            Association(account="science", limits=science),
        ),
        has_accounting=True,
        enforced=frozenset({"limits"}),
    )


def asks(**fields):
    values = {"name": "j", "partition": "batch", "cpus": 1, "memory_mib": 100, "user": "alice"}
    return asks_of(Request(**values | fields).spec, inventory().machines)


def test_the_first_limit_of_a_kind_counts_even_if_a_later_one_is_lower():
    own, partitions = of_qos("MaxWall", TIME, 30), of_qos("MaxWall", TIME, 60, "p")
    options = {
        "partition": PartitionLimits(qos="p"),
        "others": {"p": Qos((partitions,))},
        "above": ((of_account("MaxWall", TIME, 10),), (), ()),
    }
    assert site(own, **options).applying(ALICE, "batch") == [partitions]
    assert site(own, over_partition_qos=True, **options).applying(ALICE, "batch") == [own]
    assert site(**options).applying(ALICE, "free") == [of_account("MaxWall", TIME, 10)]


def test_an_inherited_limit_is_named_where_it_is_set_and_every_group_limit_holds():
    wall = of_account("MaxWall", TIME, 10, "science")
    copies = [replace(wall, holder=holder) for holder in ("the user alice", "the account physics")]
    groups = [of_account("GrpTRES", "cpu", 8), of_account("GrpTRES", "cpu", 20, "science")]
    limits = site(above=((copies[0],), (copies[1], groups[0]), (wall, groups[1])), limit_factor=1.5)
    scaled = [replace(groups[0], value=12), wall, replace(groups[1], value=30)]
    assert limits.of_user("Alice").applying(ALICE, "batch") == scaled
    assert limits.of_user("bob").associations == ()


def test_only_the_partitions_limit_applies_without_enforcement_and_a_qos_can_lift_that():
    most, wall = Limit("MaxTime", TIME, 30, "the partition batch"), of_qos("MaxWall", TIME, 60)
    limits = site(wall, partition=PartitionLimits(most))
    assert replace(limits, enforced=frozenset()).applying(ALICE, "batch") == [most]
    assert site(wall, partition=PartitionLimits(most), over_max_time=True).applying(
        ALICE, "batch"
    ) == [wall]
    assert over_limit(limits, asks()).comparison == (
        "it gets 60 min from MaxWall of the QOS q, but MaxTime of the partition batch is 30 min"
    )
    assert over_limit(limits, asks(partition="batch,free")) is None


@pytest.mark.parametrize(
    ("limit", "within", "over", "asked"),
    [
        (("MaxWall", TIME, 60), {"time_limit": 60}, {"time_limit": 0}, "unlimited time"),
        (("MaxTRES", "cpu", 3), {"cpus": 3}, {"sharing": "node"}, "4 CPUs"),
        (("GrpTRES", "mem", 200), {"min_nodes": 2}, {"members": 3, "packed": True}, "300 MiB"),
        (("MaxTRESPerNode", "cpu", 2), {"cpus": 2, "min_nodes": 5}, {"cpus": 3}, "3 CPUs"),
        (("MaxTRES", "gres/gpu", 1), {}, {"gres": "gres/gpu:a100:2"}, "2 GPUs"),
        (
            ("MaxTRES", "gres/gpu:a100", 1), {"gres": "gres/gpu:2"}, {"gres": "gres/gpu:a100:2"},
            "2 of gres/gpu:a100",
        ),
        (("MaxTRES", "license/x", 0), {"licenses": "y:2"}, {"licenses": "x"}, "1 of license/x"),
        (
            ("MaxTRESMins", "cpu", 100), {"time_limit": 100}, {"time_limit": 51, "cpus": 2},
            "102 CPU-minutes",
        ),
    ],
)  # fmt: skip
def test_a_job_that_is_over_a_limit_by_itself(limit, within, over, asked):
    limits = site(of_qos(*limit))
    assert over_limit(limits, asks(**within)) is None
    assert over_limit(limits, asks(**over)).comparison.startswith(f"it asks for {asked}, but")


@pytest.mark.parametrize(
    ("reason", "meant"),
    [
        ("QOSMaxWallDurationPerJobLimit", of_qos("MaxWall", TIME, 1)),
        ("AssocMaxWallDurationPerJobLimit", of_account("MaxWall", TIME, 1)),
        ("QOSMaxCpuPerUserLimit", of_qos("MaxTRESPerUser", "cpu", 1)),
        ("QOSMaxNodePerUserLimit", of_qos("MaxTRESPerUser", "node", 1)),
        ("QOSMaxCpuPerNode", of_qos("MaxTRESPerNode", "cpu", 1)),
        ("QOSMaxGRESPerJob", of_qos("MaxTRES", "gres/gpu", 1)),
        ("MaxMemoryPerAccount", of_qos("MaxTRESPerAccount", "mem", 1)),
        ("QOSMaxJobsPerUserLimit", of_qos("MaxJobsPerUser", JOBS, 1)),
        ("QOSMaxSubmitJobPerUserLimit", of_qos("MaxSubmitJobsPerUser", JOBS, 1)),
        ("AssocMaxJobsLimit", of_account("MaxJobs", JOBS, 1)),
        ("AssocGrpCPUMinutesLimit", of_account("GrpTRESMins", "cpu", 1)),
        ("MaxCpuRunMinsPerUser", of_qos("MaxTRESRunMinsPerUser", "cpu", 1)),
        ("QOSMinCpuNotSatisfied", of_qos("MinTRES", "cpu", 1)),
    ],
)
def test_slurms_reason_names_one_limit(reason, meant):
    assert is_named_by(reason, meant)
    others = (of_qos("GrpTRES", "cpu", 1), of_account("MaxTRES", "mem", 1))
    assert not any(is_named_by(reason, each) for each in others)


def test_where_enforcement_is_unknown_only_slurms_own_reason_proves_it():
    limits = replace(site(of_qos("MaxTRESPerUser", "cpu", 2)), enforced=None)

    def text(cpus, reason):
        return str(pending_for(limits, asks(cpus=cpus), reason))

    assert text(3, "Resources").endswith("waiting cannot help if Slurm enforces that")
    assert text(3, "QOSMaxCpuPerUserLimit").endswith("waiting cannot help")
    assert text(2, "QOSMaxCpuPerUserLimit").endswith("it can start when some end")


@pytest.mark.parametrize(
    ("limit", "in_doubt"),
    [
        (("GrpTRESRunMins", "cpu", 9), True), (("GrpWall", TIME, 9), True),
        (("MaxTRESMins", "billing", 9), True), (("MaxTRESMins", "cpu", 9), False),
        (("GrpTRESMins", "gres/gpu", 9), False), (("GrpTRES", "cpu", 9), False),
    ],
)  # fmt: skip
def test_the_limits_that_a_raise_cannot_be_checked_against(limit, in_doubt):
    assert bool(uncountable(site(of_qos(*limit)), asks(time_limit=5))) is in_doubt


@given(st.text("QOSAscGrpMaxPerJbUNd:=,/|*0129", max_size=30))
def test_any_reason_gres_or_licence_is_taken(text):
    limits = site(of_qos("MaxTRES", "cpu", 0))
    assert pending_for(limits, asks(gres=text, licenses=text), text).asked == 1


WALL = "QOSMaxWallDurationPerJobLimit"


def test_a_limit_of_one_partition_or_qos_does_not_rule_out_the_others():
    least = Qos((of_qos("MinTRES", "cpu", 2, "p"),))
    limits = site(partition=PartitionLimits(qos="p"), others={"p": least})
    reason = "QOSMinCpuNotSatisfied"
    assert "waiting cannot help" in str(pending_for(limits, asks(), reason))
    assert pending_for(limits, asks(partition="batch,free"), reason) is None
    assert pending_for(limits, asks(partition="free", qos="p,q"), reason) is None


def test_a_reason_from_before_the_time_limit_was_mended_is_no_verdict():
    limits = site(of_qos("MaxWall", TIME, 60))
    assert "waiting cannot help" in str(pending_for(limits, asks(time_limit=61), WALL))
    assert pending_for(limits, asks(time_limit=60), WALL) is None


def test_a_qos_that_was_not_read_may_lift_the_partitions_limit():
    most = Limit("MaxTime", TIME, 30, "the partition batch")
    limits, long = Limits(partitions={"batch": PartitionLimits(most)}), asks(time_limit=40)
    assert pending_for(limits, long, "PartitionTimeLimit").is_sure
    assert pending_for(limits, long, "Resources").is_sure
    assert pending_for(limits, asks(time_limit=40, qos="long"), "Resources") is None
    assert pending_for(limits, asks(time_limit=40, qos="long"), "PartitionTimeLimit").is_sure


CHARGED = Charge("alice", "physics", "q")


def running(charge=CHARGED, partition="batch", **fields):
    request = Request(name="j", partition="batch,free", cpus=1, memory_mib=100)
    meta = JobMeta("g", "nonce", (), replace(request, **fields).spec)
    return Job(
        id=1, meta=meta, phase=Phase.RUNNING, state="RUNNING", partition=partition, charge=charge
    )


def test_a_raise_of_a_heterogeneous_job_is_held_to_the_partitions_that_it_runs_in():
    limits = site(partition=PartitionLimits(Limit("MaxTime", TIME, 30, "the partition batch")))
    others = (Request(name="j", partition="batch,free", cpus=2, memory_mib=100),)
    for partition in ("batch", "free,batch"):
        assert "MaxTime" in against_raise(limits, running(partition=partition, others=others), 31)
    assert against_raise(limits, running(others=others), 30) is None
    assert against_raise(limits, running(partition="free", others=others), 31) is None


@pytest.mark.parametrize(
    ("changes", "charge", "is_hidden"),
    [
        ({}, CHARGED, False),
        ({"has_accounting": False}, CHARGED, True),
        ({"has_accounting": False, "enforced": None}, CHARGED, True),
        ({"has_accounting": False, "enforced": None}, ALICE, False),
        ({"has_accounting": False, "enforced": frozenset()}, CHARGED, False),
        ({"qos": {}}, CHARGED, True),
        ({"associations": ()}, CHARGED, True),
        ({"associations": (), "enforced": None}, CHARGED, True),
        ({"associations": (), "enforced": None}, Charge("alice", "", "q"), False),
    ],
)
def test_a_raise_is_refused_if_limits_may_apply_that_were_not_read(changes, charge, is_hidden):
    cause = against_raise(replace(site(), **changes), running(charge), 10)
    assert isinstance(cause, LimitsHidden) if is_hidden else cause is None
