"""Pooled pods and their namespaces, as the API server returns them."""

from bridge.formats import names
from bridge.k8s import job_condition
from bridge.model.job import JobRef, Slot
from bridge.model.resources import Size
from tests.unit import samples

POOL = names.POOL_ANNOTATION


def waiting(name, cpu="250m", memory="64Mi", *, annotations=None, reason=None, **meta):
    requests = {key: value for key, value in {"cpu": cpu, "memory": memory}.items() if value}
    container = samples.asking(requests, name="main")
    raw = samples.raw_pod(name, schedulerName="slurm-bridge", containers=[container])
    raw["metadata"] |= {
        "annotations": {POOL: "web"} if annotations is None else annotations,
        **meta,
    }
    if reason:
        said = {"reason": reason.code.value, "message": str(reason)}
        raw["status"] = {"conditions": [{"type": "PodScheduled", "status": "False", **said}]}
    return {"apiVersion": "v1", "kind": "Pod", **raw}


def bound(name, job_id=7, *, phase="Running", memory_mib=1024, ends=None, pool="web", **options):
    raw = waiting(name, labels={names.JOB_ID_LABEL: str(job_id)}, **options)
    ref = JobRef(
        job_id, f"nonce{job_id}", stage="granted", gang=f"pool/ns/{pool}/digest/nonce{job_id}",
        slot=Slot("n1", 0, end_time=ends), pool_size=Size(2, memory_mib),
    )  # fmt: skip
    record = {"type": names.JOB_CONDITION, "status": "True", "message": job_condition.write(ref)}
    started = {"name": "main", "state": {"running": {}}}
    raw["spec"]["nodeName"] = "n1"
    raw["status"] = {"phase": phase, "conditions": [record], "containerStatuses": [started]}
    return raw


def namespace(pool, name="ns"):
    meta = {"name": name, "uid": "u", "resourceVersion": "1", "annotations": {POOL: pool}}
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": meta}
