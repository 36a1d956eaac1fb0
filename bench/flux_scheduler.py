"""A baseline: the least that a scheduler on Flux can do for a pod, in a process of its own.

It submits a fixed jobspec for each new pod, and binds the pod once Flux allocates. It checks,
records and releases nothing, and handles one pod at a time.
"""

import http.client
import json
import os
import ssl
import sys
from pathlib import Path

from bench.flux_baseline import allocate, following

NAME = "bare-loop"


def main(socket: Path, address: str, certificate: str) -> None:
    kubeconfig = json.loads(Path(os.environ["KUBECONFIG"]).read_text())
    headers = {"Authorization": f"Bearer {kubeconfig['users'][0]['user']['token']}"}
    tls = ssl.create_default_context(cafile=certificate)
    watch, writes = (http.client.HTTPSConnection(address, context=tls, timeout=60) for _ in "ww")
    query = f"watch=true&fieldSelector=spec.schedulerName={NAME},spec.nodeName="
    watch.request("GET", f"/api/v1/pods?{query}", headers=headers)
    with following(socket) as (broker, stream):
        for event in map(json.loads, watch.getresponse()):
            if event["type"] == "ADDED":
                pod, node = event["object"]["metadata"], allocate(broker, stream)
                binding = {"metadata": {"name": pod["name"]}, "target": {"name": node}}
                path = f"/api/v1/namespaces/{pod['namespace']}/pods/{pod['name']}/binding"
                writes.request("POST", path, json.dumps(binding).encode(), headers)
                writes.getresponse().read()


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
