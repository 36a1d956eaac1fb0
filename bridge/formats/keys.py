"""Group keys and nonces. Both the `admin_comment` and the pod condition store them."""

from typing import Literal

LONE = "pod/"  # begins the key of a group that is one pod alone
FOREIGN = "node/"  # begins the key of a job that stands for other schedulers' pods on a node
ADOPTED = "adopted-"  # begins the nonce of a job that we took over
UNDONE = "-undone"  # ends the nonce on a pod whose job Slurm no longer remembers starting

# What declared a gang. It begins the gang's key.
GangSource = Literal[
    "podgroup", "workload", "coscheduling", "kueue", "volcano", "lws", "job", "jobset", "adopted"
]


def pod_key(namespace: str, name: str, uid: str) -> str:
    return f"{LONE}{namespace}/{name}/{uid}"


def gang_key(source: GangSource, namespace: str, name: str) -> str:
    """A Job's or JobSet's key goes on with `/UID`, and a JobSet's perhaps with `/WAVE`."""
    return f"{source}/{namespace}/{name}"


def adopted_nonce(job_id: int, submit_time: int) -> str:
    return f"{ADOPTED}{job_id}-{submit_time}"
