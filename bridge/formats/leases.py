"""The Leases in the bridge's own namespace, which replicas of different releases share."""

DEPOSED_ANNOTATION = "slurm-bridge/deposed"


def leader_lease_name(instance: str) -> str:
    return f"slurm-bridge.{instance}"


def key_lease_name(instance: str) -> str:
    return f"slurm-bridge-key.{instance}"


def key_from(lease_uid: str) -> bytes:
    """The key of the signatures on tenants' jobs."""
    return lease_uid.encode()
