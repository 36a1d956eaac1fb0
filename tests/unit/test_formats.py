"""What one release stores, every later one must read. Add samples here; never change one."""

import pytest

from bridge.k8s import condition
from bridge.model.job import Claim, Member, Placeholder, Seat
from bridge.slurmrest.comment import Owner
from tests.unit.samples import request

COMMENT_1 = (
    '{"slurmBridge":1,"instance":"i","cluster":"c","group":"pod/ns/p/u","nonce":"n",'
    '"members":[{"namespace":"ns","name":"p","uid":"u","grace":30}],'
    '"terms":{"name":"ns/p","partition":"batch","cpus":1,"memory_mib":1024,"gpus":0,'
    '"sharing":"any","min_nodes":1,"max_nodes":1,"excluded":"e3b0c44298fc"}}'
)
CLAIM = Claim("pod/ns/p/u", "n", (Member("ns", "p", "u", 30),), request().terms)
CONDITION_1 = '{"version":1,"jobId":7,"nonce":"n","sluid":"s1","endTime":99,"stage":"granted"}'
PLACEHOLDER = Placeholder(7, "n", "s1", 99, "granted")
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


def test_a_gangs_records():
    claim = Owner("i", "c").read(GANG_COMMENT_1)
    assert [(each.size.cpus, each.members, each.packed) for each in claim.components] == [
        (1, 1, False),
        (2, 4, True),
    ]
    assert Owner("i", "c").write(claim) == GANG_COMMENT_1
    record = Placeholder(7, "n", stage="granted", gang="kueue/ns/g", seat=Seat("n1", 3, True))
    assert condition.read(GANG_CONDITION_1) == record
    assert condition.write(record) == GANG_CONDITION_1


def test_the_comment_of_the_largest_gang_fits_the_accounting_database():
    members = tuple(Member("n" * 63, f"{n:0253}", "u" * 36, 30) for n in range(4096))
    assert len(Owner("i", "c").write(Claim("g", "n", members, request().terms))) < 2**15 + 1000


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
    assert condition.write(PLACEHOLDER) == CONDITION_1
    assert condition.read(CONDITION_1) == PLACEHOLDER
    assert condition.read(condition.write(Placeholder(1, "n"))) == Placeholder(1, "n")
    assert condition.read("anything else") is None
