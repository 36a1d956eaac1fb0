"""Pods whose bind or claim the API server refuses: try other nodes, and in the end stop."""

from collections.abc import Hashable, Mapping, Sequence

from bridge.model.names import JOB_ID_LABEL
from bridge.model.pod import Pod, Waiting
from bridge.reconcile.groups import words
from bridge.reconcile.groups.observed import Memory, Refusals

MAX_JOBS = 5


def _edition(team: Sequence[Pod]) -> Hashable:
    """Changes when a member is edited or replaced. Tolerations do not count: we add our own."""
    return frozenset(
        (
            pod.uid,
            pod.size,
            frozenset(pod.annotations.items()),
            frozenset(label for label in pod.labels.items() if label[0] != JOB_ID_LABEL),
        )
        for pod in team
    )


def refusals_of(memory: Memory, team: Sequence[Pod]) -> Refusals | None:
    """Those since the last edit."""
    found = memory.refusals
    return found if found and found.edition == _edition(team) else None


def one_more(
    memory: Memory, team: Sequence[Pod], nonce: str, errors: Mapping[str, str]
) -> Refusals:
    earlier = refusals_of(memory, team) or Refusals(_edition(team), frozenset(), {})
    return Refusals(earlier.edition, earlier.nonces | {nonce}, {**earlier.errors, **errors})


def given_up(memory: Memory, team: Sequence[Pod]) -> Waiting | None:
    if (found := refusals_of(memory, team)) is None or len(found.nonces) < MAX_JOBS:
        return None
    return Waiting(
        words.INVALID,
        f"The API server refused the pod on each of {len(found.nonces)} Slurm jobs, on "
        f"{', '.join([*found.errors][:MAX_JOBS])}: {[*found.errors.values()][-1].rstrip('.')}. "
        "No more jobs are requested. Fix the cause, and then change any label of the pod.",
    )
