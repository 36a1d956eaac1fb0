"""Removes an instance's SlurmJob objects, for `uninstall` or once the mirror is off."""

import asyncio
import functools
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

import structlog

from bridge.k8s import slurm_jobs
from bridge.k8s.api import Api, KubeError, NoRouteError, NotFoundError, RejectedError
from bridge.model.errors import BridgeError
from bridge.model.text import counted

log = structlog.get_logger()

_RETRY_SECONDS = 60
_PAGE = 500  # the API server deletes them one by one, and a call has a time limit


async def _delete(api: Api, namespace: str, selector: dict[str, str], count: int) -> None:
    for _ in range(0, count, _PAGE):
        query = {**selector, "limit": str(_PAGE)}
        await api.call("DELETE", slurm_jobs.path_of(namespace), query=query)


async def removal_steps(
    api: Api, instance: str, clusters: Sequence[str], *, is_on: bool
) -> list[tuple[str, Callable[[], Awaitable[None]]]]:
    """With no `clusters`, for all. It looks for objects even if the mirror is now off."""
    selector = slurm_jobs.selector_of(instance, clusters)
    try:
        found = slurm_jobs.listed(api, "", selector, metadata_only=True)
        counts = Counter([raw["metadata"]["namespace"] async for raw in found])
    except (NoRouteError, NotFoundError):
        return []
    except RejectedError as error:
        if is_on:
            raise BridgeError(f"Cannot list the SlurmJobs: {error}.") from None
        return []  # a role from before the mirror
    return [
        (
            f"delete {counted(count, 'SlurmJob')} in {namespace}",
            functools.partial(_delete, api, namespace, selector, count),
        )
        for namespace, count in sorted(counts.items())
    ]


async def remove_stale_objects(api: Api, instance: str) -> None:
    """With the mirror off, the objects of an earlier run would look current for ever."""
    while True:
        try:
            for what, step in await removal_steps(api, instance, (), is_on=False):
                log.info("mirrorJobs is off, so its objects go", step=what)
                await step()
        except RejectedError as error:
            log.warning("cannot delete the stale SlurmJobs", error=str(error))
        except KubeError:
            await asyncio.sleep(_RETRY_SECONDS)
            continue
        return
