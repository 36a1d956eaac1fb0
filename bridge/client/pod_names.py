"""Looks up pods by their name, or by their Job's."""

from collections.abc import Sequence

from bridge.client.access import Access
from bridge.client.job_ids import NoSuchNameError, by_name_or_id, parse_job_id, pods_of_job
from bridge.client.lookup import list_objects, parse_object_name
from bridge.client.pod_clusters import StrayRecords, is_covered
from bridge.k8s import decode
from bridge.k8s.api import Json
from bridge.model.errors import BridgeError
from bridge.model.text import quoted

_LABEL_LENGTH = 63


async def _pods_named(access: Access, text: str) -> list[Json]:
    kind, _, name = text.strip().lower().rpartition("/")
    name = parse_object_name(name if kind in ("pod", "job") else text)
    found: list[Json] = []
    if kind != "job":
        found = await list_objects(
            access, access.path("pods"), fieldSelector=f"metadata.name={name}"
        )
    if not found and kind != "pod" and len(name) <= _LABEL_LENGTH and name[-1].isalnum():
        label = f"batch.kubernetes.io/job-name={name}"
        found = await list_objects(access, access.path("pods"), labelSelector=label)
    return found


async def pods_by_name(access: Access, text: str) -> list[Json]:
    """Finds a pod by its name, or pods by their Job's name."""
    if not (found := await _pods_named(access, text)):
        missing = f"There is no pod, or Job with pods, called {quoted(text)} in {access.scope}."
        raise NoSuchNameError(f"{missing} `queue -A` lists them all.")
    return _in_one_namespace(found, text)


def _in_one_namespace(found: list[Json], text: str) -> list[Json]:
    if len({raw["metadata"]["namespace"] for raw in found}) > 1:
        raise BridgeError(f"Several namespaces have a {quoted(text)}; choose one with -n.")
    return found


async def pods_named(access: Access, text: str) -> list[Json]:
    """By a name or a job's id. A name wins over a plain number too."""
    found = await _pods_named(access, text) if parse_job_id(text) and text.strip().isdigit() else []
    found = found or await by_name_or_id(
        access, text, lambda: pods_by_name(access, text), lambda job: pods_of_job(access, job)
    )
    return _in_one_namespace(found, text)


async def only_covered(access: Access, objects: Sequence[Json], what: str) -> list[Json]:
    """The pods that --cluster covers. Raises BridgeError if there are none."""
    if not access.target.clusters:
        return [*objects]
    pods = await StrayRecords(access).corrected([*map(decode.pod, objects)])
    if found := [raw for raw, pod in zip(objects, pods, strict=True) if is_covered(access, pod)]:
        return found
    raise BridgeError(f"{what} has no pod{access.cluster_scope}. `queue` shows the clusters.")
