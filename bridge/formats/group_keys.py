"""Group keys and nonces. Both the `admin_comment` and the pod condition store them."""

LONE = "pod/"  # begins the key of a group that is one pod alone
FOREIGN = "node/"  # begins the key of a job that stands for other schedulers' pods on a node
ADOPTED = "adopted-"  # begins the nonce of a job that we took over
UNDONE = "-undone"  # ends the nonce on a pod whose job Slurm no longer remembers starting


def pod_key(namespace: str, name: str, uid: str) -> str:
    return f"{LONE}{namespace}/{name}/{uid}"


def gang_key(source: str, namespace: str, name: str) -> str:
    """`source` names what declared the gang: a module of workloads/gangs, or a take-over.

    It must not be `pod` or `node`. A Job's or JobSet's key goes on with `/UID`, and a JobSet's
    perhaps with the name of a replicated job.
    """
    return f"{source}/{namespace}/{name}"


def adopted_nonce(job_id: int, submit_time: int) -> str:
    return f"{ADOPTED}{job_id}-{submit_time}"
