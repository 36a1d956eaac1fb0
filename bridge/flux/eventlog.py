"""A job's state, from the events of its eventlog (RFC 21). Pure."""

from dataclasses import dataclass, field, replace

from bridge.flux import wire
from bridge.model.job import Job, JobMeta, Phase, ResourceIds
from bridge.model.limits import Charge
from bridge.model.resources import Size
from bridge.model.text import printable, shortened

DEFAULT_QUEUE = "default"  # our name for the one queue of an instance that has no named ones

_STATES = {
    "cancel": "CANCELLED",
    "timeout": "TIMEOUT",
    "preempt": "PREEMPTED",
    "node-failure": "NODE_FAIL",
}
_RESULTS = {1: "COMPLETED", 2: "FAILED", 4: "CANCELLED", 8: "TIMEOUT"}  # of job-list
_MAX_NOTE = 200
_NEVER = 2**63 // 10**9  # Fluxion's expiration of a job with no limit, where sched-simple's is 0
# How the executor's note begins when it cannot take a job up again, as after each crash.
_NOT_REATTACHED = ("failed to create guest ns", "job is not recoverable", "reattach")


def _text(value: object) -> str:
    """A user can write an exception's type and its note."""
    return printable(shortened(str(value), _MAX_NOTE))


def state_of_result(result: int) -> str:
    return _RESULTS.get(result, "FAILED")


def end_time(expiration: float) -> int | None:
    return int(expiration) if 0 < expiration < _NEVER else None


@dataclass(slots=True)
class FluxJob:
    id: int
    record: str = ""
    queue: str = DEFAULT_QUEUE
    is_test: bool = False  # the test executor runs it
    user: int = -1
    is_held: bool = False
    is_queued: bool = False  # it has passed its dependencies, and has a priority
    dependencies: frozenset[str] = frozenset()
    why_pending: str = ""
    expected_start: int | None = None
    hosts: list[wire.Host] = field(default_factory=list)
    allocated_at: int | None = None
    expiration: int | None = None
    has_started: bool = False
    will_start: bool = False  # nothing can delay or refuse its start, so its nodes are usable
    prologs: int = 0
    ending: str = ""  # in Slurm's words
    note: str = ""
    dropped_by: int | None = None  # the user who ended it as one that a restart has lost
    is_freed: bool = False
    is_clean: bool = False

    @property
    def waits_for_nodes(self) -> bool:
        return self.is_queued and not (self.is_held or self.hosts or self.ending)

    @property
    def runs(self) -> bool:
        return self.has_started or self.will_start

    def describe(self, jobspec: wire.Jobspec) -> None:
        self.record = jobspec.record if isinstance(jobspec.record, str) else ""
        self.queue = jobspec.queue if isinstance(jobspec.queue, str) else DEFAULT_QUEUE
        self.is_test = jobspec.test is not None

    def allocate(self, resources: wire.R) -> None:
        """Raises ValueError."""
        self.hosts, self.expiration = resources.hosts(), end_time(resources.execution.expiration)
        # The duration counts from this, which is a moment before the event.
        self.allocated_at = int(resources.execution.starttime) or self.allocated_at

    def apply(self, event: wire.Event) -> None:  # noqa: C901
        match event.name, event.context:
            case "submit", {"userid": int(user), "urgency": urgency}:
                self.user, self.is_held = user, urgency == 0
            case "urgency", {"urgency": urgency}:
                self.is_held = urgency == 0
            case "priority", _:
                self.is_queued = True
            case "dependency-add", {"description": str(text)}:
                self.dependencies |= {text}
            case "dependency-remove", {"description": str(text)}:
                self.dependencies -= {text}
            case "jobspec-update", {"attributes.system.queue": str(queue)}:
                self.queue = queue
            case "annotations", {"annotations": {"sched": dict(sched)}}:
                estimate = sched.get("t_estimate")
                self.why_pending = _text(sched.get("reason_pending") or "")
                self.expected_start = int(estimate) if isinstance(estimate, int | float) else None
            case "alloc", _:
                self.allocated_at = int(event.timestamp)
            case "resource-update", {"expiration": int(end) | float(end)}:
                self.expiration = end_time(end)
            case (("prolog-start" | "prolog-finish"), _):
                self.prologs += 1 if event.name == "prolog-start" else -1
            case "start", _:
                self.has_started = True
            case _:
                self._apply_ending(event)

    def _apply_ending(self, event: wire.Event) -> None:
        match event.name, event.context:
            case "exception", {"severity": 0, "type": kind} if not self.ending:
                self.ending = _STATES.get(str(kind), "FAILED")
                named = "" if self.ending != "FAILED" else kind
                self.note = _text(
                    ": ".join(map(str, filter(None, (named, event.context.get("note")))))
                )
                note = str(event.context.get("note"))
                had_nodes = self.allocated_at is not None  # its pods may be bound before its start
                if kind == "exec" and had_nodes and note.startswith(_NOT_REATTACHED):
                    self.dropped_by = event.context.get("userid")
            case "finish", {"status": status}:
                self.ending = self.ending or ("FAILED" if status else "COMPLETED")
            case "free", _:
                self.is_freed = True
            case (("clean" | "invalidate"), _):
                self.ending, self.is_freed, self.is_clean = self.ending or "FAILED", True, True

    def shares(self) -> dict[str, Size]:
        """Flux counts no memory."""
        return {host.name: Size(len(host.cores), 0, len(host.gpus)) for host in self.hosts}


def _reason(job: FluxJob) -> tuple[str, str]:
    if job.is_held:
        return "JobHeldUser", "urgency 0"
    if job.dependencies:  # flux-accounting holds a job for a limit in this way
        return "Dependency", _text(", ".join(sorted(job.dependencies)))
    return ("Resources", job.why_pending) if job.is_queued else ("", "")


def _minutes(job: FluxJob) -> int | None:
    if job.allocated_at is None:
        return None
    return max(1, round((job.expiration - job.allocated_at) / 60)) if job.expiration else 0


def to_job(job: FluxJob, meta: JobMeta, cluster: str) -> Job:
    """Each slot has the memory that was asked for, which the request has paid for in cores."""
    phase = Phase.RUNNING if job.runs else Phase.STARTING if job.hosts else Phase.PENDING
    phase, asked = Phase.ENDED if job.ending else phase, meta.components[0]
    reason, detail = _reason(job) if phase is Phase.PENDING else ("", "")
    total = sum(len(host.cores) for host in job.hosts)

    def with_memory(share: Size) -> Size:
        if meta.sharing == "node":  # to the reconcilers, no memory then means all of it
            return share
        slots = -(-share.cpus * asked.members // total) if asked.packed else 1
        return replace(share, memory_mib=asked.size.memory_mib * slots)

    return Job(
        cluster=cluster,
        backend="flux",
        id=job.id,
        meta=meta,
        phase=phase,
        state=job.ending or ("PENDING" if phase is Phase.PENDING else "RUNNING"),
        reason=reason,
        detail=detail,
        note=job.note,
        partition=job.queue,
        shares={name: with_memory(share) for name, share in job.shares().items()},
        resource_ids={
            host.name: ResourceIds(host.cores, frozenset(("gpu", each) for each in host.gpus))
            for host in job.hosts
        },
        expected_start=job.expected_start if phase is Phase.PENDING else None,
        start_time=job.allocated_at,
        end_time=job.expiration,
        time_limit=_minutes(job),
        charge=Charge(str(meta.spec.get("user") or job.user)),
    )
