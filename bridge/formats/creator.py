"""The annotation in which the webhook records who created a pod, or last changed a pod template.

Users can write annotations while the webhook is absent, so it is signed. A pod's is valid for its
namespace and the time of its creation, and a template's for its workload.
"""

import hmac
import re
from dataclasses import dataclass

_FORMAT = re.compile(r"1/([0-9]{1,12})/[0-9a-f]{32}/(.+)", re.DOTALL)
CREATOR_ANNOTATION = "slurm-bridge/creator"
POD = "Pod"


@dataclass(frozen=True, slots=True)
class Creator:
    user: str  # in Kubernetes
    at: int = 0  # Unix time; 0 in a template, which must be the same again after a rollback


def encode(key: bytes, namespace: str, subject: str, creator: Creator) -> str:
    """`subject` is POD, or a workload as KIND/NAME."""
    signed = f"creator/1\n{namespace}\n{subject}\n{creator.at}\n{creator.user}".encode()
    return f"1/{creator.at}/{hmac.new(key, signed, 'sha256').hexdigest()[:32]}/{creator.user}"


def unverified(text: str) -> Creator | None:
    match = _FORMAT.fullmatch(text)
    return Creator(match[2], int(match[1])) if match else None


def decode(key: bytes, namespace: str, subject: str, text: str) -> Creator | None:
    """None unless it was signed with this key, for this subject."""
    if (creator := unverified(text)) is None:
        return None
    expected = encode(key, namespace, subject, creator)
    return creator if hmac.compare_digest(expected.encode(), text.encode()) else None
