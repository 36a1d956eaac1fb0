"""After a gang's start: finish binding it, seat replacements, and send latecomers off alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bridge.model.pod import Pod
from bridge.placement.cluster import ClusterSnapshot
from bridge.reconcile.groups.actions import (
    Action,
    Notify,
    Publish,
    Remember,
    Reroute,
    Wait,
    at_rest,
)
from bridge.reconcile.groups.binding import Boarding, Seats
from bridge.reconcile.groups.crew import Crew, recallable, slot_of, stage_of
from bridge.reconcile.groups.observed import Observed
from bridge.reconcile.groups.quorum import quorum_of
from bridge.reconcile.groups.steps import await_departed
from bridge.reconcile.groups.vacancies import Usher, vacancies_of
from bridge.workloads.annotations import annotation_hash
from bridge.workloads.ranks import in_rank_order


def _founders(crew: Crew) -> Seats:
    """Those that were to be bound with the others, when a fault came between."""
    slots = ((pod, slot_of(pod)) for pod in crew.unbound)
    return [(pod, slot) for pod, slot in slots if slot and not slot.inherited]


def takes_members(seen: Observed, crew: Crew, ready: Sequence[Pod], *, has_other: bool) -> bool:
    """Once no member runs, only the same workload may have the job, and only all at once."""
    if not crew.under_way or crew.job.meta.slots == 1:
        return False
    if crew.active or _founders(crew):
        return True
    meta = crew.job.meta
    return (
        not has_other
        and 0 < crew.vacancies <= len(ready)
        and any(pod.workload.owner == meta.owner != "" for pod in ready)
        and annotation_hash(ready) == meta.spec.get("edition")
        and (needed := quorum_of(seen, ready).needed) is not None
        and needed <= crew.vacancies
    )


def _dismiss(pods: Sequence[Pod], crew: Crew, *, unfilled: bool) -> list[Action]:
    tied: list[Action] = [Publish(p, None, p.waiting) for p in pods if stage_of(p) == "granted"]
    message = (
        f"The gang's Slurm job {crew.job.id} keeps a vacant place, but this pod is not its "
        "successor or does not fit it. The pod gets a job of its own."
    )
    notices = [Notify(pod, "PlaceNotTaken", message) for pod in pods if unfilled]
    return tied or [*notices, Reroute(tuple(pods), alone=True)]


def _reserved_for(seen: Observed, crew: Crew, now: float) -> float:
    """For how many more seconds a vacant seat is only for its holder's own replacement."""
    last_exit = seen.census.last_exit(crew.job.meta.nonce)
    return last_exit + seen.policy.gang_hold - now if last_exit is not None and crew.active else 0


def join(
    seen: Observed, cluster: ClusterSnapshot, crew: Crew, ready: Sequence[Pod], now: float
) -> list[Action]:
    boarding = Boarding(seen, cluster, crew.job, now, started=True)
    if founders := _founders(crew):
        pods = [pod for pod, _ in founders]
        return boarding.board(founders, lambda reasons: boarding.give_back(pods, reasons))
    comers = [pod for pod in (*ready, *recallable(seen)) if pod.uid not in seen.memory.unseatable]
    vacancies = vacancies_of(seen, crew, now) if comers and crew.vacancies else []
    comers, own = in_rank_order(comers) if vacancies else [], {pod.uid for pod in ready}
    usher, reserved = Usher(boarding, crew, vacancies), _reserved_for(seen, crew, now)
    usher.seat_successors(comers)
    usher.seat_where_unknown([pod for pod in comers if pod.uid in own])
    if reserved <= 0:
        usher.seat_stand_ins(comers)
    slots = list(usher.slots.values())
    heirs = [pod for pod, _ in slots]
    if not crew.active and len(slots) < crew.vacancies:  # the job will be released
        return boarding.wait(ready, "for the gang's earlier pods, and cannot take the new ones", 1)
    if latecomers := [pod for pod in ready if pod.uid not in usher.slots]:
        return _dismiss(latecomers, crew, unfilled=len(slots) < len(vacancies))
    if recalled := [pod for pod in heirs if pod.uid not in own]:
        return [Reroute(tuple(recalled), alone=False)]
    if not slots:
        return [Wait(reserved)] if vacancies and reserved > 0 else []
    ranks = {slot.rank for _, slot in slots}
    theirs = [vacancy for vacancy in vacancies if vacancy.rank in ranks]
    unseen = await_departed(seen, crew, now) if any(v.node is None for v in theirs) else []
    if not at_rest(unseen):
        return unseen
    if unseen or any(vacancy.in_use for vacancy in theirs):
        return boarding.wait(heirs, "and the pod takes its predecessor's place once that stops")

    def give_up(reasons: Mapping[str, str]) -> list[Action]:
        barred = {pod.uid for pod, slot in slots if slot.node in reasons}
        unseatable = barred | (seen.memory.unseatable & {p.uid for p in recallable(seen)})
        return [Remember(replace(seen.memory, unseatable=frozenset(unseatable), setback=None))]

    return boarding.board(slots, give_up)
