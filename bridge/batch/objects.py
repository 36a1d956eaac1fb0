"""The Job for a plan, the ConfigMap that holds its script, and for a gang its Service."""

import base64
import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bridge.batch.environment import LAUNCHER, MOUNT, literal, variables
from bridge.batch.plan import Plan
from bridge.formats import names
from bridge.model.errors import InputError
from bridge.model.gres import count_of
from bridge.workloads.annotations import KEYS

Json = dict[str, Any]

_VOLUME = "slurm-bridge-script"
_BARE_JOB: Json = {"apiVersion": "batch/v1", "kind": "Job"}


def slug(job_name: str) -> str:
    """It must do for a Service, and leave room in a host name for a suffix and an index."""
    words = "-".join(re.findall(r"[a-z0-9]+", job_name.lower()))
    return (words if words[:1].isalpha() else f"job-{words}")[:45].rstrip("-")


def _part(parent: Json, key: str, empty: Any) -> Any:
    """A part of the template, made if it is absent."""
    if parent.get(key) is None:
        parent[key] = empty
    if not isinstance(parent[key], type(empty)):
        kind = "list" if isinstance(empty, list) else "mapping"
        raise InputError(f"In the template's Job, `{key}` must be a {kind}.")
    return parent[key]


def _within(parent: Json, *keys: str) -> Json:
    for key in keys:
        parent = _part(parent, key, {})
    return parent


@dataclass(frozen=True, kw_only=True)
class Submission:
    name: str
    plan: Plan
    script: bytes
    arguments: Sequence[str]
    image: str | None
    scheduler: str
    gpu_resource: str

    def objects(self, template: Json | None) -> list[Json]:
        """The Job comes last. What the script says is laid over the `template`."""
        job = copy.deepcopy(template or _BARE_JOB)
        _within(job, "metadata")["name"] = self.name
        self._mark(_within(job, "metadata"))
        self._count(_within(job, "spec"))
        self._shape(_within(job, "spec", "template", "spec"))
        others = [self._config_map(), *([self._service()] if self.plan.nodes > 1 else [])]
        for each in others if "namespace" in job["metadata"] else ():
            each["metadata"]["namespace"] = job["metadata"]["namespace"]
        return [*others, job]

    def _mark(self, metadata: Json) -> None:
        plan, options = self.plan, dict(self.plan.annotations)
        if any(item.type or item.name != "gpu" for item in plan.gres):
            options["gres"] = ",".join(map(str, plan.gres))
        if plan.nodes > 1:
            options |= {"gang": "true", "spread": "true"}
        _within(metadata, "annotations").update({KEYS[k]: v for k, v in options.items()})
        _within(metadata, "labels")[names.SUBMITTED_LABEL] = slug(options["job-name"])

    def _count(self, spec: Json) -> None:
        """As in Slurm, nothing is tried twice, and an array's tasks fail one by one."""
        if array := self.plan.array:
            spec |= {"completions": len(array.tasks), "parallelism": array.at_once}
            spec.setdefault("backoffLimitPerIndex", 0)
        else:
            spec |= {"completions": self.plan.nodes, "parallelism": self.plan.nodes}
            spec.setdefault("backoffLimit", 0)
        spec["completionMode"] = "Indexed"

    def _shape(self, pod: Json) -> None:
        pod.setdefault("schedulerName", self.scheduler)
        pod.setdefault("restartPolicy", "Never")
        if self.plan.nodes > 1:
            pod["subdomain"] = self.name
        source = {"name": self.name, "defaultMode": 0o555}
        _part(pod, "volumes", []).append({"name": _VOLUME, "configMap": source})
        containers = _part(pod, "containers", [])
        containers[:] = containers or [{}]
        if not isinstance(containers[0], dict):
            raise InputError("In the template's Job, each of the `containers` must be a mapping.")
        self._fill(containers[0])

    def _fill(self, container: Json) -> None:
        plan = self.plan
        container.setdefault("name", "main")
        if not (image := self.image or container.get("image")):
            raise InputError("Name the container image that the script runs in, with --image.")
        container |= {"image": image, "command": ["/bin/sh", f"{MOUNT}/launch"]}
        container.pop("args", None)
        if self.arguments:
            container["args"] = [*map(literal, self.arguments)]
        if plan.directory:
            container["workingDir"] = plan.directory
        _part(container, "env", [])[:0] = variables(plan, self.name)
        _part(container, "volumeMounts", []).append({"name": _VOLUME, "mountPath": MOUNT})
        limits = {
            "memory": plan.memory_mib and f"{plan.memory_mib}Mi",
            self.gpu_resource: count_of(plan.gres, "gpu"),
        }
        stated = {key: str(value) for key, value in limits.items() if value}
        requests, ceilings = (
            _within(container, "resources", key) for key in ("requests", "limits")
        )
        cpus = {"cpu": str(plan.cpus)}
        if plan.states_cpus or "cpu" not in {*requests, *ceilings}:
            requests |= cpus
            ceilings |= cpus if "cpu" in ceilings else {}
        requests |= stated
        ceilings |= stated
        if not ceilings:
            del container["resources"]["limits"]

    def _config_map(self) -> Json:
        found: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}}
        found |= {"immutable": True, "data": {"launch": LAUNCHER}}
        if self.plan.array:
            found["data"]["tasks"] = "".join(f"{task}\n" for task in self.plan.array.tasks)
        try:
            found["data"]["script"] = self.script.decode()
        except UnicodeDecodeError:
            found["binaryData"] = {"script": base64.b64encode(self.script).decode()}
        return found

    def _service(self) -> Json:
        spec = {
            "clusterIP": "None",
            "publishNotReadyAddresses": True,
            "selector": {"batch.kubernetes.io/job-name": self.name},
        }
        return {
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": self.name},
            "spec": spec,
        }
