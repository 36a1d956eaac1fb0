"""Checks the pools that namespaces name, which the webhook never sees."""

from collections.abc import Iterable, Iterator

from bridge.doctor.finding import Finding, name_list
from bridge.formats.names import POOL_ANNOTATION
from bridge.k8s.api import Json
from bridge.k8s.namespace_cache import namespace
from bridge.model.errors import InvalidRequestError
from bridge.workloads.annotations import read_options


def _is_invalid(pool: str) -> bool:
    try:
        read_options({POOL_ANNOTATION: pool})
    except InvalidRequestError:
        return True
    return False


def check_namespace_pools(objects: Iterable[Json]) -> Iterator[Finding]:
    staying = (namespace(raw) for raw in objects if "deletionTimestamp" not in raw["metadata"])
    if invalid := [each.name for each in staying if _is_invalid(each.pool)]:
        text = (
            f"The annotation {POOL_ANNOTATION} of these namespaces is invalid, so the pods that "
            f"inherit it cannot be scheduled: {name_list(invalid)}."
        )
        fix = "Write a name of up to 63 letters, digits, `-`, `_` and `.`, or none."
        yield Finding("pools", "WARN", text, fix)
