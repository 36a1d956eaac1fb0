"""Refuses the rules among a gang's own members that one Slurm job cannot express."""

from collections.abc import Iterator, Sequence

from bridge.model.errors import InvalidRequestError
from bridge.model.pod import Pod
from bridge.model.pod_rules import PodTerm
from bridge.model.selector import HOSTNAME

_MAX_RULES = 256  # a gang with more has too many roles as well


def _rules(pod: Pod) -> Iterator[tuple[PodTerm, str]]:
    needs = pod.needs
    yield from ((term, "a required podAffinity") for term in needs.pod_affinity)
    yield from (
        (each.term, "a topologySpreadConstraint with DoNotSchedule") for each in needs.spread
    )
    for term in needs.anti_affinity:
        if term.topology != HOSTNAME:
            yield term, f"a required podAntiAffinity whose topologyKey is not {HOSTNAME}"


def check_rules(members: Sequence[Pod]) -> None:
    """Raises InvalidRequestError. Rules that select only pods outside the gang are honoured."""
    owners: dict[tuple[PodTerm, str], set[str]] = {}
    for pod in members if len(members) > 1 else ():
        for rule in _rules(pod):
            owners.setdefault(rule, set()).add(pod.uid)
    for (term, what), uids in list(owners.items())[:_MAX_RULES]:
        if any(uids != {pod.uid} and term.matches(pod.namespace, pod.labels) for pod in members):
            raise InvalidRequestError(
                f"slurm-bridge cannot honour {what} that selects other pods of the same gang, "
                "since Slurm places a gang as a whole. Create the pods without it. For one pod on "
                "each node, use the annotation slurm-bridge/spread."
            )
