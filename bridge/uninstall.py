"""Releases all that an instance holds in Slurm and in Kubernetes."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterator

from bridge.config import Settings
from bridge.formats.group_keys import pool_name
from bridge.formats.names import TAINT
from bridge.k8s import reads
from bridge.k8s.api import Api, RejectedError
from bridge.k8s.cache import Cache
from bridge.k8s.lease import Lease
from bridge.k8s.signing_key import signing_key
from bridge.k8s.writes import Writer
from bridge.model.backend import Backend, BackendFactory, BridgeIdentity
from bridge.model.errors import BridgeError
from bridge.model.job import Job, JobRef
from bridge.model.node import Node
from bridge.model.text import counted
from bridge.reconcile.job_of_pod import unreadable_jobs_named_by

_LEASE_SECONDS = 20
_READ_SECONDS = 300

Step = tuple[str, Callable[[], Awaitable[None]]]


class _Remover:
    def __init__(self, instance: str, backend: Backend, api: Api, cache: Cache) -> None:
        self._instance = instance
        self._backend = backend
        self._cache = cache
        self._writer = Writer(api, cache)

    def running(self) -> list[str]:
        placed = (pod for pod in self._cache.pods.all if pod.node and not pod.stopped)
        return sorted(pod.path for pod in placed if pod.job_ref or pod.unreadable_record)

    def unreadable(self) -> list[str]:
        """To delete their nodes would end these jobs, and to leave them would leak them."""
        named = unreadable_jobs_named_by(self._cache.pods.all, self._backend)
        whys = {job.id: job.why for job in (*self._backend.unreadable_jobs, *named) if job.live}
        return [f"The admin_comment of Slurm job {each} {whys[each]}." for each in sorted(whys)]

    async def _cancel(self, job: Job) -> None:
        # Or a bridge that is installed again would take the cancel for a person's.
        for pod in [p for p in self._cache.pods.all if p.job_ref and p.job_ref.refers_to(job)]:
            if pod.unbound:
                await self._writer.set_status(pod, JobRef.of(job, "returned"), pod.waiting)
        await self._backend.release(job)

    async def _untaint(self, node: Node) -> None:
        node = self._cache.nodes.get(node.uid) or node
        await self._writer.set_taints(node, [t for t in node.taints if t.key != TAINT], None)
        await self._writer.report(node, {})

    def steps(self) -> Iterator[Step]:
        nodes = self._backend.nodes
        for job in sorted(self._backend.all_jobs, key=lambda job: job.id):
            if job.live:
                of_pool = f" of the pool {pool}" if (pool := pool_name(job.meta.group)) else ""
                yield f"cancel Slurm job {job.id}{of_pool}", functools.partial(self._cancel, job)
        for name, machine in sorted(nodes.inventory.machines.items() if nodes.inventory else ()):
            if machine.ours:
                yield f"delete {name} from Slurm", functools.partial(nodes.delete, name)
            elif (status := nodes.status(name)) and status.our_cause:
                yield f"undrain {name} in Slurm", functools.partial(nodes.drain, name, None)
        for node in sorted(self._cache.nodes.all, key=lambda node: node.name):
            if node.tainted_by == self._instance:
                yield f"untaint {node.name}", functools.partial(self._untaint, node)


async def _remove(remover: _Remover, say: Callable[[str], None], *, dry_run: bool) -> None:
    if unreadable := remover.unreadable():
        fix = "Run `uninstall` of the release that wrote it, or cancel the job and run this again."
        raise BridgeError("\n".join([*unreadable[:10], fix]))
    failures, running = [], remover.running()
    refusal = (
        f"{counted(len(running), 'pod')} would be left running with no Slurm job: "
        f"{', '.join(running[:10])}. Let them end, or delete them, and run this again."
    )
    if running and not dry_run:
        raise BridgeError(refusal)
    steps = list(remover.steps())
    for action, step in steps:
        say(f"Would {action}" if dry_run else action[0].upper() + action[1:])
        try:
            if not dry_run:
                await step()
        except BridgeError as error:
            failures.append(f"Cannot {action}: {error}.")
    if not steps:
        say("Nothing is left to remove.")
    if failures or running:
        raise BridgeError("\n".join([*failures, "Run this again."]) if failures else refusal)


async def uninstall(
    settings: Settings,
    api: Api,
    factory: BackendFactory,
    say: Callable[[str], None],
    *,
    dry_run: bool,
) -> None:
    """Raises BridgeError."""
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
        backend = factory.new_backend(BridgeIdentity(policy.instance, cluster_id, key))
        tasks += [asyncio.create_task(part) for part in (cache.run(), backend.run())]
        try:
            async with asyncio.timeout(_READ_SECONDS):
                await cache.synced()
                await backend.wait_for_first_contact()
        except TimeoutError:
            raise BridgeError(
                f"Cannot read the cluster: {cache.error or backend.outage}."
            ) from None
        if backend.outage:
            raise BridgeError(f"Cannot use {backend.wording.name}: {backend.outage}.")
        await _remove(_Remover(policy.instance, backend, api, cache), say, dry_run=dry_run)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        if elects:
            await lease.release()
