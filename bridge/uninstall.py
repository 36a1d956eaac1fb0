"""Releases all that an instance holds in its back ends and in Kubernetes."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence

from bridge.config import Settings
from bridge.formats.group_keys import pool_name
from bridge.formats.names import TAINT
from bridge.k8s import reads, webhooks, workloads
from bridge.k8s.api import Api, KubeError, NotFoundError, RejectedError
from bridge.k8s.cache import Cache
from bridge.k8s.lease import Lease
from bridge.k8s.signing_key import signing_key
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend, BackendFactory, BridgeIdentity
from bridge.model.cluster_status import shown_job, shown_waiting, statuses_of
from bridge.model.errors import BackendError, BridgeError, RefusedError
from bridge.model.job import Job, JobRef
from bridge.model.node import Node
from bridge.model.pod import Pod, Waiting
from bridge.model.policy import Policy
from bridge.model.reasons.waiting import BackendUnavailable
from bridge.model.text import counted
from bridge.model.wording import SLURM, speaking
from bridge.placement.node_clusters import claim_on
from bridge.reconcile.job_of_pod import unreadable_jobs_named_by
from bridge.reconcile.mirror.removal import removal_steps

_LEASE_SECONDS = 20
_READ_SECONDS = 300

Step = tuple[str, Callable[[], Awaitable[None]]]


def _is(ref: JobRef | None, job: Job) -> bool:
    """The record may be from before the job's cluster had its name."""
    return ref is not None and (ref.job_id, ref.nonce) == (job.id, job.meta.nonce)


class _Writer(Writer):
    async def forget(self, pod: Pod, job: Job) -> None:
        """Or a bridge that starts again would take the job's cancel for a person's."""
        if not job.cluster:
            await self.set_status(pod, JobRef.of(job, "returned"), pod.waiting)
            return
        kept = tuple(each for each in pod.clusters if not _is(each.job_ref, job))
        shown = shown_job(kept) if _is(pod.job_ref, job) else pod.job_ref
        waiting = shown_waiting(kept) or Waiting.of(BackendUnavailable("the bridge is stopped"))
        await self._set_status(pod, shown, waiting, kept)

    async def untaint(self, node: Node) -> None:
        node = self._cache.nodes.get(node.uid) or node
        await self.set_taints(node, [t for t in node.taints if t.key != TAINT], None)
        await self.report(node, {})


class _Remover:
    """For one cluster."""

    def __init__(self, backend: Backend, writer: _Writer, cache: Cache) -> None:
        self._backend = backend
        self._cache = cache
        self._writer = writer

    def unreadable(self) -> list[str]:
        """To delete their nodes would end these jobs, and to leave them would leak them."""
        named = unreadable_jobs_named_by(self._cache.pods.all, self._backend)
        whys = {job.id: job.why for job in (*self._backend.unreadable_jobs, *named) if job.live}
        wording = self._backend.wording
        record = f"The {'admin_comment' if wording is SLURM else 'record'} of {wording.name} job"
        return [f"{record} {wording.job_id(each)} {whys[each]}." for each in sorted(whys)]

    async def _cancel(self, job: Job) -> None:
        for pod in [each for each in self._cache.pods.all if each.unbound]:
            if any(_is(each.job_ref, job) for each in statuses_of(pod).values()):
                with speaking(self._backend.wording):
                    await self._writer.forget(pod, job)
        await self._backend.release(job)

    def steps(self) -> Iterator[Step]:
        nodes, wording = self._backend.nodes, self._backend.wording
        for job in sorted(self._backend.all_jobs, key=lambda job: job.id):
            if job.live:
                of_pool = f" of the pool {pool}" if (pool := pool_name(job.meta.group)) else ""
                action = f"cancel {wording.name} job {wording.job_id(job.id)}{of_pool}"
                yield action, functools.partial(self._cancel, job)
        for name, machine in sorted(nodes.inventory.machines.items() if nodes.inventory else ()):
            if machine.ours:
                yield f"delete {name} from {wording.name}", functools.partial(nodes.delete, name)
            elif (status := nodes.status(name)) and status.our_cause:
                yield (
                    f"undrain {name} in {wording.name}",
                    functools.partial(nodes.drain, name, None),
                )


