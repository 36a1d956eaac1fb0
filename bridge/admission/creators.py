"""Records who created a pod, for the tenant rule `creators`.

Kubernetes' controllers create most pods. So the record is first put in a workload's pod template,
which they copy, and is then signed again for each pod.
"""

import time
from collections.abc import Awaitable, Callable, Iterator
from http import HTTPStatus

from cachetools import TTLCache

from bridge.admission.mutation import as_response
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
_MADE_BY = {"ReplicaSet": "Deployment", "Job": "CronJob"}  # which adds a suffix to its own name
_RANDOM_LENGTH, _MAX_PREFIX = 5, 58  # of a generated name
_KEY_SECONDS = 60


def _template_path(kind: str) -> tuple[str, ...]:
    job = ("spec", "jobTemplate") if kind == "CronJob" else ()
    return () if kind == "Pod" else (*job, "spec", "template")


def _at(raw: Json, *path: str) -> Json:
    for key in path:
        raw = raw.get(key) or {}
    return raw


def _record(template: Json) -> str | None:
    return _at(template, "metadata", "annotations").get(CREATOR_ANNOTATION)


def _metadata_with(template: Json, record: str | None) -> Json:
    metadata = _at(template, "metadata")
    others = {k: v for k, v in _at(metadata, "annotations").items() if k != CREATOR_ANNOTATION}
    return {**metadata, "annotations": others | ({CREATOR_ANNOTATION: record} if record else {})}


def _is_same(one: Json, other: Json) -> bool:
    """Apart from their records."""
    first, second = ({**each, "metadata": _metadata_with(each, None)} for each in (one, other))
    return first == second


def _subject(raw: Json) -> str:
    metadata = _at(raw, "metadata")
    generated = f"{metadata.get('generateName', '')[:_MAX_PREFIX]}*"
    return f"{raw['kind']}/{metadata.get('name') or generated}"


def _subjects_above(pod: Json) -> Iterator[str]:
    """What the template that a controller has made this pod from may have been signed for."""
    for owner in _at(pod, "metadata").get("ownerReferences") or ():
        names = {owner["kind"]: owner["name"]}
        if above := _MADE_BY.get(owner["kind"]):
            names[above] = owner["name"].rpartition("-")[0]
        for kind, name in names.items():
            yield from (f"{kind}/{name}", f"{kind}/{name[:-_RANDOM_LENGTH]}*")


def record_for(request: Json, key: bytes, now: float) -> str | None:
    """What the object is to carry, whatever it came with."""
    raw, namespace, user = request["object"], request["namespace"], request["userInfo"]["username"]
    path = _template_path(raw["kind"])
    if old := request.get("oldObject"):
        # What a pod or a Job runs is fixed. Kueue, for one, edits the rest of a Job's template.
        fixed = raw["kind"] in ("Pod", "Job")
        if fixed or _is_same(_at(old, *path), _at(raw, *path)):
            return _record(_at(old, *path))
    if path:
        return creator.encode(key, namespace, _subject(raw), Creator(user))
    if user in CONTROLLERS:
        text = _record(raw) or ""
        found = (creator.decode(key, namespace, each, text) for each in _subjects_above(raw))
        if (original := next(filter(None, found), None)) is None:
            return None
        user = original.user
    return creator.encode(key, namespace, creator.POD, Creator(user, int(now)))


def _refusal(code: HTTPStatus, message: str) -> Json:
    return {"allowed": False, "status": {"code": code, "message": message}}


class CreatorRecorder:
    def __init__(self, read_key: Callable[[], Awaitable[bytes | None]]) -> None:
        self._read_key = read_key
        self._keys: TTLCache[None, bytes] = TTLCache(1, _KEY_SECONDS, time.monotonic)

    async def _key(self) -> bytes:
        if (key := self._keys.get(None)) is None:
            if (key := await self._read_key()) is None:
                raise KubeError("the leader has yet to make its signing key")
            self._keys[None] = key
        return key

    async def mutate(self, request: Json) -> Json:
        try:
            record = record_for(request, await self._key(), time.time())
        except KubeError as error:
            message = f"slurm-bridge cannot record the creator: {error}. Try again."
            return _refusal(HTTPStatus.SERVICE_UNAVAILABLE, message)
        path = _template_path(request["object"]["kind"])
        template = _at(request["object"], *path)
        if record == _record(template) or not template:  # the API server will refuse the latter
            return as_response([])
        if request.get("oldObject") and not path:
            message = f"Only slurm-bridge writes the annotation {CREATOR_ANNOTATION}."
            return _refusal(HTTPStatus.FORBIDDEN, f"{message} Leave it as it is.")
        pointer = "/".join(("", *path, "metadata"))
        return as_response(
            [{"op": "add", "path": pointer, "value": _metadata_with(template, record)}]
        )
