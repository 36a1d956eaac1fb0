"""Keeps each of a gang's pod sets in one topology domain.

Where node features stand for the domains, Slurm is offered them all and picks one. Elsewhere the
job excludes all domains but one, and is moved while it is pending if another frees first.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from bridge.model.job import Job
from bridge.model.reasons.base import Rejection
from bridge.model.reasons.unschedulable import Unschedulable
from bridge.model.topology import Domain, PodSet, could_start_elsewhere, domains_of
from bridge.placement.cluster import ClusterSnapshot
from bridge.placement.domain_search import Choice, DomainSearch, Option
from bridge.placement.domains import commonest_domain, domain_of, outside
from bridge.placement.features import MAX_ALTERNATIVES, features_for
from bridge.placement.layout import Layout, form_of


@dataclass(frozen=True)
class Placement:
    layout: Layout
    domains: tuple[tuple[Domain, ...], ...] = ()  # those that each component is confined to
    one_of: tuple[str, ...] = ()  # features, of which all of the job's nodes must share one
    prefer: tuple[str, ...] = ()  # likewise, if that delays nothing


def place(search: DomainSearch, anywhere: Layout, job: Job | None) -> Placement | Unschedulable:
    """`anywhere` is the layout that ignores topology. `job` is the pending one, if there is one."""
    required = [each for each in search.pod_sets if each.required]
    preferred = [each for each in search.pod_sets if not each.required]
    option = _required(search, required, job) if required else Option({}, anywhere)
    if option is None:
        return search.diagnose(required)
    if not preferred:
        return _left_to_slurm(search, option) or _confined(search, option)
    best = _preferred(search, preferred, option, job) or option
    # With a preference that cannot be met, a job could not be allocated at once.
    unmet = job is None and best is option and search.has_room(option.layout)
    if unmet or search.state.was_refused:
        return _confined(search, option)
    return _left_to_slurm(search, option) or _confined(search, best)


def misplaced(
    cluster: ClusterSnapshot,
    members: Iterable[tuple[PodSet | None, str]],
    running: Mapping[PodSet, str],
) -> dict[str, tuple[PodSet, Rejection]]:
    """The nodes that break a required topology. It takes each member's pod set and node."""
    nodes: dict[PodSet, list[str]] = {}
    for pod_set, name in members:
        if pod_set and pod_set.required:
            nodes.setdefault(pod_set, []).append(name)
    found: dict[str, tuple[PodSet, Rejection]] = {}
    for pod_set, names in nodes.items():
        value = running.get(pod_set) or commonest_domain(cluster, names, pod_set.key)
        reasons = ((name, outside(cluster, name, pod_set.key, value)) for name in names)
        found |= {name: (pod_set, reason) for name, reason in reasons if reason}
    return found


def _stored(search: DomainSearch, pod_sets: Sequence[PodSet], job: Job) -> Choice | None:
    """The domains that the job has for these pod sets, if it has one for each."""
    components, choice = domains_of(job.meta.spec), {}
    for pod_set in pod_sets:
        at = min(search.pod_sets[pod_set][0], len(components) - 1)
        value = components[at].get(pod_set.key)
        if not value or search.state.running.get(pod_set, value) != value:
            return None
        choice[pod_set] = value
    return choice


def _required(search: DomainSearch, pod_sets: Sequence[PodSet], job: Job | None) -> Option | None:
    form, state = tuple(job.meta.components) if job else (), search.state
    stored = _stored(search, pod_sets, job) if job else None
    if job and stored and (current := search.option(stored, form)):
        if not search.is_up(current.layout):
            found = (search.find(pod_sets, form, needs_room=each) for each in (True, False))
            return next((each for each in found if each and search.is_up(each.layout)), current)
        has_failed = any((each.key, value) in state.failed for each, value in stored.items())
        stays = search.has_room(current.layout) and not has_failed
        if stays or not (state.may_move and could_start_elsewhere(job)):
            return current
        return search.find(pod_sets, form, needs_room=True) or current
    # Only a job that keeps its form keeps its place in the queue.
    options = (
        search.find(pod_sets, each, needs_room=needs_room, retries_failed=retries)
        for each in dict.fromkeys((form, ()))
        for retries in ((False, True) if state.failed else (False,))
        for needs_room in (True, False)
    )
    return next(filter(None, options), None)


def _preferred(
    search: DomainSearch, pod_sets: Sequence[PodSet], option: Option, job: Job | None
) -> Option | None:
    """Domains that are free now, until Slurm has once passed the job over.

    The job keeps the form that it would have without them, so that they can be dropped in place.
    """
    if job and (job.reason or not search.state.is_new):
        return None
    form = form_of(option.layout)
    if job is None:
        for pod_set in pod_sets:
            option = search.find([pod_set], form, beside=option.choice, needs_room=True) or option
        return option
    choice = dict(option.choice)
    for pod_set in pod_sets:
        choice |= _stored(search, [pod_set], job) or {}
    return search.option(choice, form)


def _left_to_slurm(search: DomainSearch, option: Option) -> Placement | None:
    """Slurm picks one feature for each component, and its backfill misreads a longer constraint."""
    (pod_set, *others), (part, *parts) = search.pod_sets, option.layout
    if others or parts or part.constraints:
        return None
    form, cluster = form_of(option.layout), search.planner.cluster
    values = search.holders(pod_set, form)
    if not 1 < len(values) <= MAX_ALTERNATIVES:
        return None
    options = {value: search.option({pod_set: value}, form) for value in values}
    plans = {value: each.layout[0] for value, each in options.items() if each}
    if len(plans) <= 1:
        return None
    if pod_set.required:
        part = replace(part, excluded=frozenset.intersection(*(p.excluded for p in plans.values())))
    partitions, machines = part.partition.split(","), cluster.inventory.machines.values()
    allowed = [m for m in machines if m.serves(partitions) and m.name not in part.excluded]
    domains = {
        value: [m for m in allowed if domain_of(cluster, m.name, pod_set.key) == value]
        for value in plans
    }
    if not (features := features_for(domains, allowed)):
        return None
    if pod_set.required:
        return Placement((part,), one_of=features)
    return Placement((part,), prefer=features)


def _confined(search: DomainSearch, option: Option) -> Placement:
    components: list[set[Domain]] = [set() for _ in option.layout]
    for pod_set, value in option.choice.items():
        for at in search.pod_sets[pod_set]:
            components[min(at, len(components) - 1)].add((pod_set.key, value))
    return Placement(option.layout, tuple(tuple(sorted(each)) for each in components))
