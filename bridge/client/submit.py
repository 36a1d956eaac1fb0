"""Builds the objects for a script or a template, and creates all of them or none."""

import contextlib
import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import PurePath

from bridge import manifest
from bridge.batch import scheduling, substitution
from bridge.batch.objects import Submission, slug
from bridge.batch.plan import Plan
from bridge.batch.script import check_utf8
from bridge.batch.site import Site
from bridge.batch.translation import Translation, translate
from bridge.client.access import Access
from bridge.client.dependencies import record_of
from bridge.client.site import with_nodes
from bridge.formats.names import CLUSTERS_ANNOTATION
from bridge.k8s import discovery
from bridge.k8s.api import MERGE, Json, KubeError, RejectedError
from bridge.model.errors import BridgeError, InputError
from bridge.model.text import quoted

File = tuple[str, bytes]  # its name and its content
_OWNED_KINDS = ("ConfigMap", "Service", "PodGroup", "ResourceClaimTemplate")


@dataclass(frozen=True, kw_only=True)
class SubmitOptions:
    script: File | None
    arguments: Sequence[str]
    overrides: Sequence[str]
    flux: Sequence[str] = ()
    template: File | None
    values: Mapping[str, str]
    image: str | None
    name: str | None
    gpu_resource: str
    force: bool
    busybox_image: str | None = None


@dataclass(frozen=True)
class Created:
    kind: str
    namespace: str | None
    name: str
    uid: str = ""


@dataclass(frozen=True)
class Composed:
    objects: list[Json]  # with the workload last
    notes: Sequence[str] = ()
    plan: Plan | None = None  # of the script, if there is one


def _name(options: SubmitOptions, base_name: str, *, unique: bool) -> str:
    if options.name is None:
        return slug(base_name) + (f"-{secrets.token_hex(3)}" if unique else "")
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,50}[a-z0-9])?", options.name):
        fix = "write up to 52 lower-case letters, digits and `-`, the first a letter"
        raise InputError(f"--name is {quoted(options.name)}: {fix}.")
    return options.name


def _filled(access: Access, options: SubmitOptions, name: str) -> list[Json]:
    if options.template is None:
        return []
    built_in = {"NAME": name, "NAMESPACE": access.namespace}
    built_in |= {"IMAGE": options.image} if options.image else {}
    objects = substitution.fill(options.template[1], options.template[0], options.values, built_in)
    named = {str(each["metadata"].get("namespace", access.namespace)) for each in objects}
    if access.target.namespace and (other := min(named - {access.namespace}, default=None)):
        raise InputError(f"The template names the namespace {other}; leave out -n.")
    return objects


def _send_to(clusters: str, part: object, *, is_object: bool = False) -> None:
    """Annotates a workload and its pod templates, since either may take precedence."""
    if isinstance(part, dict):
        spec = part.get("spec")
        if is_object or (isinstance(spec, dict) and "containers" in spec):
            metadata = part.setdefault("metadata", {})
            if not isinstance(metadata, dict) or not isinstance(
                metadata.setdefault("annotations", {}), dict
            ):
                raise InputError("In the template, `metadata` and `annotations` must be mappings.")
            metadata["annotations"][CLUSTERS_ANNOTATION] = clusters
        elif CLUSTERS_ANNOTATION in part:
            part[CLUSTERS_ANNOTATION] = clusters
    for each in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        _send_to(clusters, each)


async def compose(access: Access, options: SubmitOptions, *, unique: bool) -> Composed:
    """Creates nothing, and asks the back end only if the script needs it. Raises InputError."""
    site = Site(datetime.now())  # noqa: DTZ005 - a later time may be in another UTC offset
    if (job := _translate(options, site)) is None:
        return _composed(access, options, None, unique=unique)
    names_an_id = any(each.job_id for each in job.plan.dependency.conditions)
    async with access.backends_opened(wanted=job.plan.depends_on_nodes or names_an_id):
        if job.plan.depends_on_nodes:
            job = _translate(options, await with_nodes(site, access, options.gpu_resource)) or job
        composed = _composed(access, options, job, unique=unique)
        namespace = str(composed.objects[-1]["metadata"].get("namespace", access.namespace))
        if record := await record_of(access, job.plan, namespace):
            scheduling.defer(composed.objects[-1], record)
    return composed


def _translate(options: SubmitOptions, site: Site) -> Translation | None:
    for text in options.arguments:
        check_utf8(text, f"The argument {quoted(text)}")
    for key, text in options.values.items():
        check_utf8(text, f"--set {quoted(key)}")
    if options.script is None:
        return None
    source, data = options.script
    return translate(
        data, source, sbatch=options.overrides, flux=options.flux, force=options.force, site=site
    )


