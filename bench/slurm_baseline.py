"""A baseline: only the Slurm calls that a backlog needs, with no Kubernetes and no scheduling."""

import asyncio
import itertools
import time

from bench.site import Site
from lab import busy

_AT_ONCE = 8
_POLL_SECONDS = 0.15


async def rate(site: Site, count: int, nodes: int) -> float:
    """Pods a second. Submit and read each job, poll for starts, and wake Slurm's scheduler."""
    await site.make_busy(nodes)
    began, pending = time.monotonic(), set[int]()
    tenants = itertools.islice(itertools.cycle(busy.TENANTS.values()), count)

    async def submit() -> None:
        for tenant in tenants:
            pending.add(job := await site.native(user_id=tenant["user"], account=tenant["account"]))
            await site.slurm("GET", f"job/{job}")

    async with asyncio.timeout(600), asyncio.TaskGroup() as tasks:
        for _ in range(_AT_ONCE):
            tasks.create_task(submit())
        left = count
        while left:
            await asyncio.sleep(_POLL_SECONDS)
            states = (await site.slurm("GET", "jobs/state/"))["jobs"]
            started = pending & {int(j["job_id"]) for j in states if "RUNNING" in j["state"]}
            pending -= started
            left -= len(started)
            if started:
                await site.slurm("POST", f"job/{min(started)}", {})
                await asyncio.gather(*(site.slurm("GET", f"job/{job}") for job in started))
    return count / (time.monotonic() - began)
