"""Pods whose bind or claim the API server refuses: try other nodes, and then only rarely."""

from collections.abc import Hashable, Sequence
from dataclasses import replace

from bridge.formats.names import JOB_ID_LABEL
from bridge.model.backoff import backoff
from bridge.model.pod import Pod
from bridge.model.reasons.waiting import BindsRefused
from bridge.reconcile.groups.actions import Action, SaveRetries, Wait
from bridge.reconcile.groups.retries import BindFailure, BindRefusals, Retries

MAX_JOBS = 5
_FIRST_PAUSE, _LONGEST_PAUSE = 600, 7200


def _fingerprint(members: Sequence[Pod]) -> Hashable:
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


def since_last_edit(retries: Retries, members: Sequence[Pod]) -> BindRefusals | None:
    found = retries.bind_refusals
    return found if found and found.fingerprint == _fingerprint(members) else None


def with_one_more(retries: Retries, members: Sequence[Pod], failure: BindFailure) -> BindRefusals:
    earlier = since_last_edit(retries, members)
    nonces, errors = (earlier.nonces, earlier.errors) if earlier else (frozenset[str](), {})
    nonce = f"{failure.nonce}/{failure.at}" if members[0].in_pool else failure.nonce  # it recurs
    return BindRefusals(
        _fingerprint(members), nonces | {nonce}, {**errors, **failure.errors}, failure.at
    )


def _paused(retries: Retries, members: Sequence[Pod]) -> BindRefusals | None:
    found = since_last_edit(retries, members)
    return found if found and len(found.nonces) >= MAX_JOBS and not found.expired else None


def _pause(refusals: BindRefusals) -> float:
    return backoff(len(refusals.nonces) - MAX_JOBS + 1, _FIRST_PAUSE, _LONGEST_PAUSE)


def pause_reason(retries: Retries, members: Sequence[Pod]) -> BindsRefused | None:
    found = _paused(retries, members)
    return BindsRefused(len(found.nonces), found.errors, _pause(found)) if found else None


def until_pause_ends(retries: Retries, members: Sequence[Pod], now: float) -> list[Action]:
    """The cause may have been a passing one, so the pause has an end."""
    if (found := _paused(retries, members)) is None:
        return []
    if (left := found.at + _pause(found) - now) > 0:
        return [Wait(left)]
    return [SaveRetries(replace(retries, bind_refusals=replace(found, expired=True)))]
