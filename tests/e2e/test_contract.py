"""The Slurm back end keeps the Backend contract on the real daemons."""

from dataclasses import replace

import pytest

from bridge.model.errors import RefusedError
from bridge.slurmrest.api.connection import VERSIONS, Connection
from bridge.slurmrest.api.token import Token
from tests.contract import cases
from tests.contract.jobs import ask, held
from tests.contract.slurm import SlurmCluster
from tests.e2e.harness.slurm import OLD

SERVED = ("v0.0.42",) if OLD else VERSIONS


@pytest.fixture
def version():
    return SERVED[0]


@pytest.fixture
def cluster(lab, slurm, version, name):
    yield SlurmCluster(
        new_connection=lambda: Connection(lab.slurm.url, Token(lab.environment()), version=version),
        instance=name,
        partition="slurm-bridge",
        nodes=["h1"],
        nodes_are_external=False,
        capabilities={"external_jobs": version != "v0.0.42", "registration": version >= "v0.0.44"},
    )
    for job_id in slurm.ids(name):
        slurm.cancel(job_id)
    slurm.undo_bridges_drains()


@pytest.mark.core
@pytest.mark.parametrize("version", SERVED)
@pytest.mark.parametrize("case", cases.BASICS)
async def test_on_each_api_version(case, cluster):
    await case(cluster)


@pytest.mark.core
@pytest.mark.parametrize("case", cases.ON_ONE_NODE)
async def test_on_one_node(case, cluster):
    await case(cluster)


@pytest.mark.parametrize("case", cases.ON_THREE_NODES)
async def test_on_three_nodes(case, cluster, pool, name):
    nodes = pool(3, cpus=4, memory_mib=16000, threads=2)
    await case(replace(cluster, partition=name, nodes=nodes, nodes_are_external=True))


async def test_a_job_whose_record_a_plugin_spoils_is_cancelled(cluster, lab, slurm, slurm_conf):
    (lab.directory / "etc/job_submit.lua").write_text(
        "function slurm_job_submit(job)\n"
        '  job.admin_comment = job.name == "cut" and job.admin_comment:sub(1, -9) or "site"\n'
        f'  job.name, job.work_dir = "{cluster.instance}", "/tmp"\n'
        "  return slurm.SUCCESS\n"
        "end\n"
        "function slurm_job_modify(job) return slurm.SUCCESS end\n"
    )
    slurm_conf("JobSubmitPlugins=lua")
    async with cluster.backend() as backend:
        for name, what in (("drop", "dropped"), ("cut", "changed")):
            with pytest.raises(RefusedError, match=f"{what} the job's admin_comment"):
                await ask(backend, held(cluster, name=name))
    jobs = slurm.call("GET", "jobs/")["jobs"]
    states = [job["job_state"] for job in jobs if job["name"] == cluster.instance]
    assert states == [["CANCELLED"]] * 2
