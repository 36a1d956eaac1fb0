"""The annotation that stands in for a pod's condition between its bind and the next write.

Users can write annotations, so this one is signed, for one pod on one node.
"""

import hmac

_VERSION = "1"


def encode(key: bytes, uid: str, node: str, message: str) -> str:
    """`message` is that of the condition."""
    signed = f"record/{_VERSION}/{uid}/{node}/{message}".encode()
    return f"{_VERSION}/{hmac.new(key, signed, 'sha256').hexdigest()[:32]}/{message}"


def decode(key: bytes, uid: str, node: str, text: str) -> str | None:
    """The message, or None unless it was signed with this key for this pod and node."""
    message = text.split("/", 2)[-1]
    expected = encode(key, uid, node, message)
    return message if hmac.compare_digest(expected.encode(), text.encode()) else None
