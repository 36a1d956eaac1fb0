"""The university site itself."""

import pytest

from tests.e2e.harness.waiting import until


@pytest.fixture
def unchanged(lab, network):
    def state():
        script = """
            sacctmgr -nP show qos format=Name
            sacctmgr -nP show assoc format=Account,User,QOS
            sacctmgr -nP show user format=User,DefaultAccount
            scontrol show config | grep AccountingStorageEnforce
        """
        return lab.slurm.run("sh", "-ec", script)

    before = state()
    yield
    assert state() == before


def test_each_group_is_charged_and_limited_and_the_lab_is_left_as_it_was(
    unchanged, university, bridge, pods, pool, slurm, name
):
    pool()
    university.limit(university.debug, MaxJobsPerUser=1)
    bridge.start(partition=name)

    made = [pods.create("first", job={"qos": university.debug}), university.biology_pods.create()]

    until(lambda: all(pod.node() for pod in made))
    jobs = [slurm.job(pod.job_id()) for pod in made]
    assert [(j["user_name"], j["account"], j["qos"], j["time_limit"]["number"]) for j in jobs] == [
        ("alice", university.physics, university.debug, 30),
        ("bob", university.biology, university.standard, 24 * 60),
    ]
    pods.create("second", job={"qos": university.debug}).waits("QOSMaxJobsPerUserLimit")
