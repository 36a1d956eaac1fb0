"""Plain values for tests to vary."""

from dataclasses import replace

from bridge.formats.names import JOB_ANNOTATION_PREFIX
from bridge.k8s import decode
from bridge.k8s.volume_cache import VolumeCache
from bridge.model.inventory import Inventory, Machine
from bridge.model.job import Job, JobMeta, Phase, Request
from bridge.model.limits import Charge
from bridge.model.node import Node
from bridge.model.resources import Gres, Size

NOW = 1000.0


def raw_pod(name="p", version=1, job=None, status=None, **spec):
    annotations = {JOB_ANNOTATION_PREFIX + key: value for key, value in (job or {}).items()}
    metadata = {"namespace": "ns", "name": name, "uid": f"uid-{name}", "annotations": annotations}
    return {
        "metadata": {**metadata, "resourceVersion": str(version)},
        "spec": {"containers": [{}], **spec},
        "status": status or {},
    }


def asking(requests=None, limits=None, **container):
    return {"resources": {"requests": requests or {}, "limits": limits or {}}, **container}


def pod(name="p", job=None, spec=None, **fields):
    return replace(decode.pod(raw_pod(name, job=job, **(spec or {}))), **fields)


def node(name="n1", **fields):
    room = {"cpu": 4000, "memory": 8 * 2**30, "pods": 10}
    return Node(**{"name": name, "uid": f"uid-{name}", "allocatable": room, **fields})


def machine(name="n1", *, external=True, partitions=("batch",)):
    return Machine(
        name, frozenset(partitions), Size(4, 8192, 2), external, gres=(Gres("gpu", count=2),)
    )


def inventory(*machines, **fields):
    machines = machines or (machine(),)
    partitions = frozenset(name for each in machines for name in each.partitions)
    values = {"partitions": partitions, "read_at": NOW, **fields}
    return Inventory({each.name: each for each in machines}, **values)


def request(**fields):
    return Request(
        **{"name": "ns/p", "partition": "batch", "cpus": 1, "memory_mib": 1024, **fields}
    )


def job(phase=Phase.RUNNING, job_id=7, asked=None, **fields):
    meta = JobMeta("pod/ns/p/uid-p", f"nonce{job_id}", (pod().member,), (asked or request()).spec)
    shares = {} if phase is Phase.PENDING else {"n1": meta.components[0].size}
    values = {"state": phase.name, "partition": "batch", "shares": shares, "read_at": NOW, **fields}
    return Job(id=job_id, meta=meta, phase=phase, **{"charge": Charge("slurm"), **values})


def storage(**stores):
    """From the real cache, filled by hand. Each keyword names one of its stores."""
    cache = VolumeCache(None)
    for name, items in stores.items():
        for item in items:
            getattr(cache, name).set(item.uid, item)
    return cache.snapshot()