def _composed(
    access: Access, options: SubmitOptions, job: Translation | None, *, unique: bool
) -> Composed:
    if job:
        objects = _objects(access, options, job, unique=unique)
    else:
        base_name = PurePath(options.template[0]).stem if options.template else ""
        filled = _filled(access, options, _name(options, base_name, unique=unique))
        objects = sorted(filled, key=manifest.holds_pods)
    if clusters := ",".join(access.target.clusters):
        if not any(map(manifest.holds_pods, objects)):
            raise InputError("The template holds no pod, so --cluster would have no effect.")
        for each in objects:
            is_workload = manifest.holds_pods(each) or each["kind"] == "PodGroup"
            _send_to(clusters, each, is_object=is_workload)
    if job is None:
        return Composed(objects)
    return Composed(objects, (*job.plan.notes, *_memory_notes(job, objects[-1])), job.plan)


def _memory_notes(job: Translation, workload: Json) -> list[str]:
    """Only the bridge knows the partition for sure, so it is the one to apply the default."""
    resources = workload["spec"]["template"]["spec"]["containers"][0]["resources"]
    has_memory = any("memory" in resources.get(key, ()) for key in ("requests", "limits"))
    if has_memory or not job.runtime or "exclusive" in job.plan.annotations:
        return []
    return [
        "With no --mem, the job gets its partition's default memory. If there is none, it gets "
        "the bridge's `defaultMemory`, and not all of the node's."
    ]


def _objects(
    access: Access, options: SubmitOptions, job: Translation, *, unique: bool
) -> list[Json]:
    plan = job.plan
    name = _name(options, plan.annotations["job-name"], unique=unique)
    filled = _filled(access, options, name)
    jobs = [each for each in filled if (each["apiVersion"], each["kind"]) == ("batch/v1", "Job")]
    if filled and len(jobs) != 1:
        raise InputError("With a script, the template must hold exactly one Job of batch/v1.")
    submission = Submission(
        name=name,
        plan=plan,
        script=job.script,
        arguments=(*job.arguments, *options.arguments),
        image=options.image,
        scheduler=access.policy.scheduler_names[0],
        gpu_resource=options.gpu_resource,
        runtime=job.runtime
        and replace(job.runtime, busybox=options.busybox_image, namespace=access.namespace),
    )
    others = [each for each in filled if each not in jobs]
    objects = [*others, *submission.objects(jobs[0] if jobs else None)]
    scheduling.constrain(objects[-1], plan)
    return objects


async def _collection_path(access: Access, wanted: Json) -> str:
    try:
        resource = await discovery.served(access.api, wanted["apiVersion"], wanted["kind"])
    except ValueError:
        resource = None
    if resource is None:
        raise BridgeError(f"This cluster has no {wanted['kind']} in {wanted['apiVersion']}.")
    namespace = str(wanted["metadata"].get("namespace", access.namespace))
    return access.path(resource.plural, namespace if resource.namespaced else "", resource.prefix)


async def create(access: Access, objects: Sequence[Json]) -> list[Created]:
    """The last object becomes the owner of its ConfigMap and the like, which go with it."""
    api, created = access.api, dict[str, Json]()
    collections = [await _collection_path(access, each) for each in objects]
    try:
        for collection, wanted in zip(collections, objects, strict=True):
            # Without Strict, a misspelt field in a template would be dropped silently.
            reply = await api.call("POST", collection, wanted, query={"fieldValidation": "Strict"})
            created[f"{collection}/{reply['metadata']['name']}"] = reply
        *others, last = created
        main = created[last]["metadata"]
        owner = {
            key: {**created[last], **main}[key] for key in ("apiVersion", "kind", "name", "uid")
        }
        for path in others:
            same_namespace = created[path]["metadata"].get("namespace") == main.get("namespace")
            if (
                same_namespace
                and created[path]["kind"] in _OWNED_KINDS
                and manifest.holds_pods(objects[-1])
            ):
                patch = {"metadata": {"ownerReferences": [owner]}}
                await api.call("PATCH", path, patch, content_type=MERGE)
    except KubeError as error:
        left = dict(created)
        for path, each in reversed(created.items()):
            with contextlib.suppress(KubeError):
                await delete(access, path, each["metadata"]["uid"])
                del left[path]
        sure = not left and isinstance(error, RejectedError)
        outcome = "Nothing was submitted." if sure else "Check with kubectl what was created."
        raise BridgeError(f"Cannot submit it: {error}\n{outcome}") from None
    return [
        Created(each["kind"], *map(each["metadata"].get, ("namespace", "name", "uid")))
        for each in created.values()
    ]


async def delete(access: Access, path: str, uid: str) -> None:
    """Sets a propagation policy, without which a deleted Job's pods would keep running."""
    options = {"propagationPolicy": "Background", "preconditions": {"uid": uid}}
    await access.api.call("DELETE", path, options)
