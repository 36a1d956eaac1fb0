"""Which pods share a job."""

from bridge.model.pod import Pod


def group_key(pod: Pod) -> str:
    """Every pod is a group of one. The UID parts it from an earlier pod of the same name."""
    return f"pod/{pod.path}/{pod.uid}"
