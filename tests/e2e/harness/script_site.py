"""Runs batch scripts in a lab with two nodes: under the real sbatch, and through `submit`."""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from lab import shell_image
from lab.sandbox import in_root
from tests.e2e.harness.commands import Cli
from tests.e2e.harness.kube import JOB, Pods
from tests.e2e.harness.waiting import until

PATIENCE = 600
MEMORY = "--mem-per-cpu=200M"
_INDEX = "batch.kubernetes.io/job-completion-index"
_SRUN_SAYS = re.compile(r"^(srun: |\[[-\d]+T[\d:.]+\] error: ).*\n", re.MULTILINE)
_RESTRICTED = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
_NOT_ROOT = {
    "runAsNonRoot": True,
    "runAsUser": shell_image.USER,
    "runAsGroup": shell_image.USER,
    "seccompProfile": {"type": "RuntimeDefault"},
}


class Result(NamedTuple):
    output: str
    code: int


class ScriptSite:
    """Its namespace enforces the `restricted` Pod Security Standard."""

    def __init__(self, lab, kube, name, directory):
        self.lab, self.kube, self.pods = lab, kube, Pods(kube, name, None)
        self._directory = directory
        label = {"pod-security.kubernetes.io/enforce": "restricted"}
        kube.call("PATCH", self.pods.path, {"metadata": {"labels": label}})
        grant = ("--clusterrole=edit", f"--serviceaccount={name}:default", f"--namespace={name}")
        kube.kubectl("create", "rolebinding", "user", *grant)
        self.user = Cli({"KUBECONFIG": kube.kubeconfig_of(name, "default", directory)})
        lab.slurm.run("install", "-d", "-m", "777", "/lab/output")

    def sbatch(self, script):
        """Returns the job's id."""
        options = ("--parsable", "--chdir=/tmp", "--output=/lab/output/%A.%a", MEMORY)
        command = in_root("env", "PATH=/usr/bin:/bin", "sbatch", *options, user="alice")
        return self.lab.sandbox.run(*command, stdin=script.read_text()).strip()

    def under_slurm(self, job_id):
        """The results of a job, or of each of an array's tasks."""

        def ended():
            lines = self.lab.slurm.run("scontrol", "--oneliner", "show", "job", job_id).splitlines()
            jobs = [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines]
            return all(job["JobState"] in ("COMPLETED", "FAILED") for job in jobs) and jobs

        results = []
        for job in sorted(until(ended, PATIENCE), key=lambda job: int(job.get("ArrayTaskId", 0))):
            file = f"{job_id}.{job.get('ArrayTaskId', 2**32 - 2)}"
            output = (self.lab.directory / "output" / file).read_text().replace("h[1-2]", "h1,h2")
            results.append(Result(_SRUN_SAYS.sub("", output), int(job["ExitCode"].split(":")[0])))
        return results

    def submit(self, name, script, *options, image=shell_image.NAME, **security):
        container = {"workingDir": "/tmp", "securityContext": _RESTRICTED | security}
        pod = {"securityContext": _NOT_ROOT, "containers": [container]}
        job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": {"spec": pod}}}
        (template := self._directory / "template.json").write_text(json.dumps(job))
        text = script.read_text() if isinstance(script, Path) else script
        given = (f"--name={name}", f"--image={image}", f"--template={template}", *options)
        return self.user.run("submit", "-", f"--sbatch={MEMORY}", *given, stdin_text=text)

    def pods_of(self, name):
        query = {"labelSelector": f"batch.kubernetes.io/job-name={name}"}
        found = self.kube.call("GET", f"{self.pods.path}/pods", params=query)["items"]
        return sorted(found, key=lambda pod: int(pod["metadata"]["labels"][_INDEX]))

    def logs(self, pod):
        reply = self.kube.http.get(f"{self.pods.path}/pods/{pod['metadata']['name']}/log")
        return reply.text if reply.is_success else ""

    def run_in(self, pod, *command):
        where = (f"--namespace={self.pods.namespace}", "--container=main", pod["metadata"]["name"])
        return self.kube.kubectl("exec", *where, "--", "sh", "-c", shlex.join(command))

    def in_pods(self, name):
        """The same as `under_slurm`, with Slurm's name for each node."""

        def ended():
            job = self.kube.call("GET", self.pods.url(JOB, name))
            states = {each["type"] for each in job["status"].get("conditions", ())}
            return states & {"Complete", "Failed"} and (job, "Complete" in states)

        job, is_complete = until(ended, PATIENCE)
        pods, results = self.pods_of(name), []
        for pod in pods if "backoffLimitPerIndex" in job["spec"] else pods[:1]:
            output = re.sub(
                rf"{name}-([01])(\.{name})?", lambda match: f"h{int(match[1]) + 1}", self.logs(pod)
            )
            code = pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]
            results.append(Result(_SRUN_SAYS.sub("", output), code))
        assert is_complete == (not any(each.code for each in results))
        return results
