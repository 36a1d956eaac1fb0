"""Lists native jobs with the caller's own rights: from the back end, or else from the mirror."""

import contextlib
from collections.abc import Callable, Iterable

from bridge.client.access import Access
from bridge.k8s import slurm_jobs
from bridge.k8s.api import NoRouteError, NotFoundError, RejectedError
from bridge.model.command_queries import CommandQueries
from bridge.model.errors import BridgeError
from bridge.model.native_job import NativeJob


class NotMirroredError(BridgeError):
    """Its text is a clause."""


def has_every_backend(access: Access) -> bool:
    return all(each.queries for each in access.clusters.values())


def _is_asked_directly(access: Access, cluster: str) -> bool:
    """A lone back end may be any of the clusters that the mirror names."""
    own = access.clusters.get(cluster if access.policy.clusters else "")
    return bool(own and own.queries)


async def mirrored(access: Access, namespace: str, name: str = "") -> list[NativeJob]:
    """The jobs of those clusters whose back end the caller cannot ask. "" is every namespace."""
    query = slurm_jobs.selector_of(access.policy.instance)
    query |= {"fieldSelector": f"metadata.name={name}"} if name else {}
    try:
        jobs = [
            slurm_jobs.native_job(r) async for r in slurm_jobs.listed(access.api, namespace, query)
        ]
    except (NoRouteError, NotFoundError):
        raise NotMirroredError("the bridge does not mirror them; see `mirrorJobs`") from None
    except RejectedError:
        where = f"the namespace {namespace}" if namespace else "every namespace"
        raise NotMirroredError(f"you may not list SlurmJobs in {where}") from None
    covered = (job for job in jobs if job and access.target.covers(job.cluster))
    return [job for job in covered if not _is_asked_directly(access, job.cluster)]


async def mirrored_anywhere(access: Access, namespace: str, name: str = "") -> list[NativeJob]:
    """In every namespace if the caller may list those, and otherwise in this one."""
    with contextlib.suppress(NotMirroredError):
        return await mirrored(access, "", name)
    return await mirrored(access, namespace, name)


def in_order(jobs: Iterable[NativeJob]) -> list[NativeJob]:
    return sorted(jobs, key=lambda job: (job.cluster, job.id))


async def native_jobs(
    access: Access, on_note: Callable[[str], None], *, ended: bool
) -> list[NativeJob]:
    """A back end knows no namespaces, so -n and -A narrow only what the mirror has."""

    async def ask(_: Access, queries: CommandQueries) -> list[NativeJob]:
        return await queries.jobs("all" if ended else "live")

    answers = await access.ask(ask)
    found = [job for jobs in answers.values() for job in jobs if not job.for_pods]
    if not has_every_backend(access):
        try:
            found += await mirrored(
                access, "" if access.target.all_namespaces else access.namespace
            )
        except NotMirroredError as error:
            problem = f"Native jobs cannot be listed without {access.terms.needs}, since {error}."
            if not answers:
                raise BridgeError(problem) from None
            on_note(f"Some clusters' native jobs are missing, since {error}.")
    return in_order(job for job in found if job.live or ended)
