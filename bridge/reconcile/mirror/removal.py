"""Removes an instance's SlurmJob objects, for `uninstall`."""

import functools
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence

from bridge.k8s import slurm_jobs
from bridge.k8s.api import Api, NoRouteError, NotFoundError, RejectedError
from bridge.model.errors import BridgeError
from bridge.model.text import counted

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
