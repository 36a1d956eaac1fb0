"""Group keys and nonces. Both the `admin_comment` and the pod condition store them."""

import hashlib
import json
from collections.abc import Mapping

LONE = "pod/"  # begins the key of a group that is one pod alone
FOREIGN = "node/"  # begins the key of a job that stands for other schedulers' pods on a node
POOL = "pool/"  # begins the key of a pool, and of the pods that share one of its jobs
ADOPTED = "adopted-"  # begins the nonce of a job that we took over
UNDONE = "-undone"  # ends the nonce on a pod whose job Slurm no longer remembers starting


def pod_key(namespace: str, name: str, uid: str) -> str:
    return f"{LONE}{namespace}/{name}/{uid}"


def gang_key(source: str, namespace: str, name: str) -> str:
    """`source` names what declared the gang: a module of workloads/gangs, or a take-over.

    It must not be `pod`, `node` or `pool`. A Job's or JobSet's key goes on with `/UID`, and a
    JobSet's perhaps with the name of a replicated job.
    """
    return f"{source}/{namespace}/{name}"


def pool_key(namespace: str, name: str, options: Mapping[str, str | int | None]) -> str:
    """Pods that name one pool share its jobs only if their job options have the same digest."""
    stated = sorted((key, value) for key, value in options.items() if value is not None)
    digest = hashlib.sha256(json.dumps(stated).encode()).hexdigest()[:32]
    return f"{POOL}{namespace}/{name}/{digest}"


def pool_group_key(pool: str, nonce: str) -> str:
    """Of the pods in one job of a pool. The job that replaces a lost one keeps the key."""
    return f"{pool}/{nonce}"


def pool_of_group(group: str) -> str:
    return group.rpartition("/")[0]


def pool_name(key: str) -> str | None:
    """As users write it, from the key of a pool or of a group. None for any other key."""
    return key.split("/")[2] if key.startswith(POOL) else None


def adopted_nonce(job_id: int, submit_time: int) -> str:
    return f"{ADOPTED}{job_id}-{submit_time}"
