"""How many of a gang's pods must start together, and whether they are there."""

from collections.abc import Sequence
from dataclasses import dataclass

from bridge.formats.keys import LONE
from bridge.model.pod import Pod, Waiting
from bridge.model.workload import Gang
from bridge.reconcile.groups import words
from bridge.reconcile.groups.observed import Observed


@dataclass(frozen=True)
class Quorum:
    name: str
    needed: int | None  # None if that cannot be told
    lack: Waiting | None  # why they cannot start yet


def _done(gang: Gang, live: Sequence[Pod], finished: Sequence[Pod], *, same_run: bool) -> int:
    """The places that need no pod any more. A Job knows its own; elsewhere, count the pods."""
    by_job = {
        pod.controller: pod.workload.gang.done
        for pod in live
        if pod.workload.gang and pod.workload.gang.done is not None
    }
    if gang.finished == "none":
        return sum(by_job.values())
    # Only those of the same owner, so that an earlier run under the same name does not count.
    owners = {pod.workload.owner for pod in live} - {""}
    return sum(by_job.values()) + sum(
        pod.controller not in by_job
        and (same_run or gang.finished == "all" or pod.workload.owner in owners)
        for pod in finished
    )


def quorum_of(seen: Observed, ready: Sequence[Pod], *, same_run: bool = False) -> Quorum:
    """With `same_run`, these pods are known to belong with any that have finished."""
    if seen.key.startswith(LONE):
        return Quorum(ready[0].path, 1, None)
    gangs = [gang for pod in ready if (gang := pod.workload.gang) and gang.key == seen.key]
    if unsized := next((gang for gang in gangs if gang.size is None), None):
        reason = words.INVALID if unsized.invalid else words.SHORT
        return Quorum(unsized.name, None, Waiting(reason, unsized.problem))
    if not gangs:  # their labels were edited just as the job started
        return Quorum(ready[0].path, None, Waiting(words.SHORT, "The pod is leaving its gang."))
    everyone = (*seen.pods, *seen.latecomers)
    running, finished = [p for p in everyone if p.active], [p for p in everyone if p.finished]
    size = max(gang.size or 1 for gang in gangs)
    needed = size - len(running) - _done(gangs[0], [*ready, *running], finished, same_run=same_run)
    gated = sum(pod.unbound and bool(pod.gates) for pod in seen.pods)
    lack = words.short(gangs[0].name, size, needed - len(ready), gated)
    return Quorum(gangs[0].name, needed, lack if len(ready) < needed else None)
