"""Pods whose bind or claim the API server refuses: try other nodes, and then only rarely."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from bridge.formats.names import JOB_ID_LABEL
from bridge.model.backoff import backoff
from bridge.model.pod import Pod, Waiting
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import Action, Remember, Wait
from bridge.reconcile.groups.observed import Memory, Refusals, Setback

MAX_JOBS = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 600, 7200


def _edition(members: Sequence[Pod]) -> Hashable:
    """Changes when a member is edited or replaced. Tolerations do not count: we add our own."""
    return frozenset(
        (
            pod.uid,
            pod.size,
            frozenset(pod.annotations.items()),
            frozenset(label for label in pod.labels.items() if label[0] != JOB_ID_LABEL),
        )
        for pod in members
    )


def refusals_of(memory: Memory, members: Sequence[Pod]) -> Refusals | None:
    """Those since the last edit."""
    found = memory.refusals
    return found if found and found.annotation_hash == _edition(members) else None


def one_more(memory: Memory, members: Sequence[Pod], setback: Setback) -> Refusals:
    earlier = refusals_of(memory, members) or Refusals(
        _edition(members), frozenset(), {}, setback.at
    )
    errors = {**earlier.errors, **setback.errors}
    return Refusals(earlier.annotation_hash, earlier.nonces | {setback.nonce}, errors, setback.at)


def _paused(memory: Memory, members: Sequence[Pod]) -> Refusals | None:
    found = refusals_of(memory, members)
    return found if found and len(found.nonces) >= MAX_JOBS and not found.lapsed else None


def _pause(refusals: Refusals) -> float:
    return backoff(len(refusals.nonces) - MAX_JOBS + 1, _FIRST_PAUSE, _LONGEST_PAUSE)


def given_up(memory: Memory, members: Sequence[Pod]) -> Waiting | None:
    if (found := _paused(memory, members)) is None:
        return None
    return Waiting(
        words.INVALID,
        f"The API server refused the pod on each of {len(found.nonces)} Slurm jobs, on "
        f"{', '.join([*found.errors][:MAX_JOBS])}: {[*found.errors.values()][-1].rstrip('.')}. "
        f"One more job is requested after {_pause(found) / 60:.0f} minutes, "
        "or at once if any label of the pod changes.",
    )


def await_lapse(memory: Memory, members: Sequence[Pod], now: float) -> list[Action]:
    """Ends `given_up` in time, since the cause may have been a passing one."""
    if (found := _paused(memory, members)) is None:
        return []
    if (left := found.at + _pause(found) - now) > 0:
        return [Wait(left)]
    return [Remember(replace(memory, refusals=replace(found, lapsed=True)))]
