"""What the bridge stores on nodes. The keys of its annotations and its taint are in names.py.

In Slurm, a mark names one instance in one cluster. As a feature, it says that the instance
registered the node. Ahead of a drain's reason, it says that the instance drained it.
"""

import hashlib
import re

# The causes of our drains.
CORDONED = "cordoned in Kubernetes"
NOT_READY = "not Ready in Kubernetes"
STUCK = "a pod does not stop"
LEAVING = "no longer registered from Kubernetes"
CHANGING = "to be registered again"
SHRINKING = "leaving a job that shrinks"
DRAIN_CAUSES = frozenset({CORDONED, NOT_READY, STUCK, LEAVING, CHANGING, SHRINKING})

UNREGISTERED = "unregistered"  # the state annotation of a node that cannot be registered

# A feature which says that the others came from the node's annotation, and so go when that does.
ANNOTATED = "slurm-bridge-annotated"

# How the features begin that the bridge makes from the labels in `topologyLabels`.
LABEL_FEATURE = "label/"

_MARK = re.compile(r"slurm-bridge-[0-9a-f]{8}")


def owner_mark(instance: str, cluster: str) -> str:
    digest = hashlib.sha256(f"{cluster}/{instance}".encode()).hexdigest()
    return f"slurm-bridge-{digest[:8]}"


def is_mark(feature: str) -> bool:
    """Of any instance."""
    return _MARK.fullmatch(feature) is not None


def label_feature(key: str, value: str) -> str:
    """It leaves out the key's prefix, since a job's whole constraint has only 1,024 characters."""
    return f"{LABEL_FEATURE}{key.rpartition('/')[2]}={value}"


def encode_drain(mark: str, cause: str) -> str:
    return f"{mark}: {cause}"


def decode_drain(mark: str, reason: str) -> tuple[str, str] | None:
    """Our cause, and any reason that Slurm has added to its end. None if it is another's."""
    if not reason.startswith(prefix := encode_drain(mark, "")):
        return None
    cause, _, added = reason.removeprefix(prefix).partition(" : ")
    return cause, added


def native_use(cpus: int, memory_mib: int, gpus: int) -> str:
    return f"cpu={cpus},memory={memory_mib}Mi,gpu={gpus}"
