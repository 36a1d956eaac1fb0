"""Kubernetes users who are not admins, and the workloads that they create."""

from tests.e2e.harness.kube import JOB
from tests.e2e.harness.waiting import until

CRON_JOB, STATEFUL_SET = ("batch", "v1", "CronJob"), ("apps", "v1", "StatefulSet")


def workload(pods, kind, name, **options):
    policy = "Never" if kind in (JOB, CRON_JOB) else "Always"
    template = pods.manifest(meta={"labels": {"app": name}}, restartPolicy=policy, **options)
    spec = {
        JOB: {"template": template},
        CRON_JOB: {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": {"template": template}}},
    }.get(kind, {"selector": {"matchLabels": {"app": name}}, "template": template})
    head = {"apiVersion": f"{kind[0]}/{kind[1]}", "kind": kind[2]}
    return {**head, "metadata": {"name": name}, "spec": spec}


class Person:
    """A Kubernetes user with the role `edit` in the test's namespace."""

    def __init__(self, pods, name):
        self.pods, self.name = pods, name
        grant = ("--clusterrole=edit", f"--user={name}", f"--namespace={pods.namespace}")
        pods.kube.kubectl("create", "rolebinding", name, *grant)
        until(lambda: self.send("GET", f"{pods.path}/pods").is_success)

    def send(self, method, path, body=None):
        kind = "merge-patch+json" if method == "PATCH" else "json"
        headers = {"Impersonate-User": self.name, "Content-Type": f"application/{kind}"}
        return self.pods.kube.http.request(method, path, json=body, headers=headers)

    def call(self, method, path, body=None):
        reply = self.send(method, path, body)
        assert reply.is_success, reply.text
        return reply.json()

    def pod(self, name, annotations=None, query="", labels=(), **options):
        meta = {"name": name, "labels": dict(labels, app=name), "annotations": annotations or {}}
        manifest = self.pods.manifest(meta=meta, **options)
        return self.send("POST", f"{self.pods.path}/pods{query}", manifest)

    def create(self, kind, name, **options):
        return self.call("POST", self.pods.url(kind), workload(self.pods, kind, name, **options))
