"""The contract of a back end: the workload manager, such as Slurm, that allocates nodes to pods.

This is all that the scheduler and the reconcilers know of one. `bridge/backends.py` lists the back
ends, and `tests/contract/` holds each of them to what the docstrings here say.

Every back end translates to and from Slurm's words, on which these decisions depend:

- `Job.state` is "CANCELLED", with no `shares`, for a job that a person cancelled while it was
  pending. That deletes its pods. Other end states, such as "TIMEOUT", only choose the message.
- `Job.reason` is empty, "Resources" or "Priority" while a job waits only for nodes.
- `Request.priority` is 0 for a job that must be held. `gres`, `constraints` and `licenses` are
  written as for sbatch; refuse a request that has one which you cannot honour.
- `Request.excluded` should be honoured. A job that starts there anyway is released again.
"""

from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from bridge.model.backend_nodes import BackendNodes
from bridge.model.job import Job, JobMeta, Request, UnreadableJob
from bridge.model.job_progress import JobProgress
from bridge.model.limits import Limits
from bridge.model.native_job import NativeJobs
from bridge.model.outcome import Outcome
from bridge.model.resources import Size
from bridge.model.wording import Wording

UpdateResult = Literal["done", "too late", "impossible"]
RequestHook = Callable[[Request, JobMeta], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class BridgeIdentity:
    """Whose jobs, nodes and drains a back end treats as ours. It leaves all others alone."""

    instance: str
    kubernetes_cluster: str  # the UID of the namespace kube-system
    # A secret that outlasts the process, for signing what a job's user can write too.
    signing_key: bytes | None = field(default=None, repr=False)
    clusters: tuple[str, ...] = ()  # the names of all that the bridge serves, if they have names


class Backend(Protocol):
    """The jobs of one bridge in one cluster, for one term as leader.

    A job runs nothing. It holds its nodes until we release it or the cluster ends it. It is ours
    if it has our identity and its JobMeta in a record that ordinary users cannot forge. A cluster
    may reuse an id, so a job is identified by its `cluster`, `id` and `meta.nonce` together, and no
    member may act on another job that has taken the id.

    The members that are not coroutines answer from a cache. They do no I/O, never raise, and are
    cheap enough to call for every pod. Only a positive answer from the cluster changes the cache:
    an error, an empty reply or a stale list never ends or removes a job.

    The coroutines may run concurrently, and bring the cache up to date before they return. They
    raise only BackendError: NotSentError if nothing was done, RefusedError if the cluster said no,
    and OutcomeUnknownError if it may have acted.
    """

    @property
    def cluster(self) -> str:
        """The cluster's name in the settings, or DEFAULT_CLUSTER. Each of its jobs carries it."""

    @property
    def wording(self) -> Wording:
        """What messages call it and its jobs."""

    @property
    def nodes(self) -> BackendNodes:
        """The cluster's nodes, partitions and capabilities."""

    # Contact with the cluster

    async def run(self) -> None:
        """Keep the cache up to date until cancelled, and reconnect after any outage.

        It first finds the live jobs that an earlier process with our identity has left. While
        nothing changes it writes nothing. Cancelling it leaves every job as it is.
        """

    async def wait_for_first_contact(self) -> None:
        """Return once `run` has either filled the cache or failed to; `outage` tells which."""

    @property
    def outage(self) -> str | None:
        """Why the cluster cannot be used now, as a phrase for people. It is set at the start.

        None means that the cache has been filled, `nodes.inventory` included, and is kept current.
        """

    @property
    def answered_at(self) -> float:
        """A monotonic time at which the cluster last answered, which it does every second or so.

        This shows a cluster that hangs long before a call times out and sets `outage`.
        """

    def on_cluster(self, listener: Callable[[], None]) -> None:
        """Call `listener` after each change of `outage` or `nodes.inventory`."""

    # The cache of jobs

    def jobs(self, group: str) -> Sequence[Job]:
        """Our jobs whose `meta.group` is this, in any order.

        A job that ends stays, as ENDED, for as long as the cluster lists it. One that had ended
        before `run` began may be missing until `read_job` asks for it.
        """

    @property
    def all_jobs(self) -> Collection[Job]:
        """The jobs of every group."""

    @property
    def unreadable_jobs(self) -> Collection[UnreadableJob]:
        """Jobs whose record names us as the owner, but is of a later version or is damaged.

        They are not in `jobs` or `all_jobs`, and nothing is done to them.
        """

    def unreadable_job(self, job_id: int) -> UnreadableJob | None:
        """One of the `unreadable_jobs`, or a job whose record is too damaged to name any owner.

        The second kind counts as ours only for a pod whose own record has this id.
        """

    def live_unreadable_job(self, group: str) -> UnreadableJob | None:
        """Any live one of the `unreadable_jobs` that is this group's."""

    def on_group(self, listener: Callable[[str], None]) -> None:
        """Call `listener` with a group's key after one of its jobs has come, changed or gone."""

    @property
    def usage(self) -> Mapping[str, Size]:
        """The sum of the `shares` of our live jobs, unreadable ones included, by node.

        A node on which they hold nothing has no entry.
        """

    def demand(self, partition: str) -> Size:
        """The sum of `meta.demand` over the requests in flight and the jobs that `waits_for_nodes`.

        It counts those that may run in this partition, or in any of a comma list.
        """

    def others_wait_for(self, job: Job) -> bool:
        """Does a pending job, native or ours, wait for nodes in a partition of this job's nodes?

        One that waits on a hold, a dependency or a limit does not count. One that has not been
        read yet does. A call may start reads in the background, within a fixed budget, so a
        caller asks again about once a second.
        """

    @property
    def records(self) -> int:
        """How many of the job records that the cluster keeps are for our pods.

        Ended jobs count, and so do refused requests that leave a record. A cluster holds only so
        many, and the reconciler keeps this below `maxJobRecords`.
        """

    @property
    def foreign_records(self) -> int:
        """Likewise for the jobs that stand for other schedulers' pods, which `records` leaves out.

        Their group's key begins with FOREIGN.
        """

    # Creating, changing and ending jobs

    async def request(self, request: Request, meta: JobMeta) -> None:
        """Create one job, and store `meta` with it. On return it is in `jobs`, in any phase.

        After NotSentError or RefusedError no live job is left. An option that the cluster cannot
        honour is refused, never dropped. After OutcomeUnknownError the job may exist: the back end
        must then look for it, and never send the request again by itself. See `searched_at`.
        It raises NotSentError if the group has a live job among the `unreadable_jobs`.
        """

    def before_request(self, hook: RequestHook) -> None:
        """Have each `request` await `hook` before it sends anything. The hook may call `request`.

        The request already counts in `demand` while the hook runs.
        """

    @property
    def searched_at(self) -> float:
        """A monotonic time that keeps advancing while there is no outage.

        If a request of unknown outcome had made its job by this time, that job is in `jobs`.
        """

    def sweep_soon(self) -> None:
        """Look soon for live jobs of ours that the cache lacks, as a former leader may make."""

    async def update(self, job: Job, request: Request) -> UpdateResult:
        """Make a pending job match `request`, and keep its place in the queue.

        "done": it is changed, and its `meta.spec` is now `request.spec`.
        "too late": it has started, ended or gone, and the change was not made in full.
        "impossible": only a new job will do. This one may be half changed, so the caller must
        release it. A back end that cannot change jobs always answers so.
        """

    async def set_time_limit(self, job: Job, minutes: int) -> None:
        """Give a running job this time limit, counted from its start, or none for 0.

        The cluster may hold it to none of its `limits`, so the caller checks those first.
        Raises MaintenanceError, or NotSentError if its limit is no longer the one in `job`.
        A job that has ended or gone is no error.
        """

    async def shrink(self, job: Job, nodes: Collection[str]) -> None:
        """Take these nodes out of a running job, and have the cluster use them at once.

        The job keeps its identity, its end time and its share of each other node. A node stays if
        it is not `removable`, or cannot go now without harm to itself or to another job; `jobs`
        then shows which have gone. If the cache already shows that none can, it does no I/O, so
        the caller may ask again every few seconds. After an error, any of them may have gone.
        """

    async def record_outcome(self, job: Job, outcome: Outcome) -> None:
        """Store how a job's pods ended, as far as the cluster can. It raises nothing.

        It comes just before the release of a live job, which it delays by a few seconds at most.
        For a job that the cluster has ended, it comes once the pods have stopped.
        """

    async def release(self, job: Job, exit_code: int | None = None) -> None:
        """End a job, pending or running, and have the cluster use its nodes at once.

        `exit_code` is its pods' result, if they have one, for a cluster that can end a job with it.
        On return the job is no longer live in `jobs`. One that has ended or gone is no error.
        """

    def wake(self) -> None:
        """Have the cluster try its queue soon, since the pods of a job that it ended have stopped.

        A cluster that needs no such prompt ignores it.
        """

    # Direct questions

    async def read_job(self, job_id: int) -> Job | None:
        """Ask the cluster for the job with this id, and set its `read_at`.

        None is a positive answer: no job of ours has the id. The caller compares the nonce. For one
        whose record it cannot read, as `unreadable_job` then shows, it raises UnreadableError.
        """

    async def refresh(self) -> None:
        """Return once no job that had ended before the call is still live in the cache."""

    async def final_state(self, job_id: int, nonce: str) -> str | None:
        """The state in which this very job ended, such as TIMEOUT, from the cluster's accounting.

        None if the accounting has no such ending yet, or the cluster keeps none. If the accounting
        does not answer, it raises.
        """

    def native_jobs(self) -> NativeJobs:
        """A new follower of the jobs that are no bridge's. It costs nothing until it is used."""

    async def native_progress(self, job_id: int, earlier: JobProgress | None) -> JobProgress:
        """How far a job that is not ours has got, for a submitted job that depends on it.

        `earlier` is the last answer, if any. Where the cluster cannot tell, and never will, the
        answer's `unknown` says why.
        """

    async def limits(self, users: Collection[str]) -> Limits:
        """Those that the jobs of these users are held to. An empty name is the bridge's own."""

    # Taking over from another bridge

    async def adoptable_jobs(self) -> list[tuple[Job, list[str]]]:
        """The live jobs of SchedMD's slurm-bridge, each with its pods.

        A pod is namespace/name, or namespace/name/UID where that bridge has recorded the UID.
        Of each `meta` only the nonce counts. It begins with ADOPTED, and is the same on every call.
        A back end that has no such predecessor returns none.
        """

    async def adopt(self, job: Job) -> None:
        """Make one of those ours, with the `meta` that the caller has filled in."""


class BackendFactory(Protocol):
    """The connection to one cluster. It lasts as long as the process, on a standby too."""

    def new_backend(self, identity: BridgeIdentity) -> Backend:
        """A back end with an empty cache. Nothing is sent until it runs."""

    def write_only_if(self, allowed: Callable[[], bool]) -> None:
        """Make each write raise NotSentError unless `allowed` holds just before it is sent."""

    async def partitions(self) -> frozenset[str] | None:
        """The names of all partitions, for the webhook. None if they cannot be had within 2 s."""

    async def close(self) -> None:
        """Close the connection. Every job stays as it is."""
