"""Makes the objects for a script or a template, and creates all of them or none."""

import contextlib
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from bridge import manifest
from bridge.batch import template
from bridge.batch.objects import Submission, slug
from bridge.batch.plan import plan_of
from bridge.batch.script import read_script
from bridge.client.access import Access
from bridge.k8s import discovery
from bridge.k8s.api import MERGE, Json, KubeError, RejectedError
from bridge.model.errors import BridgeError, InputError
from bridge.model.text import quoted

File = tuple[str, bytes]  # its name, and what it holds
_DISPOSABLE = ("ConfigMap", "Service", "PodGroup", "ResourceClaimTemplate")


@dataclass(frozen=True, kw_only=True)
class Order:
    script: File | None
    arguments: Sequence[str]
    overrides: Sequence[str]
    template: File | None
    values: Mapping[str, str]
    image: str | None
    name: str | None
    gpu_resource: str
    force: bool


@dataclass(frozen=True)
class Created:
    kind: str
    namespace: str | None
    name: str


def _name(order: Order, title: str, *, unique: bool) -> str:
    if order.name is None:
        return slug(title) + (f"-{secrets.token_hex(3)}" if unique else "")
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,50}[a-z0-9])?", order.name):
        mend = "write up to 52 lower-case letters, digits and `-`, the first a letter"
        raise InputError(f"--name is {quoted(order.name)}: {mend}.")
    return order.name


def _filled(access: Access, order: Order, name: str) -> list[Json]:
    if order.template is None:
        return []
    built_in = {"NAME": name, "NAMESPACE": access.namespace}
    built_in |= {"IMAGE": order.image} if order.image else {}
    objects = template.fill(order.template[1], order.template[0], order.values, built_in)
    named = {str(each["metadata"].get("namespace", access.namespace)) for each in objects}
    if access.target.namespace and (other := min(named - {access.namespace}, default=None)):
        raise InputError(f"The template names the namespace {other}; leave out -n.")
    return objects


def compose(access: Access, order: Order, *, unique: bool) -> tuple[list[Json], Sequence[str]]:
    """The objects, with the workload last, and notes. Raises InputError."""
    if order.script is None:
        title = PurePath(order.template[0]).stem if order.template else ""
        filled = _filled(access, order, _name(order, title, unique=unique))
        return sorted(filled, key=manifest.holds_pods), ()
    script = read_script(order.script[1], order.script[0], order.overrides)
    plan = plan_of(script, force=order.force)
    name = _name(order, plan.annotations["job-name"], unique=unique)
    filled = _filled(access, order, name)
    jobs = [each for each in filled if (each["apiVersion"], each["kind"]) == ("batch/v1", "Job")]
    if filled and len(jobs) != 1:
        raise InputError("With a script, the template must hold exactly one Job of batch/v1.")
    submission = Submission(
        name=name,
        plan=plan,
        script=script.body,
        arguments=order.arguments,
        image=order.image,
        scheduler=access.policy.scheduler_names[0],
        gpu_resource=order.gpu_resource,
    )
    others = [each for each in filled if each not in jobs]
    return [*others, *submission.objects(jobs[0] if jobs else None)], plan.notes


async def _folder(access: Access, wanted: Json) -> str:
    try:
        resource = await discovery.served(access.api, wanted["apiVersion"], wanted["kind"])
    except ValueError:
        resource = None
    if resource is None:
        raise BridgeError(f"This cluster has no {wanted['kind']} in {wanted['apiVersion']}.")
    namespace = str(wanted["metadata"].get("namespace", access.namespace))
    return access.path(resource.plural, namespace if resource.namespaced else "", resource.prefix)


async def create(access: Access, objects: Sequence[Json]) -> list[Created]:
    """The last one owns the disposable ones beside it, so that they go when it does."""
    api, made = access.api, dict[str, Json]()
    folders = [await _folder(access, each) for each in objects]
    try:
        for folder, wanted in zip(folders, objects, strict=True):
            # Strict, or a misspelt field in a template would be dropped with no word.
            reply = await api.call("POST", folder, wanted, query={"fieldValidation": "Strict"})
            made[f"{folder}/{reply['metadata']['name']}"] = reply
        *others, last = made
        main = made[last]["metadata"]
        owner = {key: {**made[last], **main}[key] for key in ("apiVersion", "kind", "name", "uid")}
        for path in others:
            beside = made[path]["metadata"].get("namespace") == main.get("namespace")
            if beside and made[path]["kind"] in _DISPOSABLE and manifest.holds_pods(objects[-1]):
                patch = {"metadata": {"ownerReferences": [owner]}}
                await api.call("PATCH", path, patch, content_type=MERGE)
    except KubeError as error:
        left = dict(made)
        for path, each in reversed(made.items()):
            with contextlib.suppress(KubeError):
                await delete(access, path, each["metadata"]["uid"])
                del left[path]
        sure = not left and isinstance(error, RejectedError)
        outcome = "Nothing was submitted." if sure else "Check with kubectl what was created."
        raise BridgeError(f"Cannot submit it: {error}\n{outcome}") from None
    return [
        Created(each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"])
        for each in made.values()
    ]


async def delete(access: Access, path: str, uid: str) -> None:
    """Without a policy, the API would leave a Job's pods running."""
    options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
    await access.api.call("DELETE", path, options)
