"""Adds numbers on a Dask cluster whose scheduler and workers each get a Slurm job."""

from dask_kubernetes.operator import KubeCluster, make_cluster_spec
from distributed import Client

spec = make_cluster_spec(
    name="total",
    image="localhost/dask:lab",
    n_workers=2,
    worker_command="dask worker --nthreads 1",
    resources={"requests": {"cpu": "1", "memory": "512Mi"}},
)
# The default command, dask-scheduler, is not in this release of Dask.
spec["spec"]["scheduler"]["spec"]["containers"][0]["args"] = ["dask", "scheduler", "--host=0.0.0.0"]
for role in ("scheduler", "worker"):
    spec["spec"][role]["spec"]["schedulerName"] = "slurm-bridge"

with KubeCluster(custom_cluster_spec=spec, quiet=True) as cluster, Client(cluster) as client:
    client.wait_for_workers(2)
    workers = list(client.nthreads())
    parts = [
        client.submit(sum, range(first, 1000, 2), workers=[worker])
        for first, worker in enumerate(workers)
    ]
    print(f"{len(workers)} workers found the sum {client.submit(sum, parts).result()}")
