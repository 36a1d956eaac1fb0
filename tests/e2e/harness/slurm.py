"""An admin's view of Slurm, through slurmrestd. It shares no code with the bridge."""

import json
import os
import ssl

import httpx

OLD = bool(os.environ.get("E2E_OLD_SLURM"))
LIVE = ("PENDING", "RUNNING", "SUSPENDED")


class Slurm:
    def __init__(self, url, token, ca_file=None, *, old=OLD):
        self.old, version = old, "v0.0.42" if old else "v0.0.43"
        socket = url.removeprefix("unix://") if url.startswith("unix://") else None
        tls = ssl.create_default_context(cafile=ca_file)
        self.http = httpx.Client(
            base_url=f"{'http://localhost' if socket else url}/slurm/{version}",
            transport=httpx.HTTPTransport(uds=socket, verify=tls),
            headers={"X-SLURM-USER-TOKEN": token, "Connection": "close"},
            timeout=60,
        )

    def call(self, method, path, body=None):
        reply = self.http.request(method, path, json=body)
        assert reply.is_success, reply.text
        return json.loads(reply.text)  # which replaces bytes that are not UTF-8

    def job(self, job_id):
        return self.call("GET", f"job/{job_id}")["jobs"][0]

    def state(self, job_id):
        return self.job(job_id)["job_state"][0]

    def jobs(self, instance, *, live=True):
        return [
            job
            for job in self.call("GET", "jobs/")["jobs"]
            if f'"instance":"{instance}"' in job["admin_comment"]
            and (job["job_state"][0] in LIVE or not live)
        ]

    def ids(self, instance, *, live=True):
        return sorted(job["job_id"] for job in self.jobs(instance, live=live))

    def placeholder(self, **fields):
        """The description of a job, as the bridge would write it."""
        sleeper = {"script": "#!/bin/sh\nsleep 600", "environment": ["PATH=/bin"]}
        batch = {**sleeper, "standard_output": "/dev/null"}
        return {
            **(batch if self.old else {"flags": ["EXTERNAL_JOB"]}),
            "current_working_directory": "/",
            "memory_per_node": {"set": True, "number": 32},
            **fields,
        }

    def submit(self, **fields):
        return self.call("POST", "job/submit", {"job": self.placeholder(**fields)})["job_id"]

    def node(self, name):
        return next(
            (each for each in self.call("GET", "nodes/")["nodes"] if each["name"] == name), None
        )

    def drain(self, name):
        """The reason of a node's drain, or None."""
        node = self.node(name)
        return node["reason"] if node and "DRAIN" in node["state"] else None

    def undo_bridges_drains(self):
        for node in self.call("GET", "nodes/")["nodes"]:
            if node["reason"].startswith("slurm-bridge-"):
                self.call("POST", f"node/{node['name']}", {"state": ["UNDRAIN"]})

    def cancel(self, job_id):
        """Cancel a job. For a native one, also wake the scheduler, as a batch job's end would."""
        native = "slurmBridge" not in self.job(job_id)["admin_comment"]
        self.call("DELETE", f"job/{job_id}")
        if native:
            self.call("POST", f"node/{self.call('GET', 'nodes/')['nodes'][0]['name']}", {})

    def release(self, job_id):
        self.call("POST", f"job/{job_id}", {"hold": False})
