"""Gangs of plain pods, and minimal stand-ins for other projects' CRDs."""

from collections import Counter

from tests.e2e.harness.waiting import until

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
PLUGINS = ("scheduling.x-k8s.io", "v1alpha1", "PodGroup")
VOLCANO = ("scheduling.volcano.sh", "v1beta1", "PodGroup")
JOB_SET = ("jobset.x-k8s.io", "v1alpha2", "JobSet")
LEADER_WORKER_SET = ("leaderworkerset.x-k8s.io", "v1", "LeaderWorkerSet")


def size(cpus=1, gpus=0, memory="64Mi"):
    return {"limits": {"cpu": cpus, "memory": memory, **({"nvidia.com/gpu": gpus} if gpus else {})}}


def owned_by(owner):
    fields = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [
        {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **fields}
    ]


def bound(members):
    """Wait until all are bound, and return how many each node has."""
    return Counter(until(pod.node) for pod in members)


def shared_job_id(members):
    """Wait until all have a job, which must be the same one."""
    (job_id,) = {until(pod.job_id) for pod in members}
    return job_id


class Gang:
    """Declared by two labels. `owner` is an object that the pods name as their controller."""

    def __init__(self, pods, count, name="gang", owner=None):
        self.pods, self.count, self.name, self.owner = pods, count, name, owner

    def add(self, suffix, *, labels=None, annotations=None, **options):
        declared = {
            "scheduling.x-k8s.io/pod-group": self.name,
            "fluence.group-size": str(self.count),
        }
        meta = {"labels": {**declared, **(labels or {})}, "annotations": annotations or {}}
        if self.owner:
            meta["ownerReferences"] = owned_by(self.owner)
        return self.pods.create(f"{self.name}-{suffix}", meta=meta, **options)

    def fill(self, count=None, **options):
        return [self.add(number, **options) for number in range(count or self.count)]


class CustomKinds:
    def __init__(self, kube):
        self._kube = kube
        self._installed = []

    def install(self, group, version, kind):
        plural = f"{kind.lower()}s"
        served = {
            "name": version,
            "served": True,
            "storage": True,
            "subresources": {"status": {}},
            "schema": {
                "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
            },
        }
        spec = {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [served],
        }
        name = f"{plural}.{group}"
        # A CRD in one of Kubernetes' own API groups needs this annotation.
        approval = {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"}
        self._kube.call(
            "POST", CRDS, {"metadata": {"name": name, "annotations": approval}, "spec": spec}
        )
        self._installed.append(name)
        until(lambda: f'"{plural}"' in self._kube.http.get(f"/apis/{group}/{version}").text)
        until(lambda: self._kube.http.get(f"/apis/{group}/{version}/{plural}").is_success)

    def remove_all(self):
        for name in self._installed:
            self._kube.call("DELETE", f"{CRDS}/{name}")
        until(lambda: not any(self._kube.call("GET", f"{CRDS}/{n}") for n in self._installed))