class _Site:
    """Which nodes and pods are of which cluster. `backends` are those that have answered."""

    def __init__(self, policy: Policy, backends: Mapping[str, Backend], cache: Cache) -> None:
        self._instance, self._backends, self._cache = policy.instance, backends, cache
        inventories = {
            n: backends[n].nodes.inventory if n in backends else None for n in policy.clusters
        }
        self._clusters = {  # by the node's name
            node.name: node.tainted_for
            if node.tainted_for in inventories or not inventories
            else claim_on(node, inventories).cluster
            for node in cache.nodes.all
        }

    def tainted(self, clusters: Collection[str] | None) -> list[Node]:
        """With no `clusters`, also those that are in none."""
        ours = (node for node in self._cache.nodes.all if node.tainted_by == self._instance)
        found = (
            node for node in ours if clusters is None or self._clusters.get(node.name) in clusters
        )
        return sorted(found, key=lambda node: node.name)

    def running(self, clusters: Collection[str] | None) -> list[str]:
        """A pod whose record names no cluster is known by its node, or by its job's nonce."""
        nonces = {job.meta.nonce for each in self._backends.values() for job in each.all_jobs}

        def is_affected(pod: Pod) -> bool:
            if clusters is None or self._clusters.get(pod.node or "") in clusters:
                return True
            ref = pod.job_ref
            return ref is not None and (ref.cluster in clusters or ref.nonce in nonces)

        placed = (pod for pod in self._cache.pods.all if pod.node and not pod.stopped)
        ours = (pod for pod in placed if pod.job_ref or pod.unreadable_record)
        return sorted(pod.path for pod in ours if is_affected(pod))


def _prefix(cluster: str) -> str:
    return f"{cluster}: " if cluster else ""


async def _take(
    steps: Iterable[Step], cluster: str, say: Callable[[str], None], *, dry_run: bool
) -> list[str]:
    """Returns what has failed. One of several clusters is left once it stops answering."""
    failures, prefix = [], _prefix(cluster)
    for action, step in steps:
        say(prefix + (f"Would {action}" if dry_run else action[0].upper() + action[1:]))
        try:
            if not dry_run:
                await step()
        except BridgeError as error:
            failures.append(f"{prefix}Cannot {action}: {error}.")
            if cluster and isinstance(error, BackendError) and not isinstance(error, RefusedError):
                break
    return failures


async def _webhook_steps(settings: Settings, api: Api) -> tuple[list[Step], list[str]]:
    """With no bridge to answer, some of the rules refuse every pod. Also returns any failures."""
    steps: list[Step] = []
    failures = []
    for kind in ("mutating", "validating"):
        configuration = webhooks.Configuration(api, kind, settings.webhook_name)
        what = f"the {kind} rules of the webhook {settings.webhook_name}"
        try:
            await configuration.read()
        except KubeError as error:
            # With no webhook, the role has no right to it.
            unused = isinstance(error, RejectedError) and not settings.webhook
            if not (unused or isinstance(error, NotFoundError)):
                failures.append(f"Cannot read {what}: {error}.")
        if any(map(configuration.concerns, settings.scheduler_name)):
            steps.append((f"remove {what}", configuration.clear))
    return steps, failures


async def _name_workloads(
    policy: Policy, api: Api, cache: Cache, say: Callable[[str], None]
) -> None:
    pods = (pod for pod in cache.pods.all if pod.unbound)
    found, errors = await workloads.asking_for(api, policy.scheduler_names, pods)
    if found:
        say("These still ask for this scheduler. Delete them, or remove `schedulerName`:")
    for line in sorted(f"  {ref.kind.name} {ref.namespace}/{ref.name}" for ref in found):
        say(line)
    for kind, error in errors.items():
        say(f"Cannot tell whether a {kind.name} asks for this scheduler: {error}.")


