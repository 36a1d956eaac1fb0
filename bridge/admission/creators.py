"""Records who created a pod, for the tenant rule `creators`.

Controllers and operators create most pods. So the record is first put in a workload's pod template,
which they copy, and is then signed again for what they create.
"""

import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator
from http import HTTPStatus

from cachetools import TTLCache

from bridge.admission.mutation import as_response
from bridge.admission.pod_templates import (
    Path,
    at,
    is_operator_kind,
    mappings,
    pointer,
    template_paths,
)
from bridge.formats import creator
from bridge.formats.creator import CREATOR_ANNOTATION, Creator
from bridge.k8s.api import Json, KubeError

_OF_WORKLOADS = (
    "cronjob", "daemon-set", "deployment", "job", "replicaset", "replication", "statefulset",
)  # fmt: skip
# The first is what they all are without --use-service-account-credentials.
CONTROLLERS = (
    "system:kube-controller-manager",
    *(f"system:serviceaccount:kube-system:{name}-controller" for name in _OF_WORKLOADS),
)
# Each adds a suffix to its own name.
_MADE_BY = {"ReplicaSet": "Deployment", "Job": "CronJob", "Pod": "LeaderWorkerSet"}
_PLACEMENT = ("affinity", "nodeSelector", "schedulingGates", "tolerations")
_RANDOM_LENGTH, _MAX_PREFIX = 5, 58  # of a generated name
_KEY_SECONDS = 60


def _record(template: Json) -> str | None:
    return at(template, "metadata", "annotations").get(CREATOR_ANNOTATION)


def _metadata_with(template: Json, record: str | None) -> Json:
    metadata = at(template, "metadata")
    others = {k: v for k, v in at(metadata, "annotations").items() if k != CREATOR_ANNOTATION}
    return {**metadata, "annotations": others | ({CREATOR_ANNOTATION: record} if record else {})}


def _authored(raw: Json, path: Path) -> Json:
    """What of a template makes whoever changes it the creator.

    Kueue, for one, edits the metadata and the placement in a Job's or an operator's templates.
    """
    template = at(raw, *path)
    if raw["kind"] in ("Pod", "Job"):
        return {}
    if is_operator_kind(raw["kind"]):
        return {key: each for key, each in at(template, "spec").items() if key not in _PLACEMENT}
    return {**template, "metadata": _metadata_with(template, None)}


def _subject(raw: Json) -> str:
    metadata = at(raw, "metadata")
    generated = f"{metadata.get('generateName', '')[:_MAX_PREFIX]}*"
    return f"{raw['kind']}/{metadata.get('name') or generated}"


def _workloads_above(raw: Json) -> Iterator[tuple[str, str]]:
    """The kind and name of each whose template this object may have been made from."""
    for owner in at(raw, "metadata").get("ownerReferences") or ():
        yield owner["kind"], owner["name"]
        if above := _MADE_BY.get(owner["kind"]):
            yield above, owner["name"].rpartition("-")[0]


def _signed_for(
    workloads: Iterable[tuple[str, str]], key: bytes, namespace: str, text: str
) -> str | None:
    subjects = (
        f"{kind}/{each}"
        for kind, name in workloads
        for each in (name, f"{name[:-_RANDOM_LENGTH]}*")
    )
    found = (creator.decode(key, namespace, each, text) for each in subjects)
    return next((each.user for each in found if each), None)


def _new_record(
    request: Json, path: Path, key: bytes, now: float, operators: Collection[str]
) -> str | None:
    raw, namespace, user = request["object"], request["namespace"], request["userInfo"]["username"]
    copied = str(_record(at(raw, *path)))
    if user in CONTROLLERS and raw["kind"] == "Pod":
        user = _signed_for(_workloads_above(raw), key, namespace, copied)
    elif user in operators:
        above = (each for each in _workloads_above(raw) if is_operator_kind(each[0]))
        user = _signed_for(above, key, namespace, copied) or user
    subject, when = (creator.POD, int(now)) if raw["kind"] == "Pod" else (_subject(raw), 0)
    return creator.encode(key, namespace, subject, Creator(user, when)) if user else None


def records_for(
    request: Json, key: bytes, now: float, operators: Collection[str] = ()
) -> dict[Path, str | None]:
    """What each place in the object is to carry, whatever it came with."""
    raw, old = request["object"], request.get("oldObject")
    paths = template_paths(raw)
    # An operator may copy other annotations to its pods too.
    others = mappings(raw) if is_operator_kind(raw["kind"]) else ()
    stray: dict[Path, str | None] = {path: None for path, each in others if _record(each)}
    authored = {path: _authored(raw, path) for path in paths}
    if old and authored == {path: _authored(old, path) for path in template_paths(old)}:
        return stray | {path: _record(at(old, *path)) for path in paths}
    return stray | {path: _new_record(request, path, key, now, operators) for path in paths}


def _refusal(code: HTTPStatus, message: str) -> Json:
    return {"allowed": False, "status": {"code": code, "message": message}}


class CreatorRecorder:
    def __init__(
        self, read_key: Callable[[], Awaitable[bytes | None]], operators: Collection[str] = ()
    ) -> None:
        """`operators` are the Kubernetes users that may pass on the creator of their objects."""
        self._read_key = read_key
        self._operators = operators
        self._keys: TTLCache[None, bytes] = TTLCache(1, _KEY_SECONDS, time.monotonic)

    async def _key(self) -> bytes:
        if (key := self._keys.get(None)) is None:
            if (key := await self._read_key()) is None:
                raise KubeError("the leader has yet to make its signing key")
            self._keys[None] = key
        return key

    async def mutate(self, request: Json) -> Json:
        try:
            records = records_for(request, await self._key(), time.time(), self._operators)
        except KubeError as error:
            message = f"slurm-bridge cannot record the creator: {error}. Try again."
            return _refusal(HTTPStatus.SERVICE_UNAVAILABLE, message)
        raw = request["object"]
        patch = [
            {"op": "add", "path": pointer(*path, "metadata"), "value": _metadata_with(part, record)}
            for path, record in records.items()
            if record != _record(part := at(raw, *path))
        ]
        if patch and request.get("oldObject") and raw["kind"] == "Pod":
            message = f"Only slurm-bridge writes the annotation {CREATOR_ANNOTATION}."
            return _refusal(HTTPStatus.FORBIDDEN, f"{message} Leave it as it is.")
        return as_response(patch)
