"""What one release stores, every later one must read. Add samples here; never change one."""

import random
from dataclasses import replace

import pytest

from bridge.formats import admin_comment, group_keys
from bridge.k8s import clusters_condition, decode, job_condition
from bridge.model.job import JobMeta, JobRef, Member, Slot
from bridge.model.ownership import Owner
from bridge.model.pod import ClusterStatus, Waiting
from bridge.model.policy import Policy
from bridge.model.reasons.base import Outlook
from bridge.model.resources import Size
from bridge.workloads.pools import waiter_of
from tests.unit.samples import job, raw_pod, request

COMMENT_1 = (
    '{"slurmBridge":1,"instance":"i","cluster":"c","group":"pod/ns/p/u","nonce":"n",'
    '"members":[{"namespace":"ns","name":"p","uid":"u","grace":30}],'
    '"terms":{"name":"ns/p","partition":"batch","cpus":1,"memory_mib":1024,"gpus":0,'
    '"sharing":"any","min_nodes":1,"max_nodes":1,"excluded":"e3b0c44298fc"}}'
)
CLAIM = JobMeta("pod/ns/p/u", "n", (Member("ns", "p", "u", 30),), request().spec)
CONDITION_1 = '{"version":1,"jobId":7,"nonce":"n","sluid":"s1","endTime":99,"stage":"granted"}'
PLACEHOLDER = JobRef(7, "n", "s1", 99, "granted")
GANG_COMMENT_1 = (
    '{"slurmBridge":1,"instance":"i","cluster":"c","group":"kueue/ns/g","nonce":"n",'
    '"members":[{"namespace":"ns","name":"p","uid":"u","grace":30}],'
    '"terms":{"cpus":1,"memory_mib":9,"min_nodes":1,'
    '"1.cpus":2,"1.memory_mib":8,"1.gpus":1,"1.members":4,"1.packed":1},"owner":"o"}'
)
GANG_CONDITION_1 = (
    '{"version":1,"jobId":7,"nonce":"n","stage":"granted","gang":"kueue/ns/g",'
    '"seat":{"node":"n1","rank":3,"inherited":true}}'
)
NO_KILL_COMMENT_1 = GANG_COMMENT_1[:-1] + ',"no_kill":true}'
POOL_KEY = "pool/ns/web/3f743543821b80ebf5d6b645397654d2"
POOL_CONDITION_1 = (
    '{"version":1,"jobId":7,"nonce":"n","endTime":99,"stage":"granted",'
    '"gang":"pool/ns/web/3f743543821b80ebf5d6b645397654d2/first",'
    '"seat":{"node":"n1","rank":0,"endTime":88},"pool":{"cpus":2,"memoryMib":2048}}'
)


def test_a_gangs_records():
    meta = Owner("i", "c").read(GANG_COMMENT_1)
    assert [(each.size.cpus, each.members, each.packed) for each in meta.components] == [
        (1, 1, False),
        (2, 4, True),
    ]
    assert Owner("i", "c").write(meta) == GANG_COMMENT_1
    record = JobRef(7, "n", stage="granted", gang="kueue/ns/g", slot=Slot("n1", 3, True))
    assert job_condition.read(GANG_CONDITION_1) == record
    assert job_condition.write(record) == GANG_CONDITION_1


def test_no_kill_is_stored_only_if_it_is_set():
    meta = Owner("i", "c").read(GANG_COMMENT_1)
    assert not meta.no_kill
    assert Owner("i", "c").read(NO_KILL_COMMENT_1) == replace(meta, no_kill=True)
    assert Owner("i", "c").write(replace(meta, no_kill=True)) == NO_KILL_COMMENT_1


def test_a_pooled_pods_condition():
    record = JobRef(
        7, "n", end_time=99, stage="granted", gang=f"{POOL_KEY}/first",
        slot=Slot("n1", 0, end_time=88), pool_size=Size(2, 2048),
    )  # fmt: skip
    assert job_condition.read(POOL_CONDITION_1) == record
    assert job_condition.write(record) == POOL_CONDITION_1


def test_the_group_key_of_a_pools_job():
    group = group_keys.pool_group_key(POOL_KEY, "first")
    assert group == job_condition.read(POOL_CONDITION_1).gang
    assert (group_keys.pool_of_group(group), group_keys.pool_name(group)) == (POOL_KEY, "web")


@pytest.mark.parametrize(
    ("options", "key"),
    [
        ({}, POOL_KEY),
        (
            {
                "account": "a", "constraints": "c", "group": "g", "mcs_label": "m", "priority": 5,
                "qos": "q", "reservation": "r", "sharing": "label", "user": "u", "wckey": "w",
            },
            "pool/ns/web/6ad375ee90169695dc876da78c016ee4",
        ),
    ],
)  # fmt: skip
def test_a_pools_key_has_the_digest_of_the_options_that_its_pods_share(options, key):
    pooled = replace(decode.pod(raw_pod()), annotations={"slurm-bridge/pool": "web"})
    assert waiter_of(pooled, request(**options), Policy()).pool == key


def test_a_named_cluster_is_in_the_condition_and_in_a_jobs_identity():
    stored = CONDITION_1[:-1] + ',"backendCluster":"west"}'
    unnamed = replace(job(sluid="s1", end_time=99), meta=CLAIM)
    west = replace(unnamed, cluster="west")
    assert job_condition.write(replace(JobRef.of(west, "granted"), charge=None)) == stored
    assert [job_condition.read(stored).refers_to(each) for each in (west, unnamed)] == [True, False]
    assert [PLACEHOLDER.refers_to(each) for each in (west, unnamed)] == [False, True]


