"""Stand-ins for two controllers that the lab lacks. They make the objects that the real ones do."""

from tests.e2e.harness.gangs import owned_by
from tests.e2e.harness.waiting import until

LWS = "leaderworkerset.sigs.k8s.io"


def _with_metadata(template, labels, annotations=None):
    return {**template, "metadata": {"labels": labels, "annotations": annotations or {}}}


def start_jobs(pods, job_set, *names):
    """Create the Jobs of these replicated jobs, or of all."""
    index = 0
    for each in job_set["spec"]["replicatedJobs"]:
        for replica in range(each.get("replicas", 1)):
            labels = {
                "jobset.sigs.k8s.io/replicatedjob-name": each["name"],
                "jobset.sigs.k8s.io/job-global-index": str(index),
            }
            index += 1
            if names and each["name"] not in names:
                continue
            spec = {"completions": 1, **each["template"]["spec"], "completionMode": "Indexed"}
            pods.object(
                ("batch", "v1", "Job"),
                f"{job_set['metadata']['name']}-{each['name']}-{replica}",
                {**spec, "template": _with_metadata(spec["template"], labels)},
                ownerReferences=owned_by(job_set),
            )


def start_replicas(pods, lws):
    """Leaders come from one StatefulSet, and each owns another that makes its workers."""
    name, shape = lws["metadata"]["name"], lws["spec"]["leaderWorkerTemplate"]

    def stateful_set(set_name, owner, labels, first, count):
        template = _with_metadata(
            shape["workerTemplate"], labels, {f"{LWS}/size": str(shape["size"])}
        )
        spec = {
            "replicas": count,
            "ordinals": {"start": first},
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": template,
        }
        pods.object(("apps", "v1", "StatefulSet"), set_name, spec, ownerReferences=owned_by(owner))

    for index in range(lws["spec"]["replicas"]):
        # A webhook gives each leader these labels, so here each has a StatefulSet to itself.
        group = {
            f"{LWS}/name": name,
            f"{LWS}/group-index": str(index),
            f"{LWS}/group-key": f"key{index}",
        }
        stateful_set(f"{name}-l{index}", lws, {**group, f"{LWS}/worker-index": "0"}, index, 1)
        path = f"{pods.path}/pods/{name}-l{index}-{index}"
        leader = until(lambda path=path: pods.kube.call("GET", path))
        stateful_set(f"{name}-{index}", leader, {**group, "role": "worker"}, 1, shape["size"] - 1)
