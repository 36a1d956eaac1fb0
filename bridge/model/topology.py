"""Pods that are to run in one topology domain, such as a rack or a zone."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from bridge.formats.job_spec import JobSpec, decode_domains, split_spec
from bridge.model.inventory import Machine
from bridge.model.job import Job, Phase, Request
from bridge.model.resources import Size

Domain = tuple[str, str]  # the nodes that have this label, as its key and value
NODES = "*"  # in place of a label's key, for a domain that is a list of nodes

# Slurm's reasons for a pending job that might start on other nodes.
_LACKS_NODES = ("BadConstraints", "NodeDown", "ReqNodeNotAvail", "Reservation")


@dataclass(frozen=True, slots=True)
class PodSet:
    """Names the members of a gang that share one domain."""

    name: str
    key: str  # of the node label
    required: bool
    of_group: bool = False  # the PodGroup that `name` names asks for it, and not an annotation


@dataclass(frozen=True, slots=True, kw_only=True)
class DomainState:
    """What the choice of a group's domains depends on, apart from its pods and the nodes."""

    # Of each usable node, what no job holds and no other gang is about to take:
    free: Mapping[str, Size] = field(default_factory=dict)
    queued: Mapping[Domain, int] = field(default_factory=dict)  # how many gangs wait for each
    running: Mapping[PodSet, str] = field(default_factory=dict)  # where members already run
    # Those in which Slurm refused the job, or did not start it though there seemed to be room:
    failed: frozenset[Domain] = frozenset()
    was_refused: bool = False
    is_new: bool = False  # the job has only just got its domains
    may_move: bool = False


NO_DOMAIN_STATE = DomainState()


def domains_of(spec: JobSpec) -> list[dict[str, str]]:
    """The labels of the nodes that each component of a job is confined to."""
    return [decode_domains(str(each.get("domains", ""))) for each in split_spec(spec)]


def list_domain(names: Iterable[str]) -> Domain:
    return NODES, "+".join(sorted(names))


def nodes_in(value: str) -> list[str]:
    return value.split("+") if value else []


def nodes_of(spec: JobSpec) -> list[str]:
    """The nodes that were chosen for a job, if any were."""
    return nodes_in(domains_of(spec)[0].get(NODES, ""))


def could_start_elsewhere(job: Job) -> bool:
    """No hold or limit keeps it back."""
    return job.waits_for_nodes or (job.phase is Phase.PENDING and job.reason in _LACKS_NODES)


def by_feature(request: Request, machines: Mapping[str, Machine]) -> Iterator[Request]:
    """The plain requests that Slurm chooses between: one for each feature that it is offered."""
    for feature in request.one_of or request.prefer:
        others = (name for name, machine in machines.items() if feature not in machine.features)
        yield replace(request, one_of=(), prefer=(), excluded=(*request.excluded, *others))
