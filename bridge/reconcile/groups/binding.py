"""The job runs: bind its pods, wait for room, or give the job back."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.model.backoff import backoff
from bridge.model.job import Job, Placeholder, Seat
from bridge.model.pod import Pod, Waiting
from bridge.placement.floor import Floor
from bridge.placement.seating import seat
from bridge.reconcile.groups import words
from bridge.reconcile.groups.actions import (
    Action,
    Berth,
    Bind,
    Notify,
    Publish,
    ReadInventory,
    Remember,
    Wait,
)
from bridge.reconcile.groups.fitness import obstacle, unguarded
from bridge.reconcile.groups.observed import Observed, Setback
from bridge.reconcile.groups.steps import confirm, explain, give_back, tolerate
from bridge.workloads.annotations import edition
from bridge.workloads.roles import roles_of

GLANCE = 0.2
_PATIENCE = 5  # seconds with a node that is unfit, or tries of a bind that is refused

Seats = Sequence[tuple[Pod, Seat]]
GiveUp = Callable[[Mapping[str, str]], list[Action]]  # takes the reason against each node


def _listed(reasons: Mapping[str, str]) -> str:
    return "; ".join(f"{name} is {reason}" for name, reason in list(reasons.items())[:3])


@dataclass(frozen=True)
class Boarding:
    """The binding of some pods to one running job."""

    seen: Observed
    floor: Floor
    job: Job
    now: float
    started: bool = False  # other pods of the job have been bound

    @property
    def _setback(self) -> Setback | None:
        setback = self.seen.memory.setback
        return setback if setback and setback.nonce == self.job.claim.nonce else None

    def objection(self, name: str, pods: Sequence[Pod]) -> str | None:
        """Why the node is unfit for the pods, even once those that are stopping have stopped."""
        seen, floor, job = self.seen, self.floor, self.job
        return obstacle(seen, floor, pods, name, job, self.now) or unguarded(
            seen, floor, pods, name, job
        )

    def wait(self, pods: Sequence[Pod], why: str, seconds: float = GLANCE) -> list[Action]:
        waiting = Waiting(words.BLOCKED, f"Slurm job {self.job.id} runs, {why}.")
        return [*explain(pods, waiting, None if self.started else self.job), Wait(seconds)]

    def give_back(self, pods: Sequence[Pod], reasons: Mapping[str, str]) -> list[Action]:
        memory = self.seen.memory
        shunned = {**memory.shunned, **{name: (self.now, why) for name, why in reasons.items()}}
        remember = Remember(replace(memory, shunned=shunned))
        return [remember, *give_back(pods, self.job, _listed(reasons))]

    def board(self, seats: Seats, give_up: GiveUp) -> list[Action]:
        """Bind all of these pods, or none."""
        pods, on_node = [pod for pod, _ in seats], defaultdict(list)
        for pod, place in seats:
            on_node[place.node].append(pod)
        if unlisted := [name for name in on_node if name not in self.floor.inventory.machines]:
            if self.floor.inventory.read_at < self.job.read_at:
                return [ReadInventory()]
            # Slurm has granted it, so the list is stale.
            return self.wait(pods, f"but {unlisted[0]} is not in Slurm's list of nodes yet", 5)
        reasons = {n: why for n, some in on_node.items() if (why := self.objection(n, some))}
        if reasons:
            return self._unfit(pods, reasons, give_up)
        for name, some in on_node.items():
            if obstacle(self.seen, self.floor, some, name, self.job):
                return self.wait(pods, f"and waits for an earlier pod on {name} to stop")
        return self._after_setback(pods, give_up) or self._bind(seats)

    def _unfit(
        self, pods: Sequence[Pod], reasons: Mapping[str, str], give_up: GiveUp
    ) -> list[Action]:
        nonce, since = self.seen.memory.blocked or ("", self.now)
        if nonce != self.job.claim.nonce:
            return [Remember(replace(self.seen.memory, blocked=(self.job.claim.nonce, self.now)))]
        if self.now - since < _PATIENCE:
            return self.wait(pods, f"but {_listed(reasons)}")
        return give_up(reasons)

    def _after_setback(self, pods: Sequence[Pod], give_up: GiveUp) -> list[Action]:
        """Only a refusal is given up on. Any other failure is doubt, and is tried for ever."""
        if (setback := self._setback) is None:
            return []
        state = "barred by the API server" if setback.refused else "out of reach of a bind"
        reasons = {name: f"{state} ({error})" for name, error in setback.errors.items()}
        if setback.refused and setback.count >= _PATIENCE:
            return give_up(reasons)
        pause = 1 if setback.refused else backoff(setback.count, 0.5, 15)
        left = setback.at + pause - self.now
        return self.wait(pods, f"but {_listed(reasons)}", left) if left > 0 else []

    def _bind(self, seats: Seats) -> list[Action]:
        job, policy = self.job, self.seen.policy
        berths = tuple(
            Berth(pod, node, place.rank)
            for pod, place in seats
            if (node := self.floor.twin(place.node))
        )
        records = ((pod, Placeholder.of(job, "granted", place)) for pod, place in seats)
        # Every pod has its seat on record before any is bound, so that a crash can be made good.
        return (
            [action for each in berths for action in tolerate(each.pod, policy, each.node.taints)]
            or confirm(job, self.now)
            or [Publish(pod, record, None) for pod, record in records if pod.placeholder != record]
            or [Bind(job, berths)]
        )


def _late_edits(seen: Observed, team: Sequence[Pod], job: Job) -> list[Action]:
    if edition(team) == job.claim.terms.get("edition") and seen.memory.overtaken != job.claim.nonce:
        return []
    message = f"Slurm job {job.id} had started, so the latest edit does not apply to it."
    return [Notify(pod, "EditTooLate", message) for pod in team]


def place(seen: Observed, floor: Floor, team: Sequence[Pod], job: Job, now: float) -> list[Action]:
    """Start a group on its job."""
    boarding = Boarding(seen, floor, job, now)
    seating = seat(roles_of(team), job, lambda name, pods: not boarding.objection(name, pods))
    if seating is None:
        return give_back(team, job, "the pods have changed, and no longer fit it")
    order = ((name, pod) for name, pods in seating for pod in pods)
    seats = [(pod, Seat(name, rank)) for rank, (name, pod) in enumerate(order)]
    actions = boarding.board(seats, lambda reasons: boarding.give_back(team, reasons))
    return [*_late_edits(seen, team, job), *actions] if isinstance(actions[0], Bind) else actions
