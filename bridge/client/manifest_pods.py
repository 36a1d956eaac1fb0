"""The pods that a manifest would create."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from pydantic import ValidationError

from bridge.k8s import decode, namespace_cache, parents, schema
from bridge.k8s.api import Json
from bridge.manifest import holds_pods
from bridge.model.errors import InputError
from bridge.model.gres import GresTable
from bridge.model.pod import Pod
from bridge.model.text import quoted, suggestion
from bridge.model.workload import Kind, Lookup, Ref

_MAX_UNKNOWN = 100  # each costs a search for a similar name


@dataclass
class ManifestPods:
    pods: list[Pod] = field(default_factory=list)  # one for each template
    parents: dict[Ref, Lookup] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    namespace_pools: dict[str, str] = field(default_factory=dict)  # of the Namespaces in it


def _with_defaults(template: Json) -> Json:
    """The API server takes a limit as the request where there is none."""
    spec = (template := copy.deepcopy(template))["spec"]
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        resources = container.setdefault("resources", {})
        resources["requests"] = {**resources.get("limits", {}), **resources.get("requests", {})}
    return template


def _add(contents: ManifestPods, raw: Json, namespace: str, table: GresTable) -> None:
    kind = Kind(raw["apiVersion"].rpartition("/")[0], raw["kind"])
    name = raw["metadata"].get("name") or raw["metadata"].get("generateName", "").rstrip("-")
    namespace = raw["metadata"].get("namespace", namespace)
    ref = Ref(kind, namespace, name or kind.name.lower())
    identity = {"name": ref.name, "namespace": namespace, "uid": f"{kind}/{ref.name}"}
    meta = {**raw["metadata"], **identity, "resourceVersion": 0, "ownerReferences": []}
    spec = raw.get("spec", {})
    if kind.name == "Pod":
        contents.pods.append(decode.pod(_with_defaults({"metadata": meta, "spec": spec}), table))
        return
    if kind.name == "Namespace":
        contents.namespace_pools[ref.name] = namespace_cache.namespace({"metadata": meta}).pool
        return
    contents.parents[ref] = Lookup(parents.parent(kind, {**raw, "metadata": meta}))
    if (job := spec.get("jobTemplate")) and job["spec"]["template"]:
        job_meta = {**job.get("metadata", {}), "name": ref.name}
        _add(
            contents,
            {**job, "apiVersion": "batch/v1", "kind": "Job", "metadata": job_meta},
            namespace,
            table,
        )
        if (made := contents.pods[-1].controller) and (parent := contents.parents[made].parent):
            contents.parents[made] = Lookup(replace(parent, controller=ref))
    elif template := spec.get("template"):
        meta = {**template.get("metadata", {}), **identity, "resourceVersion": 0}
        pod = decode.pod(_with_defaults({**template, "metadata": meta}), table)
        contents.pods.append(replace(pod, controller=ref))
    elif holds_pods(spec):
        contents.notes.append(f"The pods of the {ref} can be explained only once they exist.")


def _check_fields(raw: Json, what: str) -> Iterator[str]:
    """Raises InputError for a slip. Yields a note for a field that a later Kubernetes may have."""
    for each in schema.unknown_fields(raw):
        field = f"{what} has the unknown field {quoted(each.parent + each.name, 200)}"
        hint = suggestion(each.name, each.known)
        if each.is_resource:
            fix = f"write {', '.join(each.known)}, or a name such as nvidia.com/gpu"
            raise InputError(f"{field}; {fix}.")
        if level := each.belongs_in:
            raise InputError(f"{field}; it belongs in {level}, so check its indentation.")
        if hint:
            raise InputError(f"{field}{hint}.")
        yield f"{field}, which is ignored."


def pods_in_manifest(
    objects: Sequence[Json], source: str, namespace: str, table: GresTable
) -> ManifestPods:
    contents, unknown = ManifestPods(), 0
    for raw in objects:
        what = f"{source}: the {raw['kind']} {raw['metadata'].get('name', '')}".rstrip()
        for note in _check_fields(raw, what):
            contents.notes.append(note)
            if (unknown := unknown + 1) > _MAX_UNKNOWN:
                raise InputError(f"{source} has over {_MAX_UNKNOWN} unknown fields. {note}")
        try:
            _add(contents, raw, namespace, table)
        except ValidationError as error:
            problem = error.errors()[0]
            where = ".".join(map(str, problem["loc"]))
            quote = "; put it in quotes" if problem["type"] == "string_type" else ""
            raise InputError(f"{what} has a bad `{where}`: {problem['msg']}{quote}.") from None
        except ValueError as error:
            raise InputError(f"{what} cannot be read: {error}.") from None
        except KeyError as error:
            raise InputError(f"{what} lacks {error}.") from None
        except (TypeError, AttributeError):
            raise InputError(f"{what} is malformed; check it with `kubectl --dry-run`.") from None
    if not contents.pods:
        raise InputError(
            " ".join((f"{source} holds no pod, and no pod template.", *contents.notes))
        )
    return contents
