"""The Job for a plan, the ConfigMap that holds its script, and for a gang its Service."""

import base64
import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass

from bridge.batch.environment import FLUX_LAUNCHER, MOUNT, escape, variables
from bridge.batch.fields import Json, nested, setdefault
from bridge.batch.plan import Plan
from bridge.batch.runtime import Runtime
from bridge.formats import names
from bridge.model.errors import InputError
from bridge.model.gres import count_of
from bridge.workloads.annotations import KEYS

_VOLUME = "slurm-bridge-script"
_BARE_JOB: Json = {"apiVersion": "batch/v1", "kind": "Job"}


def slug(job_name: str) -> str:
    """A name that is valid for a Service, and leaves room in a host name for a suffix and index."""
    words = "-".join(re.findall(r"[a-z0-9]+", job_name.lower()))
    return (words if words[:1].isalpha() else f"job-{words}")[:45].rstrip("-")


@dataclass(frozen=True, kw_only=True)
class Submission:
    name: str
    plan: Plan
    script: bytes
    arguments: Sequence[str]
    image: str | None
    scheduler: str
    gpu_resource: str
    runtime: Runtime | None = None  # a Flux job has none, and runs in each of its pods

    def objects(self, template: Json | None) -> list[Json]:
        """Returns the objects, with the Job last. The script's options override the `template`."""
        job = copy.deepcopy(template or _BARE_JOB)
        nested(job, "metadata")["name"] = self.name
        self._set_metadata(job)
        self._set_completions(nested(job, "spec"))
        self._set_pod_spec(nested(job, "spec", "template", "spec"))
        files = self._config_map(job)
        if self.runtime:
            self.runtime.install(job, [*files["data"], *files.get("binaryData", ())], self.plan)
        others = [files, *([self._service()] if self.plan.nodes > 1 else [])]
        for each in others if "namespace" in job["metadata"] else ():
            each["metadata"]["namespace"] = job["metadata"]["namespace"]
        return [*others, job]

    def _set_metadata(self, job: Json) -> None:
        plan, options = self.plan, dict(self.plan.annotations)
        if any(item.type or item.name != "gpu" for item in plan.gres):
            options["gres"] = ",".join(map(str, plan.gres))
        if plan.nodes > 1:
            options |= {"gang": "true", "spread": "true"}
        metadata, stated = nested(job, "metadata"), {KEYS[k]: v for k, v in options.items()}
        nested(metadata, "annotations").update(stated)
        if "metadata" in (pod := nested(job, "spec", "template")):
            for key in stated:  # a pod's annotation may win over its Job's
                nested(pod, "metadata", "annotations").pop(key, None)
        nested(metadata, "labels")[names.SUBMITTED_LABEL] = slug(options["job-name"])

    def _set_completions(self, spec: Json) -> None:
        """As in Slurm, nothing is retried, and the tasks of an array fail independently."""
        if array := self.plan.array:
            spec |= {"completions": len(array.tasks), "parallelism": array.parallelism}
            spec.setdefault("backoffLimitPerIndex", 0)
        else:
            spec |= {"completions": self.plan.nodes, "parallelism": self.plan.nodes}
            spec.setdefault("backoffLimit", 0)
        spec["completionMode"] = "Indexed"

    def _set_pod_spec(self, pod: Json) -> None:
        pod.setdefault("schedulerName", self.scheduler)
        pod.setdefault("restartPolicy", "Never")
        if self.plan.nodes > 1:
            pod["subdomain"] = self.name
        source = {"name": self.name, "defaultMode": 0o555}
        setdefault(pod, "volumes", []).append({"name": _VOLUME, "configMap": source})
        containers = setdefault(pod, "containers", [])
        containers[:] = containers or [{}]
        if not isinstance(containers[0], dict):
            raise InputError("In the template's Job, each of the `containers` must be a mapping.")
        self._set_container(containers[0])

    def _set_container(self, container: Json) -> None:
        plan = self.plan
        container.setdefault("name", "main")
        if not (image := self.image or container.get("image")):
            raise InputError("Name the container image that the script runs in, with --image.")
        container |= {"image": image, "command": ["/bin/sh", f"{MOUNT}/launch"]}
        container.pop("args", None)
        if self.arguments:
            container["args"] = [*map(escape, self.arguments)]
        if plan.directory and plan.directory.startswith("/"):
            container["workingDir"] = plan.directory
        of_sbatch = self.runtime.variables if self.runtime else {}
        setdefault(container, "env", [])[:0] = variables(plan, self.name, of_sbatch)
        setdefault(container, "volumeMounts", []).append({"name": _VOLUME, "mountPath": MOUNT})
        sizes = {
            "memory": plan.memory_mib and f"{plan.memory_mib}Mi",
            self.gpu_resource: count_of(plan.gres, "gpu"),
        }
        stated = {key: str(value) for key, value in sizes.items() if value}
        requests, limits = (nested(container, "resources", key) for key in ("requests", "limits"))
        cpus = {"cpu": str(plan.cpus)}
        if plan.cpus_are_explicit or "cpu" not in {*requests, *limits}:
            requests |= cpus
            limits |= cpus if "cpu" in limits else {}
        if plan.is_exclusive:  # the request stays small, since DaemonSets request CPUs too
            limits.pop("cpu", None)
        requests |= stated
        limits |= stated
        if not limits:
            del container["resources"]["limits"]

    def _config_map(self, job: Json) -> Json:
        found: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self.name}}
        data = self.runtime.files(self.plan, job) if self.runtime else {"launch": FLUX_LAUNCHER}
        found |= {"immutable": True, "data": data}
        if self.plan.array:
            found["data"]["array"] = "".join(f"{task}\n" for task in self.plan.array.tasks)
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