async def _remove(
    settings: Settings,
    backends: Mapping[str, Backend],
    api: Api,
    cache: Cache,
    say: Callable[[str], None],
    *,
    mirror: list[Step],
    everything: bool,
    dry_run: bool,
) -> None:
    policy = settings.policy
    down = [
        f"{_prefix(name)}Cannot use {each.wording.name}: {each.outage}."
        for name, each in backends.items()
        if each.outage
    ]
    if not (up := {name: each for name, each in backends.items() if not each.outage}):
        raise BridgeError("\n".join(down))
    site, writer = _Site(policy, up, cache), _Writer(api, cache)
    removers = {name: _Remover(each, writer, cache) for name, each in up.items()}
    if unreadable := [
        _prefix(name) + text for name, each in removers.items() for text in each.unreadable()
    ]:
        fix = "Run `uninstall` of the release that wrote it, or cancel the job and run this again."
        raise BridgeError("\n".join([*unreadable[:10], fix]))
    running = site.running(None if everything else backends)
    kinds = " or ".join(dict.fromkeys(each.wording.name for each in backends.values()))
    refusal = (
        f"{counted(len(running), 'pod')} would be left running with no {kinds} job: "
        f"{', '.join(running[:10])}. Let them end, or delete them, and run this again."
    )
    if everything:
        await _name_workloads(policy, api, cache, say)
    if running and not dry_run:
        raise BridgeError(refusal)

    def untaints(nodes: Iterable[Node]) -> list[Step]:
        return [(f"untaint {node.name}", functools.partial(writer.untaint, node)) for node in nodes]

    plan = [
        (name, [*each.steps(), *untaints(site.tainted([name]))]) for name, each in removers.items()
    ]
    if everything and not down:
        in_clusters = {node.name for node in site.tainted(up)}
        plan.append(("", untaints(n for n in site.tainted(None) if n.name not in in_clusters)))
    plan.append(("", mirror))
    of_webhook, unread = await _webhook_steps(settings, api) if everything else ([], [])
    plan.insert(0, ("", of_webhook))
    failures = down + unread
    for name, steps in plan:  # in turn, since two clusters' steps may write to one pod
        failures += await _take(steps, name, say, dry_run=dry_run)
    if not (failures or any(steps for _, steps in plan)):
        say("Nothing is left to remove.")
    if failures or running:
        raise BridgeError("\n".join([*failures, "Run this again."]) if failures else refusal)


async def uninstall(
    settings: Settings,
    api: Api,
    factories: Mapping[str, BackendFactory],
    say: Callable[[str], None],
    *,
    only: Sequence[str] = (),
    dry_run: bool,
) -> None:
    """`only` names clusters; by default, all are cleared. Raises BridgeError."""
    policy = settings.policy
    cluster_id = await reads.cluster_id(api)
    lease = Lease(api, settings.lease_namespace, policy.instance)
    elects = settings.leader_election and not dry_run
    elects = elects and not await reads.namespace_is_gone(api, settings.lease_namespace)
    cache = Cache(api, policy.scheduler_names, policy.gres)
    tasks = []
    try:
        if elects:
            try:
                async with asyncio.timeout(_LEASE_SECONDS):
                    await lease.acquire()
            except TimeoutError:
                running = f"The bridge is running, as {lease.holder}. Stop every replica first."
                raise BridgeError(lease.error or running) from None
            tasks.append(asyncio.create_task(lease.keep(lambda: None)))
        key = None
        if not dry_run:  # with it, the back end cancels any job that a crash left with no record
            with contextlib.suppress(RejectedError):
                key = await signing_key(
                    api, settings.lease_namespace, policy.instance, create=False
                )
        for factory in factories.values() if dry_run else ():
            factory.write_only_if(lambda: False)  # or Flux's would start the jobs that have nodes
        identity = BridgeIdentity(policy.instance, cluster_id, key, policy.clusters)
        backends = {name: factories[name].new_backend(identity) for name in only or factories}
        tasks.append(asyncio.create_task(cache.run()))
        tasks += [asyncio.create_task(each.run()) for each in backends.values()]
        try:
            async with asyncio.timeout(_READ_SECONDS):
                await cache.synced()
                for backend in backends.values():  # they have all been trying at once
                    await backend.wait_for_first_contact()
        except TimeoutError:
            outages = [each.outage for each in backends.values()]
            if cache.error or all(outages):
                raise BridgeError(
                    f"Cannot read the cluster: {cache.error or outages[0]}."
                ) from None
        mirror = await removal_steps(api, policy.instance, only, is_on=bool(settings.mirror))
        await _remove(
            settings, backends, api, cache, say, mirror=mirror, everything=not only, dry_run=dry_run
        )
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if elects:
            await lease.release()