def test_the_comment_of_the_largest_gang_fits_the_accounting_database():
    members = tuple(Member("n" * 63, f"{n:0253}", "u" * 36, 30) for n in range(4096))
    assert len(Owner("i", "c").write(JobMeta("g", "n", members, request().spec))) < 2**15 + 1000


def test_the_admin_comment():
    assert Owner("i", "c").write(CLAIM) == COMMENT_1
    assert Owner("i", "c").read(COMMENT_1) == CLAIM
    assert Owner("i", "c").read(f"site: {COMMENT_1}, more") == CLAIM


@pytest.mark.parametrize(
    "comment",
    [
        "",
        '{"pods": ["ns/p"]}',
        COMMENT_1[:-9],
        COMMENT_1.replace('"i"', '"j"'),
        COMMENT_1.replace(":1,", ":2,", 1),
    ],
)
def test_other_comments_are_not_ours(comment):
    assert Owner("i", "c").read(comment) is None


def test_the_pod_condition():
    assert job_condition.write(PLACEHOLDER) == CONDITION_1
    assert job_condition.read(CONDITION_1) == PLACEHOLDER
    assert job_condition.read(job_condition.write(JobRef(1, "n"))) == JobRef(1, "n")
    assert job_condition.read("anything else") is None


@pytest.mark.parametrize(
    ("comment", "later", "group"),
    [
        (COMMENT_1.replace(":1,", ":2,", 1), True, "pod/ns/p/u"),
        ('site: {"slurmBridge":2,"instance":"i","cluster":"c","group":"g","new":[]} x', True, "g"),
        ('{"slurmBridge":3,"instance":{"name":"i"}}', True, None),
        (COMMENT_1[:-9], False, "pod/ns/p/u"),
        (COMMENT_1.replace('"nonce":"n",', ""), False, "pod/ns/p/u"),
        ('{"slurmBridge":1,"instance":"i","x":' + "[" * 60000, False, None),
    ],
    ids=range(6),
)
def test_a_later_or_damaged_comment_is_unreadable_and_not_absent(comment, later, group):
    found = Owner("i", "c").unreadable(comment)
    assert (found.why.later, found.group) == (later, group)


@pytest.mark.parametrize("owner", [Owner("j", "c"), Owner("i", "d")])
def test_another_owners_later_comment_is_no_concern_of_ours(owner):
    assert owner.unreadable(COMMENT_1.replace(":1,", ":2,", 1)) is None


@pytest.mark.parametrize("added", ["", "\nsite", ' site="x"', ' {"site":1}', ",bad}", "\ud800"])
def test_a_comment_that_is_cut_and_added_to_keeps_each_leading_key_before_the_cut(added):
    leading = {"instance": "i", "cluster": "c", "group": "pod/ns/p/u"}
    for end in range(len('{"slurmBridge":1,'), len(COMMENT_1)):
        found = admin_comment.decode(COMMENT_1[:end] + added)
        for key, value in leading.items():
            if f'"{key}":"{value}",' in COMMENT_1[:end]:
                assert getattr(found, key) == value
        assert Owner("i", "c").unreadable(COMMENT_1[:end] + added)


def test_a_comment_that_is_cut_or_garbled_anywhere_after_its_start_never_raises():
    owner, start, rng = Owner("i", "c"), len('{"slurmBridge"'), random.Random(0)
    assert all(owner.unreadable(COMMENT_1[:end]) for end in range(start, len(COMMENT_1)))
    for at in range(COMMENT_1.index('"group"'), len(COMMENT_1)):
        garbled = COMMENT_1[:at] + rng.choice('"{}[],:\\\0\ud800') + COMMENT_1[at + 1 :]
        assert bool(owner.read(garbled)) != bool(owner.unreadable(garbled))


@pytest.mark.parametrize(
    ("message", "later"),
    [
        (CONDITION_1.replace(":1,", ":2,", 1), True),
        ('{"version":2}', True),
        ('{"version":2,"x":bad}', True),
        (CONDITION_1.replace("granted", "other"), False),
        (CONDITION_1[:-3], False),
        ("", False),
    ],
)
def test_a_later_or_damaged_condition_is_unreadable_and_not_absent(message, later):
    conditions = [{"type": "slurm-bridge/Job", "status": "True", "message": message}]
    pod = decode.pod(raw_pod(status={"conditions": conditions}))
    assert (pod.job_ref, pod.unreadable_record.later) == (None, later)


def test_keys_that_a_later_release_adds_to_version_1_are_ignored():
    assert Owner("i", "c").read(COMMENT_1[:-1] + ',"new":{}}') == CLAIM
    assert job_condition.read(CONDITION_1[:-1] + ',"new":{}}') == PLACEHOLDER


def test_a_pods_status_in_several_clusters():
    stored = (
        '{"version":1,"clusters":[{"name":"east","job":{"version":1,"jobId":2,"nonce":"n",'
        '"stage":"queued","backendCluster":"east"},"reason":"R","message":"m","since":5.5},'
        '{"name":"west","reason":"S","message":"m","outlook":"stuck","withdrawn":true}]}'
    )
    statuses = (
        ClusterStatus("east", JobRef(2, "n", cluster="east"), Waiting("R", "m"), 5.5),
        ClusterStatus("west", None, Waiting("S", "m", Outlook.STUCK), withdrawn=True),
    )
    assert clusters_condition.write(statuses) == stored
    assert clusters_condition.write(clusters_condition.read(stored)) == stored
    assert clusters_condition.read('{"version":2,"other":[]}').later
