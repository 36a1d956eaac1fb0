"""The pods that the benchmarks make."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

BRIDGE, DEFAULT = "slurm-bridge", "default-scheduler"
GANG_LABEL = "scheduling.x-k8s.io/pod-group"

Json = dict[str, Any]
PodMaker = Callable[[str, str], Json]  # from a scheduler and a name


def gang_member(
    scheduler: str, gang: str, size: int, number: int, limits: Mapping[str, object], **job: str
) -> Json:
    """A pod of a gang. `job` holds job annotations, without their prefix."""
    container = {"name": "main", "image": "busybox:stable", "resources": {"limits": limits}}
    elsewhere = {"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["h1"]}
    required = {"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]}
    return {
        "metadata": {
            "name": f"{gang}-{number}",
            "labels": {GANG_LABEL: gang, "fluence.group-size": str(size)},
            "annotations": {f"slurmjob.slinky.slurm.net/{key}": text for key, text in job.items()},
        },
        "spec": {
            "schedulerName": scheduler,
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": False,
            "tolerations": [{"operator": "Exists"}],
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
            },
            "containers": [container],
        },
    }


def only_on(nodes: Sequence[str], pod: Json) -> Json:
    among = {"key": "kubernetes.io/hostname", "operator": "In", "values": nodes}
    required = {"nodeSelectorTerms": [{"matchExpressions": [among]}]}
    pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"] = (
        required
    )
    return pod


def on_hybrid_node(name: str, script: str, grace: int, **job: str) -> Json:
    pod = gang_member(BRIDGE, name, 1, 0, {"cpu": 1, "memory": "32Mi"}, **job)
    pod["metadata"]["name"] = name
    pod["spec"] |= {"affinity": {}, "terminationGracePeriodSeconds": grace}
    pod["spec"]["containers"][0]["command"] = ["sh", "-c", script]
    return pod


def pooled_pod(scheduler: str, name: str, millicores: int = 100, pool: str = "small") -> Json:
    pod = gang_member(scheduler, name, 1, 0, {"cpu": f"{millicores}m", "memory": "100Mi"})
    pod["metadata"] = {"name": name, "labels": {}, "annotations": {"slurm-bridge/pool": pool}}
    return pod


def single_pod(scheduler: str, name: str, **job: str) -> Json:
    pod = gang_member(scheduler, name, 1, 0, {"cpu": 1, "memory": "100Mi"}, **job)
    pod["metadata"] |= {"name": name, "labels": {}}
    return pod
